"""oci-archive: files and artifacts, as the real tools write them."""

import os
import shutil

import pytest

from rig import images
from rig.contract import check_contract
from rig.downloads import oras
from rig.images import Image, Index, file
from rig.process import TOOLS, needs, run, unique


@pytest.fixture
def pair():
    """Two images with one tag, whose file /name holds their name."""
    names = [f"registry.example/{unique(kind)}:v1" for kind in ("one", "two")]
    return {name: Image([file("base")], [file("name", name)]) for name in names}


def assert_reads(host, reference, name, folder):
    out = folder / unique("out")
    host.ok("extract", out, image=reference, source="/name")
    assert out.read_text() == name


def forms(archive):
    """Yields it as it is, unpacked, and as distributions compress their bundles."""
    yield f"oci-archive:{archive}"
    (folder := archive.with_suffix(".d")).mkdir()
    run(["tar", "-xf", archive, "-C", folder])
    yield f"oci:{folder}"
    yield f"oci-archive:{folder}"
    for program in ("gzip", "zstd", "xz", "bzip2"):
        packed = archive.with_suffix(f".{program}")
        packed.write_bytes(run([program, "-1c", archive], text=False).stdout)
        yield f"oci-archive:{packed}"


def assert_each_form_reads(host, archive, names):
    for reference in forms(archive):
        # What is cached would be read from no file.
        host.ok("prune")
        if len(names) == 1:
            assert_reads(host, reference, names[0], archive.parent)
            continue
        for name in names:
            assert_reads(host, f"{reference}:{name}", name, archive.parent)
        unnamed = host.call("list_files", reference)
        assert unnamed.code == "bad_argument"
        assert all(name in unnamed.comment for name in names)


@pytest.mark.parametrize("count", [1, 2])
def test_what_ctr_exports(host, containerd, pair, tmp_path, count):
    names = list(pair)[:count]
    for name in names:
        containerd.load(name, pair[name])
    containerd.ctr("images", "export", tmp_path / "saved.tar", *names)
    assert_each_form_reads(host, tmp_path / "saved.tar", names)


def test_an_export_of_one_platform_among_several(host, containerd, registry, tmp_path):
    own, foreign = Image([file("name", "own")]), Image([file("name", "foreign")], architecture="s390x")
    reference = registry.push(f"{unique('both')}:1", Index(own, foreign))
    host.ok("pull", reference, runtime="containerd")
    containerd.ctr("images", "export", tmp_path / "saved.tar", reference)
    saved = f"oci-archive:{tmp_path}/saved.tar"
    assert_reads(host, f"{saved}:1", "own", tmp_path)
    assert host.call("list_files", saved, platform="s390x").code == "not_found"


def test_what_skopeo_copies(host, pair, tmp_path, runtime):
    skopeo = needs("skopeo", "apt-get install skopeo")
    first = next(iter(pair))
    pair[first] = images.busybox([file("name", first)])
    for name, image in pair.items():
        source = f"oci:{image.write_layout(tmp_path / unique('layout'))}"
        # Its archive holds one image, and its layout any number.
        for target in (f"oci-archive:{tmp_path}/one.tar", f"oci:{tmp_path}/several"):
            run([skopeo, "--insecure-policy", "copy", source, f"{target}:{name}"])
    run(["tar", "-cf", tmp_path / "several.tar", "-C", tmp_path / "several", "."])
    if runtime == "docker":
        assert_each_form_reads(host, tmp_path / "one.tar", [name])
    reference = f"oci-archive:{tmp_path}/several.tar:{first}"
    assert host.ok("pull", reference, runtime=runtime).data["image"] == first
    assert host.ok("pull", reference, runtime=runtime).changes == {}
    ran = host.ok(
        "run_container", "cat", image=reference, command="cat /name", runtime=runtime, network_mode="none"
    )
    assert ran.changes["stdout"] == first


