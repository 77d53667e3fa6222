"""What is peculiar to a Docker that keeps its images in containerd."""

import json
import shutil

import pytest
from sources.runtimes import exports, image_id, tool

from rig import images
from rig.contract import check_contract
from rig.docker import Docker
from rig.images import Index, Manifest
from rig.process import Process, needs, unique
from rig.release import UpgradedDaemon
from rig.runtimes import CONTAINERD_STORE

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not CONTAINERD_STORE, reason="`make test-docker-29-containerd-store` runs them"),
]


@pytest.fixture(scope="module")
def remote(netns):
    with Docker(netns, tcp=True) as server:
        yield server


@pytest.fixture(params=["local", "remote"])
def site(request, make_daemon, docker):
    """A Docker, and a way to start daemons for it. They cannot reach the containerd of the remote one."""
    server = docker if request.param == "local" else request.getfixturevalue("remote")
    return server, lambda: make_daemon(docker_host=server.tcp_host or server.host, runtime="docker")


def moby(docker, *words):
    return docker.containerd.ctr(*words, namespace="moby")


def runnable(text, **config):
    return images.busybox([images.file("tool", text)], Cmd=["cat", "/tool"], **config)


def read(daemon, name, folder, **args):
    daemon.ok("extract", folder / "tool", image=name, source="/tool", via="docker", pull="never", **args)
    return (folder / "tool").read_text()


def with_layers(image, *layers):
    """Another manifest for the image's configuration."""
    fields = {"config": image.config.descriptor(), "layers": [layer.descriptor() for layer in layers]}
    return Manifest(image.media_type, [image.config, *layers], **fields)


def test_each_platform_is_held_by_itself(site, registry, tmp_path):
    docker, start = site
    texts = {"linux/s390x": unique("foreign"), f"linux/{images.ARCHITECTURE}": unique("native")}
    parts = {platform: runnable(text, architecture=platform[6:]) for platform, text in texts.items()}
    name = registry.push(f"{unique('both')}:1", index := Index(*parts.values()))
    docker.cli("pull", "--platform=linux/s390x", name)
    host = start()
    assert host.call("pull", name, pull="never").code == "not_found"
    assert host.ok("pull", name).changes == {"digest": {"old": None, "new": index.digest}}
    for platform, part in parts.items():
        again = host.ok("pull", name, platform=platform)
        assert (again.changes, again.data["id"]) == ({}, part.config.digest)
        assert read(host, name, tmp_path, platform=platform) == texts[platform]
        # Both have this host's busybox.
        ran = host.ok("run_container", "run", image=name, platform=platform)
        assert ran.data["stdout"] == texts[platform]


def test_no_read_needs_an_export(host, unprivileged, docker, registry, tmp_path):
    name = registry.push(f"{unique('kept')}:1", index := Index(tool(text := unique("text"))))
    docker.cli("pull", name)
    before, asked = exports(docker), len(registry.requests())
    for daemon in host, unprivileged:
        assert read(daemon, name, tmp_path) == text
        daemon.ok("save_images", tmp_path / f"{unique('b')}.tar", images=name, via="docker", pull="never")
        assert daemon.ok("pull", name, runtime="containerd", pull="never").data["digest"] == index.digest
    assert (exports(docker), len(registry.requests())) == (before, asked)
    assert "saltbridge" not in moby(docker, "leases", "list")


def test_a_remote_docker_exports_once_to_say_which_image_it_holds(docker, remote, make_daemon):
    name = remote.load(f"registry.test/{unique('far')}:1", image := tool())
    host, before = make_daemon(docker_host=remote.tcp_host), len(exports(remote))
    for _ in range(2):
        assert host.ok("pull", name, runtime="docker").data["id"] == image.config.digest
    assert len(exports(remote)) == before + 1


def test_a_bundle_keeps_the_digest(site, registry, ours, tmp_path):
    docker, start = site
    index = Index(tool(architecture="s390x"), runnable(text := unique("text")))
    name = ours.sign(registry.push(f"{unique('bundled')}:1", index))
    docker.cli("pull", name)
    bundle, verify = tmp_path / "bundle.tar", {"key": ours.public}
    saved = start().ok("save_images", bundle, images=name, via="docker")
    assert saved.changes[name]["digest"]["new"] == index.digest

    # The same image under a manifest of Docker's making is not what a pod with the digest finds.
    docker.cli("rmi", name)
    docker.load(name, index.children[1])
    host = start()
    check_contract(host, "load_images", bundle, lambda: docker.inspect(name)["Id"], verify=verify)
    pinned = f"{name[:-2]}@{index.digest}"
    assert host.ok("run_container", "run", image=pinned, verify=verify, pull="never").data["stdout"] == text


def test_a_name_without_its_content_is_pulled_again(host, docker, registry):
    name = registry.push(f"{unique('hollow')}:1", image := tool())
    moby(docker, "content", "fetch", "--plain-http", name)
    moby(docker, "content", "delete", image.layers[0].digest)
    assert host.call("pull", name, runtime="docker", pull="never").code == "not_found"
    check_contract(host, "pull", name, lambda: moby(docker, "snapshots", "list"), runtime="docker")


def test_an_image_that_was_never_unpacked(host, docker, registry):
    name = registry.push(f"{unique('packed')}:1", tool())
    moby(docker, "content", "fetch", "--plain-http", name)
    made = check_contract(host, "pull", name, lambda: moby(docker, "snapshots", "list"), runtime="docker")
    assert made.changes == {"runnable": {"old": False, "new": True}}


