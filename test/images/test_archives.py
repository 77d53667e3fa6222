"""Archives as the real tar, zip and compressors write them."""

import gzip
import hashlib
import io
import json
import os
import tarfile
import zipfile

import pytest

from rig.contract import check_contract
from rig.daemon import Daemon
from rig.downloads import Downloads, sha256
from rig.images import Image, Layer, file, hardlink, symlink
from rig.process import run, scratch
from rig.salt import SERIES, Minion

PROGRAM = b"\x7fELF" + os.urandom(300_000)
RELEASE = {
    "bin": "dir",
    "bin/tool": (0o755, PROGRAM),
    "bin/alias": "-> tool",
    ".wh.notes": (0o640, b"no whiteout"),
}


@pytest.fixture(scope="module")
def daemon():
    with scratch() as folder, Daemon(folder, {"log_level": "debug"}) as started:
        yield started


@pytest.fixture
def web():
    with Downloads() as server:
        yield server


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    """Returns what a shell command prints in a folder that holds RELEASE as tool-1.0."""
    folder = tmp_path_factory.mktemp("release")
    (root := folder / "tool-1.0/bin").mkdir(parents=True)
    (root / "alias").symlink_to("tool")
    for name in ("bin/tool", ".wh.notes"):
        (root.parent / name).write_bytes(RELEASE[name][1])
        (root.parent / name).chmod(RELEASE[name][0])
    return lambda command: run(["sh", "-ec", command], cwd=folder, text=False).stdout


def tarball(*entries):
    return Layer(list(entries)).data


def tree(root):
    def describe(path):
        if path.is_symlink():
            return f"-> {path.readlink()}"
        return "dir" if path.is_dir() else (path.stat().st_mode & 0o7777, path.read_bytes())

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


PACKERS = {
    "tar": "tar c tool-1.0",
    "v7": "tar c --format=v7 tool-1.0",
    "pax": "tar cz --format=pax --pax-option=comment=commit tool-1.0",
    "gzip": "tar cz tool-1.0",
    "padded": "tar cz tool-1.0; head -c 9000 /dev/zero",
    "xz": "tar cJ tool-1.0",
    "xz with a filter": "tar c tool-1.0 | xz --x86 --lzma2 --block-size=100k",
    "bzip2": "tar cj tool-1.0",
    "zstd": "tar c --zstd tool-1.0",
    "zip": "zip -qry out.zip tool-1.0; cat out.zip; rm out.zip",
    "zip with bzip2": "zip -qry -Z bzip2 out.zip tool-1.0; cat out.zip; rm out.zip",
}


@pytest.mark.parametrize("packer", PACKERS)
def test_each_format_is_known_by_its_content(daemon, web, pack, tmp_path, packer):
    archive = web.publish("download", pack(PACKERS[packer]))
    check_contract(daemon, "extract", tmp_path / "all", lambda: tree(tmp_path), **archive, strip_components=1)
    assert tree(tmp_path / "all") == RELEASE
    daemon.ok("extract", tmp_path / "tool", **archive, source="/tool-1.0/bin/tool")
    assert (tmp_path / "tool").read_bytes() == PROGRAM
    assert web.requests == ["/download"]


@pytest.mark.parametrize(
    ("suffix", "command"), [("", "cat"), (".gz", "gzip"), (".xz", "xz"), (".bz2", "bzip2")]
)
def test_a_plain_file(daemon, web, pack, tmp_path, suffix, command):
    archive = web.publish(f"v1/kubelet{suffix}", pack(f"{command} <tool-1.0/bin/tool"))
    daemon.ok("extract", tmp_path / "a", **archive)
    daemon.ok("extract", tmp_path / "b", **archive, source="/kubelet")
    daemon.ok("extract", f"{tmp_path}/", **archive)
    assert tree(tmp_path) == dict.fromkeys(["a", "b", "kubelet"], (0o755, PROGRAM))


def test_an_empty_file_and_one_that_is_left_packed(daemon, web, tmp_path):
    packed = tarball(file("a", "a"))
    daemon.ok("extract", tmp_path / "empty", **web.publish("empty", b""))
    daemon.ok("extract", f"{tmp_path}/", **web.publish("a.tar.gz", packed), unpack=False)
    assert tree(tmp_path) == {"empty": (0o644, b""), "a.tar.gz": (0o644, packed)}


