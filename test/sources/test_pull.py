"""image_present, and pulling through a runtime."""

import os

import pytest
from sources.runtimes import cri_image_id, image_id, leases, tool

from rig.containerd import Containerd
from rig.contract import check_contract
from rig.images import Image, Index, digest_of, file
from rig.process import unique
from rig.runtimes import NEWEST_CONTAINERD, PODMAN


@pytest.fixture
def held(runtime, docker, containerd):
    return lambda reference: image_id(runtime, docker, containerd, reference)


def test_old_and_new_digests(runtime, host, registry, held, containerd, tmp_path):
    name, first, second = f"{unique('pull')}:1", tool("first"), tool(unique("second"))
    index = Index(tool(architecture="s390x"), second)
    image = registry.push(name, first)
    made = check_contract(host, "pull", image, lambda: held(image), runtime=runtime)
    assert made.changes == {"digest": {"old": None, "new": first.digest}}
    assert held(image) == held(f"{image[:-2]}@{first.digest}") == first.config.digest

    registry.push(name, index)
    asked = len(registry.requests())
    assert not host.ok("pull", image, runtime=runtime).changes
    assert len(registry.requests()) == asked

    made = check_contract(host, "pull", image, lambda: held(image), runtime=runtime, pull="always")
    assert made.changes == {"digest": {"old": first.digest, "new": index.digest}}
    assert held(image) == second.config.digest
    assert leases(containerd) == []

    asked = len(registry.requests())
    host.ok("extract", tmp_path / "tool", image=image, source="/tool")
    assert (tmp_path / "tool").read_text().startswith("second")
    assert len(registry.requests()) == asked


def test_a_stale_tag_does_not_undo_an_extraction(runtime, host, registry, tmp_path):
    name = f"{unique('stale')}:1"
    image = registry.push(name, tool())
    host.ok("pull", image, runtime=runtime)
    registry.push(name, tool("newer"))
    host.ok("extract", tmp_path / "tool", image=image, source="/tool", pull="always")
    host.ok("pull", image, runtime=runtime)
    assert not host.ok("extract", tmp_path / "tool", image=image, source="/tool").changes


def test_tag_and_digest(runtime, host, registry, held):
    wanted, name = tool(), unique("pinned")
    registry.push(f"{name}:1", wanted)
    image = registry.push(f"{name}:1", tool())
    pinned = f"{image[:-2]}@{wanted.digest}"
    check_contract(host, "pull", f"docker://{image}@{wanted.digest}", lambda: held(pinned), runtime=runtime)
    assert (held(pinned), held(image)) == (wanted.config.digest, None)


def test_progress(runtime, host, registry):
    image = registry.push(f"{unique('big')}:1", Image([file("noise", os.urandom(4 << 20))]))
    reports = host.ok("pull", image, runtime=runtime).progress
    assert any(report["message"] == f"pulling {image}" for report in reports)
    # Docker counts bytes only for a download that lasts.
    assert runtime == "docker" or any(
        0 < report.get("done", 0) <= report.get("total", 0) for report in reports
    )


def test_failures_leave_the_runtime_as_it_was(runtime, host, registry, held):
    absent = f"{registry.address}/{unique('absent')}:1"
    foreign = registry.push(f"{unique('foreign')}:1", tool(architecture="s390x"))
    for image, args, words in (
        (absent, {}, "404"),
        (foreign, {}, "s390x"),
        (foreign, {"pull": "never"}, "never"),
    ):
        for test in True, False:
            result = host.call("pull", image, runtime=runtime, test=test, **args)
            assert result.code == "not_found" and image in result.comment and words in result.comment, result
        assert held(image) is None


def test_a_damaged_layer_is_refused(host, registry, containerd):
    damaged = tool(compression=None)
    image = registry.push(f"{unique('damaged')}:1", damaged)
    layer = damaged.layers[0]
    registry.blob_path(layer.digest).write_bytes(layer.data.replace(b"tool-", b"evil-"))
    assert host.call("pull", image, runtime="containerd").code == "corrupt"
    assert cri_image_id(containerd, image) is None


