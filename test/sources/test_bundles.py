"""save_images and load_images; tags, pins and removal."""

import gzip
import shutil

import pytest
from sources.runtimes import cri_image_id, cri_says_pinned, image_id, tool

from rig import images
from rig.containerd import Containerd
from rig.contract import check_contract
from rig.images import Index
from rig.process import unique
from rig.registry import Registry
from rig.runtimes import CONTAINERD_STORE


@pytest.fixture
def held(runtime, docker, containerd):
    return lambda reference: image_id(runtime, docker, containerd, reference)


def content(path):
    return path.read_bytes() if path.exists() else None


def runnable():
    return images.busybox([images.file("tool", unique("tool"))], Cmd=["cat", "/tool"])


def test_a_site_whose_registry_is_off(runtime, make_daemon, host, netns, ours, theirs, held, tmp_path):
    bundle, verify = tmp_path / "new/bundle.tar", {"key": ours.public}
    app, plain, by_digest = runnable(), tool(), tool()
    index = Index(tool(architecture="s390x"), app)
    with Registry(netns) as registry:
        first = ours.sign(registry.push("app:1", index))
        second = ours.sign(registry.push("plain:1", plain), bundle=False)
        third = ours.sign(registry.push("digest:1", by_digest)).removesuffix(":1") + f"@{by_digest.digest}"
        names = [first, registry.push("app:stable", index), second, third]
        saved = check_contract(host, "save_images", bundle, lambda: content(bundle), images=names)
        assert saved.changes[first] == {"digest": {"old": None, "new": index.digest}, "signatures": 1}
        asked = len(registry.requests())
        assert not host.ok("save_images", bundle, images=names, verify=verify).changes
        assert len(registry.requests()) == asked

    site = make_daemon(registry_retries=0)
    refused = site.call("load_images", bundle, runtime=runtime, verify={"key": theirs.public})
    assert (refused.code, "signature" in refused.comment, held(first)) == ("refused", True, None)
    args = {"runtime": runtime, "verify": verify}
    loaded = check_contract(site, "load_images", bundle, lambda: held(first), **args)
    assert len(loaded.changes) == 4
    assert loaded.changes[first] == {"digest": {"old": None, "new": index.digest}}
    assert [held(name) for name in names[:3]] == [app.config.digest] * 2 + [plain.config.digest]

    # A host that only reads the bundle needs neither a runtime nor an earlier call.
    from_file = {"image": f"oci-archive:{bundle}:{second}", "source": "/tool", "verify": verify}
    make_daemon().ok("extract", tmp_path / "direct", **from_file)
    bundle.unlink()
    for name in (first, f"{first[:-2]}@{index.digest}", second, third):
        assert site.ok("extract", tmp_path / "tool", image=name, source="/tool", verify=verify).data["digest"]
    assert not site.ok("pull", first, **args).changes
    assert site.ok("run_container", "run", image=first, **args).data["stdout"].startswith("tool")


def test_one_unsigned_image_keeps_all_out(runtime, host, registry, ours, held, tmp_path):
    good = ours.sign(registry.push(f"{unique('good')}:1", tool()))
    bad = registry.push(f"{unique('bad')}:1", tool())
    host.ok("save_images", tmp_path / "bundle.tar", images=[good, bad])
    result = host.call("load_images", tmp_path / "bundle.tar", runtime=runtime, verify={"key": ours.public})
    assert (result.code, bad in result.comment, held(good), held(bad)) == ("refused", True, None, None)


def test_a_bundle_follows_its_list(host, registry, ours, tmp_path):
    bundle, name, old, new = tmp_path / "bundle.tar", f"{unique('list')}:1", tool(), tool()
    first, second = registry.push(name, old), registry.push(f"{unique('list')}:1", tool())
    host.ok("save_images", bundle, images=[first, second])
    bundle.chmod(0o640)
    assert list(host.ok("save_images", bundle, images=first).changes) == [second]

    whole = bundle.read_bytes()
    layer = old.layers[0].data
    for damaged in (whole.replace(layer, layer[::-1]), whole[:3000]):
        bundle.write_bytes(damaged)
        assert host.ok("save_images", bundle, images=first).changes
        assert bundle.read_bytes() == whole

    ours.sign(first)
    assert not host.ok("save_images", bundle, images=first).changes
    assert host.ok("save_images", bundle, images=first, pull="always").changes == {first: {"signatures": 1}}
    registry.push(name, new)
    moved = host.ok("save_images", bundle, images=first, pull="always")
    assert moved.changes == {first: {"digest": {"old": old.digest, "new": new.digest}}}
    assert bundle.stat().st_mode & 0o777 == 0o640

    before = bundle.read_bytes()
    broken = tool()
    third = registry.push(f"{unique('broken')}:1", broken)
    registry.blob_path(broken.layers[0].digest).write_bytes(broken.layers[0].data[::-1])
    assert host.call("save_images", bundle, images=[first, third]).code == "corrupt"
    assert (bundle.read_bytes(), list(tmp_path.iterdir())) == (before, [bundle])

    bundle.write_text("someone's notes")
    assert host.call("save_images", bundle, images=first).code == "conflict"
    assert bundle.read_text() == "someone's notes"