@pytest.mark.full
def test_what_podman_saves(host, netns, pair, short_tmp):
    program = needs(TOOLS / "podman-5/bin/podman", "install micromamba, and run `make test-full`")
    (settings := short_tmp / "containers.conf").write_text(
        f'[engine]\nconmon_path = ["{TOOLS}/podman-5/bin/conmon"]\ncgroup_manager = "cgroupfs"\n'
        f'lock_type = "file"\nevents_logger = "none"\ntmp_dir = "{short_tmp}/tmp"\nruntime = "runc"\n'
    )
    storage = ["--root", short_tmp / "root", "--runroot", short_tmp / "run", "--storage-driver", "vfs"]

    def podman(*words):
        netns.run([program, *storage, *words], env={**os.environ, "CONTAINERS_CONF": str(settings)})

    for name, image in pair.items():
        podman("load", "-i", image.write_archive(short_tmp / "in.tar", name))
    podman("save", "--format", "oci-archive", "-o", short_tmp / "one.tar", name)
    assert_each_form_reads(host, short_tmp / "one.tar", [name])
    podman("save", "--format", "oci-dir", "-o", short_tmp / "folder", name)
    assert_reads(host, f"oci:{short_tmp}/folder", name, short_tmp)
    # It puts several images only into Docker's format.
    podman("save", "--multi-image-archive", "-o", short_tmp / "several.tar", *pair)
    for name in pair:
        assert_reads(host, f"oci-archive:{short_tmp}/several.tar:{name}", name, short_tmp)


def test_a_bundle_in_dockers_format_is_known_by_its_content(host, docker, pair, tmp_path):
    for name, image in pair.items():
        docker.load(name, image)
    docker.cli("save", "-o", tmp_path / "saved.tar", *pair)
    run(["zstd", "-q", tmp_path / "saved.tar"])
    assert_reads(host, f"oci-archive:{tmp_path}/saved.tar.zst:{name}", name, tmp_path)


@pytest.mark.parametrize("flags", [[], ["--image-spec=v1.0"]], ids=["1.1", "1.0"])
def test_an_artifact_is_what_oras_pulls(host, netns, registry, tmp_path, flags):
    pushed, pulled, out = tmp_path / "pushed", tmp_path / "pulled", tmp_path / "out"
    (pushed / "conf/sub").mkdir(parents=True)
    (pushed / "bin").mkdir()
    contents = {
        "bin/tool": b"#!/bin/sh\n",
        "conf/sub/a": b"a",
        "empty": b"",
        "a.tgz": Image([]).layers[0].data,
    }
    for name, content in contents.items():
        (pushed / name).write_bytes(content)
    reference = f"{registry.address}/{unique('artifact')}:1"

    def push():
        oras(
            netns,
            pushed,
            "push",
            "--plain-http",
            *flags,
            reference,
            "bin/tool",
            "conf",
            "empty",
            "a.tgz:text/x-own",
        )

    def files(root):
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    push()
    before = len(registry.requests())
    missing = host.call("extract", tmp_path / "tool", image=reference, source="/tool")
    assert 'the nearest paths are "/bin/tool"' in missing.comment
    host.ok("extract", tmp_path / "tool", image=reference, source="/bin/tool")
    assert os.access(tmp_path / "tool", os.X_OK)
    # The file, and the folder, whose entries could lie anywhere.
    assert len([request for request in registry.requests()[before:] if "/blobs/" in request.path]) <= 2

    check_contract(host, "extract", out, lambda: files(out), image=reference, source="/")
    oras(netns, pushed, "pull", "--plain-http", "-o", pulled, reference)
    assert files(out) == files(pulled) == contents

    for runtime in ("docker", "containerd"):
        refused = host.call("pull", reference, runtime=runtime)
        assert (refused.code, "is an artifact" in refused.comment) == ("bad_argument", True), refused

    # Artifacts share their configuration, which must not make them one image.
    (pushed / "bin/tool").write_text("new")
    push()
    host.ok("extract", out, image=reference, source="/", pull="always")
    assert host.ok("extract", out, image=reference, source="/").changes == {}
    assert (out / "bin/tool").read_text() == "new"

    oras(netns, pushed, "cp", "--from-plain-http", "--to-oci-layout", reference, f"{tmp_path}/layout:1")
    shutil.rmtree(out)
    host.ok("extract", out, image=f"oci:{tmp_path}/layout", source="/conf")
    assert files(out) == {"sub/a": b"a"}


def test_a_runtimes_image_is_listed_and_searched(host, docker, containerd, runtime, tmp_path):
    name = f"registry.example/{unique('listed')}:1"
    {"docker": docker, "containerd": containerd}[runtime].load(name, Image([file("usr/bin/calicoctl", "a")]))
    listed = host.ok("list_files", name, via=runtime, source="/usr").data["files"]
    assert [entry["path"] for entry in listed] == ["/usr/bin", "/usr/bin/calicoctl"]
    missing = host.call("extract", tmp_path / "a", image=name, via=runtime, source="/bin/calicctl")
    assert 'the nearest paths are "/usr/bin/calicoctl"' in missing.comment