def test_layers_that_were_unpacked_for_another_image(host, docker, registry, tmp_path):
    """Docker does not download them, and calls the image's content unavailable."""
    image = tool(text := unique("shared"))
    docker.load(f"registry.test/{unique('first')}:1", image)
    name = registry.push(f"{unique('second')}:1", image)
    check_contract(host, "pull", name, lambda: image_id("docker", docker, None, name), runtime="docker")
    assert read(host, name, tmp_path) == text


@pytest.mark.parametrize("fault", ["a damaged layer", "another image's layer"])
def test_a_failed_load_leaves_the_name_alone(fault, host, docker, tmp_path):
    name = docker.load(f"registry.test/{unique('kept')}:1", tool())
    image = tool(compression=None) if fault == "a damaged layer" else with_layers(tool(), *tool().layers)
    layout = image.write_layout(tmp_path, name)
    if fault == "a damaged layer":
        blob = layout / "blobs" / image.layers[0].digest.replace(":", "/")
        blob.write_bytes(blob.read_bytes().replace(b"tool-", b"evil-"))
    before = docker.cli("images", "--all", "--no-trunc", "--format={{.Repository}} {{.ID}}")
    for _ in range(2):
        assert host.call("pull", f"oci:{layout}", runtime="docker").result is False
    after = docker.cli("images", "--all", "--no-trunc", "--format={{.Repository}} {{.ID}}")
    assert sorted(after.splitlines()) == sorted(before.splitlines())


def test_the_signed_configuration_over_other_layers(site, registry, ours, tmp_path):
    docker, start = site
    image = runnable(unique("signed"))
    name = ours.sign(registry.push(f"{unique('forged')}:1", image))
    forged = with_layers(image, image.layers[0], images.Layer([images.file("tool", "forged")]))
    index = json.loads((forged.write_layout(tmp_path / "layout") / "index.json").read_text())
    index["manifests"][0]["annotations"] = {"io.containerd.image.name": name}
    (tmp_path / "layout/index.json").write_text(json.dumps(index))
    docker.cli("load", "--input", shutil.make_archive(tmp_path / "forged", "tar", tmp_path / "layout"))
    assert docker.inspect(name)["Id"] == forged.digest

    host, args = start(), {"image": name, "verify": {"key": ours.public}, "via": "docker"}
    assert host.call("extract", tmp_path / "tool", source="/tool", **args).code == "corrupt"
    ran = host.call("run_container", "run", **args)
    assert (ran.result, ran.data.get("stdout"), docker.containers()) == (False, None, []), ran


def test_once_goes_by_the_image_and_not_by_its_manifest(host, docker, registry):
    name = docker.load(f"{registry.address}/{unique('once')}:1", image := runnable(unique("once")))
    args = {"image": name, "runtime": "docker", "once": True}
    assert host.ok("run_container", name, **args).changes
    registry.push(name.partition("/")[2], Index(image))
    docker.cli("pull", name)
    assert not host.ok("run_container", name, **args).changes


@pytest.fixture
def docker_27(netns, docker, short_tmp):
    """A stand-in: this Docker behind a proxy that says it has the older API."""
    socket = short_tmp / "27.sock"
    (short_tmp / "haproxy.cfg").write_text(f"""
        listen docker
            mode http
            bind {socket}
            timeout client 1m
            timeout connect 1m
            timeout server 1m
            http-response set-header Api-Version 1.47
            server docker {docker.socket}
    \n""")
    command = [needs("haproxy", "apt-get install haproxy"), "-db", "-f", short_tmp / "haproxy.cfg"]
    with Process(netns.command(command), short_tmp / "haproxy.log") as proxy:
        proxy.wait_for(socket.exists, "the proxy")
        yield f"unix://{socket}"


def test_an_upgrade_of_docker_runs_nothing_again(make_daemon, docker_27, docker, registry):
    name = registry.push(f"{unique('upgraded')}:1", index := Index(image := runnable(unique("once"))))
    docker.cli("pull", name)
    host, args = make_daemon(docker_host=docker_27, runtime="docker"), {"image": name, "once": True}
    assert host.ok("run_container", name, **args).changes
    assert host.ok("pull", name).data["id"] == index.digest
    host.config["docker_host"] = docker.host
    assert not host.restart().ok("run_container", name, **args).changes
    again = host.ok("pull", name)
    assert (again.changes, again.data["id"]) == ({}, image.config.digest)


def test_what_the_first_release_did_stands(netns, docker, registry, short_tmp):
    """It took the digest for the image's ID."""
    pulled = registry.push(f"{unique('old')}:1", Index(runnable(text := unique("old"))))
    docker.cli("pull", pulled)
    layout = runnable(unique("file")).write_layout(short_tmp / "layout", f"registry.test/{unique('file')}:1")
    calls = [
        ("run_container", "pulled", {"image": pulled, "once": True}),
        ("run_container", "from a file", {"image": f"oci:{layout}", "once": True}),
        ("extract", short_tmp / "out", {"image": pulled, "source": "/tool"}),
        ("pull", pulled, {}),
    ]
    with UpgradedDaemon(short_tmp / "daemon", {"docker_host": docker.host}, netns.prefix) as daemon:
        for fun, name, args in calls:
            daemon.ok(fun, name, **args)
        daemon.upgrade()
        for fun, name, args in calls * 2:
            assert not daemon.ok(fun, name, **args).changes, name
        daemon.ok("extract", short_tmp / "busybox", image=pulled, source="/bin/busybox", pull="never")
        assert read(daemon, pulled, short_tmp) == text