def test_a_zip_from_windows(daemon, web, tmp_path):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as made:
        for name, content in {"bin\\tool": PROGRAM, "caf?": b"text"}.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 0
            made.writestr(member, content)
    in_code_page = data.getvalue().replace(b"caf?", "café".encode("cp437"))
    daemon.ok("extract", tmp_path, **web.publish("a.zip", in_code_page))
    assert tree(tmp_path) == {"bin": "dir", "bin/tool": (0o755, PROGRAM), "café": (0o644, b"text")}


@pytest.mark.parametrize("packer", ["gzip", "zip", "cut short", "a page"])
def test_a_mismatch_is_corrupt_and_installs_nothing(daemon, web, pack, tmp_path, packer):
    data = pack({**PACKERS, "cut short": "tar cz tool-1.0 | head -c 9000", "a page": "echo '<html>'"}[packer])
    archive = web.publish("a", data) | {"archive_hash": sha256(b"other")}
    for test in (True, False):
        result = daemon.call("extract", tmp_path / "out", **archive, strip_components=1, test=test)
        assert result.code == "corrupt"
        assert f"has the hash sha256:{sha256(data)}" in result.comment
    assert tree(tmp_path) == {}


def test_a_new_url_with_the_old_hash_is_noticed(daemon, web, tmp_path):
    old, new = (web.publish(f"{version}/tool", version.encode()) for version in ("v1", "v2"))
    daemon.ok("extract", tmp_path / "tool", **old)
    assert daemon.call("extract", tmp_path / "tool", **old | {"archive": new["archive"]}).code == "corrupt"