@pytest.mark.parametrize("kind", ["oci", "named oci", "docker-archive"])
def test_from_a_file(kind, runtime, host, held, tmp_path):
    content, name = tool(), f"localhost:1/{unique('file')}:1"
    if kind == "oci":
        image = f"oci:{Index(tool(architecture='s390x'), content).write_layout(tmp_path, 'v1')}:v1"
        name = f"localhost/saltbridge/loaded:{content.config.digest[7:]}"
    elif kind == "named oci":
        image = f"oci:{content.write_layout(tmp_path, name)}"
    else:
        image = f"docker-archive:{content.write_archive(tmp_path / 'image.tar', 'other:1', name)}:{name}"
    made = check_contract(host, "pull", image, lambda: held(name), runtime=runtime, pull="never")
    assert (held(name), made.data["image"]) == (content.config.digest, name)


def test_an_image_that_was_never_unpacked(host, containerd):
    content, image = tool(), f"localhost:1/{unique('packed')}:1"
    containerd.ctr("images", "import", "--no-unpack", "-", input=content.archive(image), text=False)
    top = digest_of(content.layers[0].tar)
    check_contract(
        host, "pull", image, lambda: top in containerd.ctr("snapshots", "list"), runtime="containerd"
    )
    assert cri_image_id(containerd, image) == content.config.digest


def test_a_name_without_its_layers_is_pulled_again(host, registry, containerd):
    content = tool()
    image = registry.push(f"{unique('hollow')}:1", content)
    containerd.ctr("content", "fetch", "--plain-http", image)
    containerd.ctr("content", "delete", content.layers[0].digest)
    assert host.ok("pull", image, runtime="containerd").changes
    assert digest_of(content.layers[0].tar) in containerd.ctr("snapshots", "list")


def test_a_pinned_image_stays_pinned(host, registry, containerd):
    name = f"{unique('label')}:1"
    image = registry.push(name, tool())
    host.ok("pull", image, runtime="containerd")
    containerd.ctr("images", "label", image, "io.cri-containerd.pinned=pinned")
    registry.push(name, tool())
    assert host.ok("pull", image, runtime="containerd", pull="always").changes
    assert "pinned=pinned" in containerd.ctr("images", "list", f'name=="{image}"')


def test_a_runtime_gets_an_image_that_only_saltbridge_can_reach(runtime, make_daemon, registry, held):
    daemon = make_daemon(registries={"127.0.0.1:1": {"mirrors": registry.url}})
    name, content = f"{unique('mirrored')}:1", tool()
    registry.push(name, content)
    image = f"127.0.0.1:1/{name}"
    assert daemon.ok("pull", image, runtime=runtime).changes
    assert held(image) == content.config.digest
    assert not daemon.ok("pull", image, runtime=runtime, pull="always").changes


def test_files_stay_staged_when_docker_has_the_image_without_its_digest(make_daemon, registry):
    daemon = make_daemon(registries={"127.0.0.1:1": {"mirrors": registry.url}})
    name, content = f"{unique('loaded')}:1", tool()
    registry.push(name, content)
    image = f"127.0.0.1:1/{name}"
    files = {"image": image, "source": "/tool"}
    daemon.ok("pull", image, runtime="docker")
    assert daemon.ok("stage", files=files).changes

    assert not daemon.ok("pull", image, runtime="docker", pull="always").changes
    for via in "auto", "docker", "auto":
        again = daemon.ok("stage", files=files, via=via)
        assert (again.changes, again.data["images"][image]["digest"]) == ({}, content.digest)