def test_the_runtimes_own_tools(runtime, host, registry, ours, docker, containerd, held, tmp_path):
    """They read a bundle, and what they write is one."""
    server = docker if runtime == "docker" else containerd
    built, pushed, bundle = tool(), tool(), tmp_path / "bundle.tar"
    names = [server.load(f"registry.test/{unique('built')}:1", built)]
    names.append(ours.sign(registry.push(f"{unique('pushed')}:1", pushed), bundle=False))
    wanted = [built.config.digest, pushed.config.digest]
    host.ok("save_images", bundle, images=names[0], pull="never")
    check_contract(host, "save_images", bundle, lambda: content(bundle), images=names)
    host.ok("remove_image", names[0], runtime=runtime)
    if runtime == "docker":
        docker.cli("load", "--input", bundle)
        docker.cli("save", "--output", tmp_path / "own.tar", *names)
    else:
        containerd.ctr("images", "import", bundle)
        containerd.ctr("images", "export", tmp_path / "own.tar", *names)
    for name in names:
        assert host.ok("remove_image", name, runtime=runtime).changes

    with open(tmp_path / "own.tar", "rb") as plain, gzip.open(tmp_path / "own.tar.gz", "wb") as packed:
        shutil.copyfileobj(plain, packed)
    check_contract(host, "load_images", tmp_path / "own.tar.gz", lambda: held(names[0]), runtime=runtime)
    assert [held(name) for name in names] == wanted


def test_what_docker_has_pulled_serves_without_the_registry(make_daemon, netns, docker, containerd, tmp_path):
    host, image = make_daemon(registry_retries=0), tool()
    with Registry(netns) as registry:
        name = registry.push("pulled:1", index := Index(tool(architecture="s390x"), image))
        host.ok("pull", name, runtime="docker")
    assert host.ok("pull", name, runtime="containerd", pull="never").data["digest"] == index.digest
    assert cri_image_id(containerd, name) == image.config.digest
    check_contract(
        host,
        "save_images",
        tmp_path / "b.tar",
        lambda: content(tmp_path / "b.tar"),
        images=name,
        via="docker",
        pull="never",
    )
    removed = host.ok("remove_image", name, runtime="docker")
    assert removed.changes == {"digest": {"old": index.digest, "new": None}}
    host.ok("load_images", tmp_path / "b.tar", runtime="docker")
    assert image_id("docker", docker, containerd, name) == image.config.digest


@pytest.mark.skipif(CONTAINERD_STORE, reason="that store keeps manifests")
def test_no_digest_is_reported_that_the_bundle_lacks(host, registry, tmp_path):
    bundle, image = tmp_path / "bundle.tar", tool()
    name = registry.push(f"{unique('lost')}:1", image)
    exact = f"{name}@{image.digest}"
    host.ok("pull", name, runtime="docker")

    def assert_refused():
        before = content(bundle)
        for names in (exact, [name, exact], f"{name[:-2]}@{image.digest}"):
            for test in (False, True):
                result = host.call("save_images", bundle, images=names, pull="never", test=test)
                assert (result.code, content(bundle)) == ("not_found", before), result

    assert_refused()
    saved = check_contract(host, "save_images", bundle, lambda: content(bundle), images=name, pull="never")
    assert saved.changes == {name: {"digest": {"old": None, "new": image.config.digest}}}
    for via in ("auto", "docker"):
        again = host.ok("save_images", bundle, images=name, pull="never", via=via)
        assert (again.changes, again.data["images"]) == ({}, {name: image.config.digest})
    assert_refused()

    saved = check_contract(host, "save_images", bundle, lambda: content(bundle), images=exact)
    assert saved.data["images"] == {name: image.digest}
    assert image.data in content(bundle)


@pytest.mark.parametrize("way", ["pull", "load"])
def test_a_rewritten_bundle_keeps_its_signatures(
    way, runtime, make_daemon, host, registry, ours, docker, containerd, tmp_path
):
    if way == "load" and CONTAINERD_STORE:
        pytest.skip("that store gives a loaded image another digest, which is reported as a change")
    bundle, image = tmp_path / "bundle.tar", tool()
    signed = ours.sign(registry.push(f"{unique('signed')}:1", image))
    host.ok("save_images", bundle, images=signed)

    # This host has the image, with its digest or without, and has never seen the signature.
    other, server = make_daemon(), docker if runtime == "docker" else containerd
    if way == "pull":
        other.ok("pull", signed, runtime=runtime)
    else:
        docker.load(signed, image)
    added = server.load(f"registry.test/{unique('added')}:1", tool())
    args = {"images": [signed, added], "pull": "never"}
    saved = check_contract(other, "save_images", bundle, lambda: content(bundle), **args)
    assert (list(saved.changes), saved.data["signatures"][signed]) == ([added], 1)
    from_file = {"image": f"oci-archive:{bundle}:{signed}", "source": "/tool", "verify": {"key": ours.public}}
    make_daemon().ok("extract", tmp_path / "tool", **from_file)


