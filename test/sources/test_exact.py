"""Every source gives what a running container would see."""

import os
import stat
import struct
from pathlib import Path

import pytest
from sources.runtimes import exports, leases, tool

from rig.images import Image, Index, digest_of, directory, file, hardlink, opaque, symlink, whiteout
from rig.process import unique
from rig.runtimes import CONTAINERD_STORE, PODMAN

mounts_layers = pytest.mark.skipif(PODMAN, reason="Podman's images are always exported")
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


def layers():
    bottom = [
        *(
            file("a/old"),
            file("gone"),
            file("retyped/below"),
            file("only/here", "here"),
            whiteout("only/never"),
        ),
        *(file("links/a", "old"), hardlink("links/b", "links/a")),
        *(file("links/c", "kept"), hardlink("links/d", "links/c")),
        *(
            file("twins/one", "twin"),
            hardlink("twins/two", "twins/one"),
            symlink("twins/three", "/twins/one"),
        ),
        *(symlink("bin", "usr/bin"), file("usr/bin/t", "t"), file(unique("layer"))),
        *(file("hyperkube", "hyperkube"), symlink("kubectl", "/hyperkube")),
        *(symlink("escape", "../../../etc/passwd"), symlink("loop", "loop")),
        *(file("etc/hosts", "the image's hosts"), file("data/file", "under a volume")),
        file("ping", "ping", mode=0o4750, uid=12, gid=34, xattrs={"security.capability": NET_RAW}),
    ]
    top = [
        *(directory("./"), file("./dotted/tool", "dotted"), file(unique("layer"))),
        *(directory("a"), opaque("a"), file("a/new", "new"), whiteout("gone"), file("retyped", "now a file")),
        *(file("links/a", "new"), whiteout("links/c")),
    ]
    return bottom, top


class Source:
    def __init__(self, daemon, via, put):
        self.daemon, self.via, self.put = daemon, via, put
        self.image = self.hold(Image(*layers(), Volumes={"/data": {}}))

    def hold(self, image):
        return self.put(f"{unique('exact')}:1", image)

    def extract(self, path, destination, image=None, **args):
        pull = "missing" if self.via == "registry" else "never"
        return self.daemon.call(
            "extract", destination, image=image or self.image, source=path, via=self.via, pull=pull, **args
        )

    def read(self, path, destination, image=None):
        result = self.extract(path, destination, image)
        assert result.result, result.comment
        if destination.is_dir():
            return {child.name: child.read_text() for child in destination.iterdir()}
        return destination.read_text()


@pytest.fixture(
    scope="module",
    params=["registry", "docker", "docker export", "containerd", "containerd blobs", "containerd discarded"],
)
def source(request, host, unprivileged, registry, docker, containerd):
    via, _, way = request.param.partition(" ")

    def put(name, image):
        if via == "registry":
            return registry.push(name, image)
        name = {"docker": docker, "containerd": containerd}[via].load(f"localhost:1/{name}", image)
        if way == "discarded":
            containerd.ctr("content", "delete", *(digest_of(layer.tar) for layer in image.layers))
        return name

    return Source(unprivileged if way in ("export", "blobs") else host, via, put)


def test_files_and_directories(source, tmp_path):
    expected = {
        "/a": {"new": "new"},
        "/links": {"a": "new", "b": "old", "d": "kept"},
        "/links/d": "kept",
        "/twins": {"one": "twin", "two": "twin", "three": "twin"},
        "/only": {"here": "here"},
        "/bin/t": "t",
        "/kubectl": "hyperkube",
        "/dotted/tool": "dotted",
        "/retyped": "now a file",
        "/data/file": "under a volume",
        "/etc": {"hosts": "the image's hosts"},
    }
    assert {path: source.read(path, tmp_path / unique("out")) for path in expected} == expected


def test_what_is_missing_is_named_and_nothing_is_left(source, tmp_path, docker, containerd):
    before = docker.containers(), docker.volumes()
    for path in "/gone", "/a/old", "/retyped/below", "/escape", "/loop":
        result = source.extract(path, tmp_path / "out")
        assert result.result is False and path in result.comment, result
    assert source.extract("/a", tmp_path / "out", include="*.none").code == "not_found"
    assert not list(tmp_path.iterdir())
    assert (docker.containers(), docker.volumes(), leases(containerd)) == (*before, [])


