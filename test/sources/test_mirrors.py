"""A mirror's damage, and what a registry counts as pulls."""

import os

import pytest
from sources.runtimes import image_id, tool

from rig import images
from rig.process import unique
from rig.registry import Registry
from rig.runtimes import PODMAN


@pytest.fixture(scope="module")
def mirror(netns):
    with Registry(netns) as server:
        yield server


@pytest.fixture(scope="module")
def mirrored(make_daemon, registry, mirror):
    return make_daemon(registries={registry.address: {"mirrors": [mirror.url]}})


def damage(registry, blob):
    path = registry.blob_path(blob.digest)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def push_to_both(registry, mirror):
    """The layer is large, so that containerd has stored some of it before its end."""
    name, data = f"{unique('mirrored')}:1", os.urandom(3 << 20)
    content = images.Image([images.file("first", unique("first"))], [images.file("tool", data)])
    mirror.push(name, content)
    return registry.push(name, content), content, data


@pytest.mark.parametrize("part", ["layer", "configuration", "manifest"])
def test_extracting_past_a_damaged_mirror(part, mirrored, registry, mirror, tmp_path):
    image, content, data = push_to_both(registry, mirror)
    if part == "manifest":
        path = mirror.blob_path(content.digest)
        path.write_bytes(path.read_bytes().replace(content.layers[1].digest[-8:].encode(), b"0" * 8))
    else:
        damage(mirror, content.layers[1] if part == "layer" else content.config)
    result = mirrored.ok("extract", tmp_path / "tool", image=image, source="/tool", via="registry")
    assert (tmp_path / "tool").read_bytes() == data
    assert mirror.address in result.warnings[0]


def test_pulling_past_a_damaged_mirror(runtime, mirrored, registry, mirror, docker, containerd):
    image, content, _ = push_to_both(registry, mirror)
    for layer in content.layers:
        damage(mirror, layer)
    result = mirrored.ok("pull", image, runtime=runtime, via="registry")
    assert image_id(runtime, docker, containerd, image) == content.config.digest
    assert mirror.address in result.warnings[0]


def test_damage_everywhere_names_each_server(mirrored, registry, mirror, tmp_path):
    image, content, _ = push_to_both(registry, mirror)
    for server in registry, mirror:
        damage(server, content.layers[1])
    for failed in (
        mirrored.call("extract", tmp_path / "tool", image=image, source="/tool", via="registry"),
        mirrored.call("pull", image, runtime="containerd"),
    ):
        assert failed.result is False
        for server in registry, mirror:
            assert f"{server.address} sent a damaged copy" in failed.comment
    assert not (tmp_path / "tool").exists()


def manifest_gets(registry, image):
    prefix = "/v2/" + image.partition("/")[2].partition(":")[0] + "/manifests/"
    return sum(request.method == "GET" and request.path.startswith(prefix) for request in registry.requests())


def test_each_manifest_is_fetched_once(make_daemon, registry, tmp_path):
    daemon = make_daemon()
    image = registry.push(f"{unique('counted')}:1", images.Index(tool()))
    files = {"image": image, "source": "/tool"}
    for pull in "missing", "always":
        daemon.ok("extract", tmp_path / "tool", test=True, pull=pull, **files)
        daemon.ok("pull", image, runtime="containerd", test=True, pull=pull)
        daemon.ok("stage", files=[files], pull=pull)
        daemon.restart()
        daemon.ok("pull", image, runtime="containerd", pull=pull)
        daemon.ok("pull", image, runtime="docker", via="registry", pull=pull)
        daemon.ok("extract", tmp_path / "tool", pull=pull, **files)
    assert manifest_gets(registry, image) == 2  # the index, and this platform's manifest


@pytest.mark.skipif(PODMAN, reason="Podman does not say which of an image's digests is that of its index")
def test_what_a_runtime_has_pulled_is_not_fetched(runtime, make_daemon, cut_off, registry):
    image = registry.push(f"{unique('counted')}:1", images.Index(tool()))
    cut_off.ok("pull", image, runtime=runtime)
    before = manifest_gets(registry, image)
    assert make_daemon().ok("pull", image, runtime=runtime, pull="always").changes == {}
    assert manifest_gets(registry, image) == before