def test_the_command_line_takes_a_relative_path(runtime, host, registry, held, tmp_path):
    name = registry.push(f"{unique('app')}:1", image := tool())
    for words in (["save_images", "b.tar", f"images={name}"], ["load_images", "b.tar", f"runtime={runtime}"]):
        done = host.cli(*words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert held(name) == image.config.digest


def test_a_tag_means_its_image_to_later_calls(runtime, host, registry, held, tmp_path):
    tag = f"registry.test/{unique('tag')}:current"
    for text in (unique("one"), unique("two")):
        image = tool(text)
        source = registry.push(f"{unique('source')}:1", image)
        check_contract(host, "tag_image", tag, lambda: held(tag), image=source, runtime=runtime)
        host.ok("extract", tmp_path / "tool", image=tag, source="/tool")
        assert (held(tag), (tmp_path / "tool").read_text()) == (image.config.digest, text)


def test_an_image_in_use_stays(runtime, host, registry, docker, containerd, held):
    image, container = runnable(), unique("user")
    name = registry.push(f"{unique('used')}:1", image)
    other = f"registry.test/{unique('other')}:1"
    host.ok("tag_image", other, image=name, runtime=runtime)
    if runtime == "docker":
        docker.cli("create", "--name", container, other)
    else:
        containerd.ctr("containers", "create", other, container)
    # The container's own tag moves on.
    host.ok("tag_image", other, image=registry.push(f"{unique('next')}:1", tool()), runtime=runtime)
    for test in (True, False):
        refused = host.call("remove_image", name, runtime=runtime, test=test)
        assert (refused.code, container in refused.comment) == ("conflict", True), refused
    if runtime == "docker":
        docker.cli("rm", container)
    else:
        containerd.ctr("containers", "delete", container)

    host.ok("tag_image", other, image=name, runtime=runtime)
    host.ok("remove_image", other, runtime=runtime)
    assert (held(other), held(name)) == (None, image.config.digest)
    removed = check_contract(host, "remove_image", name, lambda: held(name), runtime=runtime)
    assert removed.changes == {"digest": {"old": image.digest, "new": None}}
    assert held(image.config.digest) is None

    host.ok("pull", name, runtime=runtime)
    host.ok("remove_image", f"{name[:-2]}@{image.digest}", runtime=runtime)
    assert held(name) is held(image.config.digest) is None
    assert host.call("remove_image", image.config.digest, runtime=runtime).code == "bad_argument"


def test_removal_spares_a_digest_in_another_repository(runtime, host, registry, held):
    image = tool()
    old = registry.push(f"{unique('old')}:1", image)
    new = registry.push(f"{unique('new')}:1", image).removesuffix(":1") + f"@{image.digest}"
    for name in (old, new):
        host.ok("pull", name, runtime=runtime)
    check_contract(host, "remove_image", old, lambda: held(old), runtime=runtime)
    assert held(new) == image.config.digest
    assert not host.ok("pull", new, runtime=runtime, pull="never").changes
    host.ok("remove_image", new, runtime=runtime)
    assert held(image.config.digest) is None


def test_an_image_of_two_repositories_goes_with_its_last_tag(runtime, host, registry, held):
    image = tool()
    names = [registry.push(f"{unique('twice')}:1", image) for _ in range(2)]
    for name in names:
        host.ok("pull", name, runtime=runtime)
    for name in names:
        assert held(name) == image.config.digest
        host.ok("remove_image", name, runtime=runtime)
    assert held(image.config.digest) is None


def test_a_pin_that_would_not_hold_is_refused(runtime, make_daemon, netns, registry, docker):
    name = registry.push(f"{unique('pin')}:1", tool())
    with Containerd(netns) as old:
        host = make_daemon(containerd_address=old.address)
        for test in (True, False):
            refused = host.call("pull", name, runtime=runtime, pin=True, test=test)
            assert (refused.code, "pin" in refused.comment) == ("refused", True), refused
            assert image_id(runtime, docker, old, name) is None


def test_the_kubelet_sees_a_pin(make_daemon, netns, registry, tmp_path):
    with Containerd(netns, newest=True) as containerd:
        host = make_daemon(containerd_address=containerd.address, runtime="containerd")
        short, moved = f"{unique('pin')}:1", tool()
        name = registry.push(short, tool())

        def pinned():
            return cri_says_pinned(containerd, name)

        host.ok("pull", name)
        made = check_contract(host, "pull", name, pinned, pin=True)
        assert (made.changes, pinned()) == ({"pinned": {"old": False, "new": True}}, True)
        registry.push(short, moved)
        assert list(host.ok("pull", name, pull="always", pin=True).changes) == ["digest"]
        assert (cri_image_id(containerd, name), pinned()) == (moved.config.digest, True)
        check_contract(host, "pull", name, pinned, pin=False)
        assert not pinned()

        host.ok("save_images", tmp_path / "bundle.tar", images=name)
        host.ok("remove_image", name)
        assert cri_image_id(containerd, moved.config.digest) is None
        check_contract(host, "load_images", tmp_path / "bundle.tar", pinned, pin=True)
        assert pinned()