def test_attributes_are_preserved(source, tmp_path):
    assert source.extract("/ping", tmp_path / "ping", preserve=True).result
    found = (tmp_path / "ping").stat()
    assert (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == (0o4750, 12, 34)
    assert os.getxattr(tmp_path / "ping", "security.capability") == NET_RAW


def test_one_layer(source, tmp_path):
    image = source.hold(Image([file("d/tool", content := unique("one")), whiteout("d/hidden")]))
    assert source.read("/d", tmp_path / "d", image) == {"tool": content}


def test_another_platform_is_refused(source, tmp_path):
    image = source.hold(tool())
    result = source.extract("/tool", tmp_path / "tool", image, platform="linux/s390x")
    assert result.code == "not_found" and "s390x" in result.comment


@pytest.mark.parametrize("via", ["registry", "docker", "containerd"])
def test_an_index_with_a_foreign_platform_first(via, host, registry, tmp_path):
    foreign = tool("foreign", architecture="s390x")
    image = registry.push(f"{unique('index')}:1", Index(foreign, tool(content := unique("native"))))
    host.ok("extract", tmp_path / "tool", image=image, source="/tool", via=via)
    assert (tmp_path / "tool").read_text() == content

    image = registry.push(f"{unique('index')}:1", Index(foreign))
    assert host.call("extract", tmp_path / "none", image=image, source="/tool", via=via).code == "not_found"


@pytest.mark.parametrize("via", ["registry", "containerd"])
def test_zstd(via, host, registry, tmp_path):
    image = registry.push(f"{unique('zstd')}:1", tool(content := unique("zstd"), compression="zstd"))
    host.ok("extract", tmp_path / "tool", image=image, source="/tool", via=via)
    assert (tmp_path / "tool").read_text() == content


def was_exported(docker, image):
    return docker.inspect(image)["Id"] in exports(docker)


@mounts_layers
def test_docker_exports_only_when_its_layers_cannot_be_mounted(host, unprivileged, docker, tmp_path):
    image = docker.load(f"localhost:1/{unique('exported')}:1", tool())
    for daemon, exported in (host, False), (unprivileged, not CONTAINERD_STORE):
        daemon.ok("extract", tmp_path / unique("tool"), image=image, source="/tool", pull="never")
        assert was_exported(docker, image) == exported
    assert str(host.state_dir) not in Path(f"/proc/{host.pid}/mountinfo").read_text()


@mounts_layers
def test_more_layers_than_a_mount_can_name(host, docker, tmp_path):
    stack = [[file("tool", f"{number}"), file(unique("layer"))] for number in range(42)]
    image = docker.load(f"localhost:1/{unique('deep')}:1", Image(*stack))
    assert CONTAINERD_STORE or len(docker.inspect(image)["GraphDriver"]["Data"]["LowerDir"]) > 4096
    host.ok("extract", tmp_path / "tool", image=image, source="/tool", pull="never")
    assert (tmp_path / "tool").read_text() == "41"
    assert not was_exported(docker, image)


def test_a_killed_read_leaves_nothing(runtime, make_daemon, docker, containerd, tmp_path):
    daemon, holder = make_daemon(), {"docker": docker, "containerd": containerd}[runtime]
    files = [file(f"d/{number}", unique("file")) for number in range(500)]
    image = holder.load(f"localhost:1/{unique('killed')}:1", Image(files, Volumes={"/d": {}}))
    before = docker.containers(), docker.volumes()
    args = {"image": image, "via": runtime, "pull": "never"}

    pending = daemon.begin("extract", tmp_path / "d", source="/d", **args)
    pending.wait_for_progress("having Docker export" if PODMAN else "reading /d")
    daemon.kill()
    pending.close()
    assert (docker.containers(), docker.volumes()) == before
    assert str(daemon.state_dir) not in Path("/proc/self/mountinfo").read_text()

    daemon.start().ok("extract", tmp_path / "one", source="/d/1", **args)
    assert leases(containerd) == []
    # Left to itself, containerd puts a collection off by fifty times as long as the earlier ones took.
    containerd.ctr("leases", "delete", "--sync", containerd.ctr("leases", "create").strip())
    assert "saltbridge" not in containerd.ctr("snapshots", "list")