def test_no_entry_leaves_the_destination(daemon, web, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for number, entry in enumerate([file("../outside/a", "a"), hardlink("a", "../outside/b")]):
        result = daemon.call("extract", tmp_path / "out", **web.publish(str(number), tarball(entry)))
        assert (result.code, "leads out of the archive" in result.comment) == ("corrupt", True)
    entries = [symlink("link", str(outside)), file("link/a", "a"), file(f"{outside}/b", "b", mode=0o4755)]
    daemon.ok("extract", tmp_path / "out", **web.publish("links", tarball(*entries)))
    assert tree(outside) == {}
    assert tree(tmp_path / "out/link") == {"a": (0o755, b"a"), "b": (0o755, b"b")}
    assert (tmp_path / "out/link").resolve().is_relative_to(tmp_path / "out")


def test_what_cannot_be_used_says_why(daemon, web, pack, tmp_path):
    huge = tarfile.TarInfo("huge")
    huge.size = 65 << 30
    good = web.publish("good", pack("tar cz tool-1.0"))
    encrypted = pack("zip -qr -P password out.zip tool-1.0; cat out.zip; rm out.zip")
    linked = tarball(file("a", "a"), hardlink("top/b", "a"))
    for arguments, code, text in [
        ({"archive": good["archive"]}, "bad_argument", "needs archive_hash"),
        (good | {"archive_hash": "md5=" + "a" * 32}, "bad_argument", "can be forged"),
        (good | {"image": "busybox"}, "bad_argument", "not both"),
        (good | {"verify": {"key": "/etc/cosign.pub"}}, "bad_argument", "cannot check the archive"),
        ({"image": "busybox", "source": "/a", "strip_components": 1}, "bad_argument", "need archive"),
        ({"archive": "salt://a.tgz"}, "bad_argument", "only Salt"),
        ({"archive": str(tmp_path)}, "bad_argument", "not a regular file"),
        ({"archive": str(tmp_path / "none")}, "not_found", "no such file"),
        (good | {"archive": f"{web.url}/none"}, "not_found", "404"),
        (good | {"pull": "never"}, "not_found", "pull is never"),
        (good | {"strip_components": 3}, "not_found", "leaves nothing"),
        (good | {"source": "/tool"}, "not_found", 'nearest paths are "/tool-1.0/bin/tool"'),
        (good | {"source": "/kubectl"}, "not_found", 'it holds "/tool-1.0"'),
        (web.publish("hollow", pack("tar cz -T /dev/null")), "not_found", "it is empty"),
        (web.publish("linked", linked) | {"strip_components": 1}, "bad_argument", "strip_components drops"),
        (web.publish("plain", b"text") | {"strip_components": 1}, "bad_argument", "one plain file"),
        (web.publish("lzma", pack("tar c tool-1.0 | xz -F lzma")), "bad_argument", "packed with lzma"),
        (web.publish("encrypted", encrypted), "bad_argument", "is encrypted"),
        (web.publish("cut", pack("tar cJ tool-1.0 | head -c 9000")), "corrupt", "not a whole"),
        (web.publish("huge", gzip.compress(huge.tobuf())), "limit_exceeded", "limit of"),
    ]:
        result = daemon.call("extract", tmp_path / "out", **arguments)
        assert (result.code, text in result.comment) == (code, True), result
    assert tree(tmp_path) == {}


def test_a_failed_download_is_not_taken_for_the_archive(daemon, tmp_path):
    whole = gzip.decompress(tarball(file("a", "a"), file("b", "b")))
    archive, out = tmp_path / "release.tar", tmp_path / "out"
    for content in (b"", b"Not Found", whole[:100], whole[:600], whole[:1024]):
        archive.write_bytes(content)
        assert daemon.call("extract", out, archive=str(archive)).code == "corrupt"
    assert not out.exists()
    for number, content in enumerate([whole, PROGRAM]):
        archive.write_bytes(content)
        daemon.ok("extract", out / str(number), archive=str(archive))
    assert sorted(tree(out)) == ["0", "0/a", "0/b", "1"]


def test_a_local_archive_is_followed_and_checked(daemon, tmp_path):
    archive, out = tmp_path / "a.tgz", tmp_path / "out"
    for content in ("one", "two"):
        archive.write_bytes(tarball(file("v", content)))
        check_contract(daemon, "extract", out, lambda: tree(out), archive=str(archive))
    pinned = {"archive": str(archive), "archive_hash": hashlib.sha512(archive.read_bytes()).hexdigest()}
    daemon.cli("stage", f"files={json.dumps([pinned | {'archive': 'a.tgz'}])}", cwd=tmp_path)
    archive.write_bytes(b"changed")
    assert daemon.call("extract", out, **pinned).code == "corrupt"
    archive.unlink()
    daemon.ok("extract", tmp_path / "later", **pinned)
    assert (tmp_path / "later/v").read_text() == "two"


def test_a_checksum_file_is_read_once_as_a_tag_is(daemon, web, tmp_path):
    def release(content):
        web.publish("other", b"other")
        web.publish("tool", content)
        web.publish("SHA256SUMS", f"{sha256(b'other')}  other\n{sha256(content)} *tool\n".encode())

    archive = {"archive": f"{web.url}/tool", "archive_hash": f"{web.url}/SHA256SUMS"}
    release(b"one")
    daemon.ok("extract", tmp_path / "tool", **archive)
    release(b"two")
    assert daemon.call("extract", tmp_path / "tool", **archive, pull="always", test=True).changes
    web.requests.clear()
    assert (daemon.ok("extract", tmp_path / "tool", **archive).changes, web.requests) == ({}, [])
    daemon.ok("extract", tmp_path / "tool", **archive, pull="always")
    assert daemon.ok("extract", tmp_path / "tool", **archive).changes == {}
    assert (tmp_path / "tool").read_text() == "two"


def test_staging_tools_receipts_and_rollback(daemon, web, shelf, tmp_path):
    def tools(version):
        return [
            {"name": "a", "source": "/a", **web.publish(f"{version}/a.tgz", tarball(file("a", version)))},
            {"name": "b", **web.publish(f"{version}/b", version.encode())},
            {"name": "c", "source": "/c", "image": shelf.push(version, Image([file("c", version)]))},
        ]

    def contents():
        return [path.read_text() for path in sorted(tmp_path.iterdir())]

    first, second = tools("v1"), tools("v2")
    check_contract(daemon, "install_tools", tmp_path, contents, tools=first)
    files = [{key: value for key, value in tool.items() if key != "name"} for tool in second]
    assert len(daemon.ok("stage", files=files).changes) == 3
    web.close()
    daemon.restart()
    daemon.ok("install_tools", tmp_path, tools=second)
    assert contents() == ["v2"] * 3
    listed = daemon.ok("inventory", tmp_path).data["files"][str(tmp_path / "b")]
    assert (listed["image"], listed["digest"]) == (second[1]["archive"], f"sha256:{sha256(b'v2')}")
    daemon.ok("rollback", tmp_path)
    assert contents() == ["v1"] * 3


def test_credentials_in_a_url_are_used_and_kept_nowhere(daemon, web, tmp_path):
    web.login = "me:planted/1"
    digest = web.publish("tool", b"tool")["archive_hash"]
    web.publish("tool.sha256", sha256(b"tool").encode())
    with Downloads() as storage:
        storage.files["/tool"] = b"tool"
        web.files |= {"/moved": f"{storage.url}/tool?sig=planted", "/lost": f"{storage.url}/none?sig=planted"}

        def url(name, password="planted%2F1"):
            return web.url.replace("://", f"://me:{password}@") + f"/{name}?key=planted"

        results = []
        for archive, archive_hash, code in [
            (url("tool"), url("tool.sha256"), None),
            (url("moved"), digest, None),
            (url("lost"), digest, "not_found"),
            (url("other", "planted2"), digest, "denied"),
            (url("tool", "planted/1"), digest, "bad_argument"),
            (url("tool"), None, "bad_argument"),
            (url("tool"), url("none"), "not_found"),
            (url("tool"), sha256(b"other"), "corrupt"),
        ]:
            arguments = {"archive": archive, "archive_hash": archive_hash}
            for result in (
                daemon.call("stage", files=[arguments]),
                daemon.call("extract", tmp_path / str(len(results)), **arguments),
                daemon.call(
                    "install_tools", tmp_path / f"d{len(results)}", tools=[{"name": "a"}], **arguments
                ),
                daemon.call("list_files", **arguments),
            ):
                assert result.get("code") == code, result
                results.append(result)
    results += [daemon.ok("jobs"), daemon.ok("inventory", tmp_path)]
    stored = [path.read_bytes() for path in daemon.state_dir.rglob("*") if path.is_file()]
    unzipped = [gzip.decompress(data) for data in stored if data.startswith(b"\x1f\x8b") and len(data) < 2000]
    assert "planted" not in f"{results} {daemon.log()} {stored} {unzipped}"


def test_list_files(daemon, web, shelf, pack):
    archive = web.publish("a.tgz", pack("tar cz tool-1.0"))
    assert daemon.ok("list_files", **archive, strip_components=1, source="/bin").data["files"] == [
        {"path": "/bin/alias", "type": "symlink", "mode": "0777", "size": 0, "target": "tool"},
        {"path": "/bin/tool", "type": "file", "mode": "0755", "size": len(PROGRAM)},
    ]
    reference = shelf.push("1", Image([file("a/gone"), file("a/kept"), file("b")], [file("a/.wh.gone")]))
    listed = daemon.ok("list_files", reference, exclude="b").data["files"]
    assert [entry["path"] for entry in listed] == ["/a", "/a/kept"]
    assert "/a/kept" in daemon.cli("list_files", reference).stdout

    many = daemon.ok("list_files", **web.publish("many", tarball(*(file(str(n)) for n in range(10_001)))))
    assert (len(many.data["files"]), many.data["total"], len(many.warnings)) == (10_000, 10_001, 1)


@pytest.mark.parametrize("series", [SERIES[0], pytest.param(SERIES[1], marks=pytest.mark.full)])
def test_salt_fetches_its_own_files(daemon, short_tmp, series):
    minion = Minion(short_tmp / "minion", daemon.socket, series)
    served, out = minion.files, short_tmp / "out"
    (served / "a b.tgz").write_bytes(data := tarball(file("top/a", "a")))
    (served / "SUMS").write_text(f"{sha256(b'')}  other\n{sha256(data)}  a b.tgz\n")
    archive = {"archive": "salt://a b.tgz", "archive_hash": "salt://SUMS", "strip_components": 1}
    states = {
        "stage": {"saltbridge.staged": [{"files": [archive]}]},
        f"{out}/all": {"saltbridge.extracted": [{key: value} for key, value in archive.items()]},
        f"{out}/tools": {
            "saltbridge.tools_installed": [{"tools": [{"name": "b", "source": "/a", **archive}]}]
        },
        f"{out}/none": {"saltbridge.extracted": [{"archive": "salt://none"}]},
    }
    applied = minion.apply("#!json\n" + json.dumps(states))
    assert applied.failed == {f"{out}/none": "the environment base has no file salt://none"}
    assert applied[f"{out}/all"]["data"]["image"] == "salt://a b.tgz"
    assert [(out / name).read_text() for name in ("all/a", "tools/b")] == ["a", "a"]

    # With the hash itself, the file server is asked only when the minion's copy has another.
    (served / "a b.tgz").write_bytes(data := tarball(file("top/a", "new")))
    words = ["saltbridge.extract", f"{out}/all", "archive=salt://a b.tgz", "strip_components=1"]
    assert minion.call(*words, f"archive_hash=sha256={sha256(data)}")["changes"]
    (served / "a b.tgz").unlink()
    again = minion.call(*words, f"archive_hash=sha256={sha256(data)}")
    assert (again["result"], again["changes"], (out / "all/a").read_text()) == (True, {}, "new")
