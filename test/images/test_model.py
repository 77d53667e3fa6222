"""The model behind the Go property test, and the daemon, against what a real container sees."""

import json
import os
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig import images
from rig.daemon import Daemon
from rig.process import REPOSITORY, needs, run, scratch
from rig.runtimes import CONTAINERD_STORE

STACKS = 80


@pytest.fixture(scope="module", params=["listed", "implied"])
def stacks(request, docker, registry):
    """One image that holds many generated stacks side by side, with the model's and Docker's view."""
    if CONTAINERD_STORE and request.param == "implied":
        pytest.skip("containerd cannot unpack layers that imply a directory in the place of a link")
    with scratch() as folder:
        build = [needs("go", "install Go"), "build", "-trimpath", "-o", folder, "./test/images/stacks"]
        run(build, cwd=REPOSITORY, env={**os.environ, "CGO_ENABLED": "0"})
        model = json.loads(run([folder / "stacks", "write", folder, STACKS, request.param]).stdout)
        layers = [images.Layer(path.read_bytes()) for path in sorted(folder.glob("*.tar"))]
        image = images.Image([images.file("lister", folder / "stacks")], *layers)
    reference = registry.push(f"stacks:{request.param}", image)
    docker.cli("pull", reference)
    # Podman takes the client's default of 0 for a limit.
    options = ["--rm", "--network=none", "--pids-limit=-1"]
    seen = json.loads(docker.cli("run", *options, reference, "/lister", "list"))
    return SimpleNamespace(image=image, reference=reference, parents=request.param, model=model, seen=seen)


def differences(actual, expected):
    paths = sorted(actual.keys() | expected.keys())
    return [(p, actual.get(p), expected.get(p)) for p in paths if actual.get(p) != expected.get(p)][:5]


def test_the_model_is_what_a_container_sees(stacks):
    assert {entry["type"] for entry in stacks.seen.values()} == {"file", "dir", "symlink", "fifo"}
    assert len(stacks.seen) > 8 * STACKS
    assert any(entry["capabilities"] for entry in stacks.seen.values())
    assert not differences(stacks.model, stacks.seen)


def describe_file(path):
    info = path.lstat()
    names = os.listxattr(path)
    return {
        "type": "file" if stat.S_ISREG(info.st_mode) else "other",
        "mode": stat.S_IMODE(info.st_mode),
        "uid": info.st_uid,
        "gid": info.st_gid,
        "link": "",
        "content": path.read_text(),
        "capabilities": os.getxattr(path, "security.capability").hex()
        if "security.capability" in names
        else "",
    }


def names_below(folder):
    """Each path, with its link's target or its content."""
    paths = (Path(parent, name) for parent, dirs, files in os.walk(folder) for name in dirs + files)
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else path.is_dir() or path.read_text()
        for path in paths
    }


def test_every_source_gives_what_the_container_saw(stacks, short_tmp, netns, docker, containerd):
    sources = {
        "registry": {"image": stacks.reference, "via": "registry"},
        "docker": {"image": stacks.reference, "via": "docker"},
        "layout": {"image": f"oci:{stacks.image.write_layout(short_tmp / 'oci')}"},
        "archive": {"image": f"docker-archive:{stacks.image.write_archive(short_tmp / 'saved.tar')}"},
    }
    if stacks.parents == "listed":  # containerd cannot unpack the others
        sources["containerd"] = {
            "image": containerd.load(stacks.reference, stacks.image),
            "via": "containerd",
        }
    config = {"docker_host": docker.host, "containerd_address": containerd.address}
    files = {path: entry for path, entry in stacks.seen.items() if entry["type"] == "file"}
    for name, arguments in sources.items():
        out = short_tmp / name
        # A daemon of its own, or it would answer from what the last source gave.
        with Daemon(short_tmp / f"{name}-daemon", config, netns.prefix) as daemon:
            daemon.ok("extract", out / "stacks", source="/stacks", preserve=True, **arguments)
        assert not differences({path: describe_file(out / path[1:]) for path in files}, files), name
        assert not differences(names_below(out), names_below(short_tmp / "registry")), name