def test_a_runtime_pulls_what_saltbridge_cannot_reach(runtime, cut_off, registry, held):
    content = tool()
    image = registry.push(f"{unique('far')}:1", content)
    predicted = cut_off.ok("pull", image, runtime=runtime, test=True)
    assert (predicted.changes, held(image)) == ({"digest": {"old": None, "new": "unknown"}}, None)
    assert cut_off.ok("pull", image, runtime=runtime).changes["digest"]["new"] == content.digest
    assert held(image) == content.config.digest
    assert not cut_off.ok("pull", image, runtime=runtime, pull="always").changes
    # Docker can ask about a tag without pulling it; the others cannot.
    predicted = cut_off.ok("pull", image, runtime=runtime, pull="always", test=True)
    assert bool(predicted.changes) == (runtime == "containerd" or PODMAN)
    assert cut_off.call("pull", f"{registry.address}/absent:1", runtime=runtime).code == "not_found"


def test_via_names_the_runtime_or_keeps_it_off_the_network(runtime, host, cut_off, registry, held):
    content = tool()
    image = registry.push(f"{unique('via')}:1", content)
    assert cut_off.call("pull", image, runtime=runtime, via="registry").code == "unavailable"
    other = {"docker": "containerd", "containerd": "docker"}[runtime]
    assert host.call("pull", image, runtime=runtime, via=other).code == "bad_argument"
    assert held(image) is None
    assert host.ok("pull", image, via=runtime, test=True).data["runtime"] == runtime

    check_contract(host, "pull", image, lambda: held(image), runtime=runtime, via="registry")
    assert held(image) == content.config.digest
    assert not host.ok("pull", image, runtime=runtime, via="registry", pull="always").changes


def test_an_extraction_pulls_through_the_runtime(runtime, make_daemon, cut_off, registry, held, tmp_path):
    other = {
        "docker": {"containerd_address": tmp_path / "none"},
        "containerd": {"docker_host": f"unix://{tmp_path}/none"},
    }
    daemon = make_daemon(cut_off.prefix, **other[runtime])
    image = registry.push(f"{unique('through')}:1", tool(content := unique("through")))
    args = {"image": image, "source": "/tool"}
    for refused in {"test": True}, {"via": "registry"}:
        assert daemon.call("extract", tmp_path / "tool", **args, **refused).code == "unavailable"
        assert held(image) is None
    daemon.ok("extract", tmp_path / "tool", **args)
    assert (tmp_path / "tool").read_text() == content


def test_another_namespace_and_a_restart(make_daemon, netns, registry, tmp_path):
    with Containerd(netns, cri=False, newest=NEWEST_CONTAINERD) as plain:
        daemon = make_daemon(containerd_address=f"unix://{plain.address}", containerd_namespace="tools")
        image = registry.push(f"{unique('plain')}:1", tool())
        check_contract(daemon, "pull", image, lambda: plain.images("tools"), runtime="containerd")
        plain.process.stop()
        stopped = daemon.call("pull", image, runtime="containerd")
        assert stopped.code == "unavailable" and plain.address in stopped.comment
        plain.restart()
        image = registry.push(f"{unique('plain')}:1", tool())
        daemon.ok("extract", tmp_path / "tool", image=image, source="/tool", via="containerd")
        assert image in plain.images("tools")


def test_choosing_the_runtime(host, make_daemon, daemon, registry, containerd, tmp_path):
    image = registry.push(f"{unique('choice')}:1", tool())

    def chosen(by):
        return by.ok("pull", image, test=True).data["runtime"]

    assert chosen(host) == "docker"
    assert chosen(make_daemon(runtime="containerd")) == "containerd"
    assert chosen(make_daemon(docker_host=f"unix://{tmp_path}/none")) == "containerd"

    sandbox, label = unique("sandbox"), "--label=io.cri-containerd.kind=sandbox"
    containerd.ctr("containers", "create", label, "--rootfs", tmp_path, sandbox)
    try:
        assert chosen(host) == "containerd"
    finally:
        containerd.ctr("containers", "delete", sandbox)

    neither = daemon.call("pull", image)
    assert neither.code == "unavailable"
    assert "no-docker.sock" in neither.comment and "no-containerd.sock" in neither.comment
