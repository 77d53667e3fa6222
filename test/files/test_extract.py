import grp
import os
import pwd
import re
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from files.trees import contents, mode, sha256, stamps
from rig.contract import check_contract
from rig.daemon import Daemon
from rig.images import Image, directory, file, symlink
from rig.process import needs, needs_root, run

ME = {"user": pwd.getpwuid(os.geteuid()).pw_name, "group": grp.getgrgid(os.getegid()).gr_name}
CAP_NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


def test_a_file_from_a_registry(short_tmp, root, netns, registry):
    first, second = Image([file("ctl", "one")]), Image([file("ctl", "one"), file("other")])
    reference, tool = registry.push("files/ctl:1", first), root / "usr/bin/ctl"
    args = {"source": ["/usr/bin/ctl", "/ctl"], "mode": 751}
    with Daemon(short_tmp / "daemon", prefix=netns.prefix) as daemon:
        made = check_contract(daemon, "extract", tool, lambda: stamps(root), image=reference, **args)
        new = {"sha256": sha256("one"), "mode": "0751", **ME, "image": reference, "digest": first.digest}
        assert made.changes == {str(tool): {"old": None, "new": new}}
        assert made.data == {"image": reference, "digest": first.digest, "source": "/ctl"}
        assert contents(root) == {"usr": None, "usr/bin": None, "usr/bin/ctl": "one"}
        assert (mode(tool), mode(tool.parent)) == (0o751, 0o755)

        before, asked = stamps(daemon.state_dir), len(registry.requests())
        assert daemon.ok("extract", tool, image=reference, **args).changes == {}
        assert (stamps(daemon.state_dir), len(registry.requests())) == (before, asked)

        before, newer = stamps(root), registry.push("files/ctl:2", second)
        assert daemon.ok("extract", tool, image=newer, test=True, **args).result is True
        assert daemon.ok("extract", tool, image=newer, **args).changes == {}
        assert stamps(root) == before
        assert daemon.ok("inventory").data["files"][str(tool)]["digest"] == second.digest


def test_a_directory_with_globs_links_and_modes(daemon, root, image):
    reference = image(
        file("cni/bridge", "b", mode=0o700),
        file("cni/README.md"),
        symlink("cni/alias", "/cni/bridge"),
        symlink("cni/shell", "/bin/sh"),
        symlink("cni/dangling", "/nowhere"),
        directory("cni/empty", mode=0o750),
        file("bin/sh", "the image's"),
    )
    args = {"image": reference, "source": "/cni/", "exclude": "*.md", "mode": "0644"}
    made = check_contract(daemon, "extract", f"{root}/bin/", lambda: stamps(root), **args)
    assert contents(root / "bin") == {
        "bridge": "b",
        "alias": "-> bridge",
        "shell": "the image's",
        "empty": None,
    }
    assert set(made.changes) == {str(path) for path in (root / "bin").iterdir()}
    assert [mode(root / "bin" / name) for name in ("bridge", "shell", "empty")] == [0o644, 0o644, 0o750]
    assert "dangling" in made.warnings[0]


def test_clean_in_a_shared_directory(daemon, root, image):
    def extract(state, *names, **args):
        reference = image(*(file(f"bin/{name}", name) for name in names))
        return daemon.ok("extract", root, image=reference, source="/bin", envelope={"state": state}, **args)

    (root / "foreign").write_text("foreign")
    extract("calico", "calico", "calico-old")
    extract("plugins", "loopback", "flannel")
    assert extract("calico", "calico").changes == {}

    cleaned = extract("calico", "calico", clean=True)
    old = {"sha256": sha256("calico-old"), "mode": "0755", **ME}
    assert cleaned.changes == {str(root / "calico-old"): {"old": old, "new": None}}
    assert extract("renamed", "loopback", clean=True, owner="plugins").changes.keys() == {
        str(root / "flannel")
    }
    assert set(contents(root)) == {"foreign", "calico", "loopback"}


def test_a_running_program_is_replaced_and_lives(daemon, root, image):
    program, tool = Path(needs("busybox", "apt-get install busybox-static")), root / "cat"
    daemon.ok("extract", tool, image=image(file("cat", program)), source="/cat")
    with subprocess.Popen([tool], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        assert daemon.ok("extract", tool, image=image(file("cat", "new")), source="/cat").changes
        assert running.communicate(b"alive")[0] == b"alive"
    assert contents(root) == {"cat": "new"}


def test_a_reader_sees_only_whole_files(daemon, root, image):
    versions = [letter * (2 << 20) for letter in (b"a", b"b")]
    images = [image(file("bin/tool", version)) for version in versions]
    tool, seen, done = root / "tool", set(), threading.Event()
    daemon.ok("extract", tool, image=images[0], source="/bin/tool")

    def read():
        while True:
            try:
                seen.add(tool.read_bytes())
            except OSError as error:
                seen.add(str(error))
            if done.is_set():
                return

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for _ in range(6):
            # Different destinations, so that no job lock keeps the two apart.
            calls = [
                daemon.begin("extract", tool, image=images[0], source="/bin/tool"),
                daemon.begin("extract", root, image=images[1], source="/bin"),
            ]
            assert [call.result().result for call in calls] == [True, True]
    finally:
        done.set()
        reader.join()
    assert {sha256(content) for content in seen} <= {sha256(version) for version in versions}
    assert os.listdir(root) == ["tool"]


def truncate_keeping_mtime(path):
    before = path.stat()
    os.truncate(path, 2)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("spoil", "drift"),
    [(truncate_keeping_mtime, "content"), (Path.unlink, "missing"), (lambda path: path.chmod(0o600), "mode")],
)
def test_drift_is_listed_and_repaired(daemon, root, image, spoil, drift):
    tool, args = root / "tool", {"image": image(file("tool", "content")), "source": "/tool"}
    installed = daemon.ok("extract", tool, **args).changes[str(tool)]["new"]
    listed = {**installed, "source": "/tool", "owners": [str(tool)], "drifted": False}
    assert daemon.ok("inventory", root).data == {"files": {str(tool): listed}}
    assert daemon.ok("inventory", root, drifted=True).data == {"files": {}}

    spoil(tool)
    drifted = {**listed, "drifted": True, "drift": [drift]}
    assert daemon.ok("inventory", tool, drifted=True).data == {"files": {str(tool): drifted}}
    check_contract(daemon, "extract", tool, lambda: stamps(root), **args)
    assert (tool.read_text(), mode(tool)) == ("content", 0o755)


def test_the_inventory_says_when_receipts_are_lost(short_tmp, root, image):
    args = {"image": image(file("tool", "content")), "source": "/tool"}
    with Daemon(short_tmp / "daemon") as daemon:
        daemon.ok("extract", root / "tool", **args)
        [receipts] = daemon.state_dir.glob("install/receipts/*")
        receipts.write_text("{")
        assert str(receipts) in daemon.ok("inventory").warnings[0]
        assert daemon.ok("extract", root / "tool", **args).changes == {}
        listed = daemon.ok("inventory")
        assert (list(listed.data["files"]), listed.warnings or []) == ([str(root / "tool")], [])


def test_privileges_are_dropped_unless_preserved(daemon, root, image):
    needs_root()
    ping = root / "ping"
    entry = file(
        "ping", "privileged", mode=0o4755, uid=1234, gid=5678, xattrs={"security.capability": CAP_NET_RAW}
    )
    args = {"image": image(entry), "source": "/ping"}

    def privileges(path=ping):
        capabilities = [
            os.getxattr(path, name) for name in os.listxattr(path) if name == "security.capability"
        ]
        return mode(path), path.stat().st_uid, path.stat().st_gid, capabilities

    daemon.ok("extract", ping, **args)
    assert privileges() == (0o755, 0, 0, [])
    check_contract(daemon, "extract", ping, privileges, preserve=True, **args)
    assert privileges() == (0o4755, 1234, 5678, [CAP_NET_RAW])

    inode = ping.stat().st_ino
    check_contract(daemon, "extract", ping, privileges, user="daemon", group=42, **args)
    assert privileges() == (0o755, pwd.getpwnam("daemon").pw_uid, 42, [])
    [kept] = [path for path in daemon.state_dir.rglob("*") if path.lstat().st_ino == inode]
    assert privileges(kept) == (0o755, 1234, 5678, [])
    assert mode(daemon.state_dir) == 0o700

    daemon.ok("rollback", ping)
    assert privileges() == (0o4755, 1234, 5678, [CAP_NET_RAW])


def test_a_link_as_destination_is_replaced(daemon, root, image):
    (root / "target").write_text("untouched")
    (root / "tool").symlink_to("target")
    made = daemon.ok("extract", root / "tool", image=image(file("tool", "new")), source="/tool")
    assert made.changes[str(root / "tool")]["old"] == {"type": "symlink", "target": "target", **ME}
    assert contents(root) == {"target": "untouched", "tool": "new"}
    daemon.ok("rollback", root / "tool")
    assert contents(root) == {"target": "untouched", "tool": "-> target"}


@pytest.mark.parametrize(("name", "source"), [("bin", "/d/bin"), ("bin", "/d/bin/tool"), (".", "/d")])
def test_a_link_to_a_directory_is_not_replaced(daemon, root, image, name, source):
    (root / "real").mkdir()
    (root / "real/theirs").write_text("kept")
    (root / "bin").symlink_to("real")
    before = contents(root)
    for test in True, False:
        refused = daemon.call(
            "extract", root / name, image=image(file("d/bin/tool")), source=source, test=test
        )
        assert refused.code == "refused" and str(root / "real") in refused.comment
    assert contents(root) == before


def test_source_hash_pins_a_file_and_a_directory(daemon, root, image):
    reference = image(file("d/a-b", "1"), file("d/a/b", "2"), file("d/B", "3"))
    daemon.ok(
        "extract", root / "one", image=reference, source="/d/B", source_hash=f"sha256={sha256('3').upper()}"
    )

    args = {"image": reference, "source": "/d"}
    daemon.ok("extract", root / "d", **args)
    manual = (Path(__file__).parents[2] / "docs/how-to/install-files.md").read_text()
    recipe = re.search(r"^find .*", manual, re.MULTILINE)[0]
    pin = run(["sh", "-c", recipe], cwd=root / "d").stdout.split()[0]
    daemon.ok("extract", root / "d", source_hash=pin, **args)
    wrong = daemon.call("extract", root / "d", source_hash=sha256(""), **args)
    assert (wrong.code, pin in wrong.comment) == ("corrupt", True)


@pytest.mark.parametrize(
    ("name", "args", "code", "cause"),
    [
        ("a/b/tool", {"source": "/absent"}, "not_found", "/absent"),
        ("a/b/tool", {"image": "oci:/nonexistent/layout"}, "not_found", "/nonexistent/layout"),
        ("tool", {"source_hash": "0" * 64}, "corrupt", sha256("new")),
        ("tool", {"source_hash": "md5=d41d8cd98f00b204e9800998ecf8427e"}, "bad_argument", "64 hexadecimal"),
        ("tool", {"user": "no such user"}, "not_found", "no user"),
        ("tool", {"group": "--help"}, "not_found", "no group"),
        ("tool", {"user": -1}, "bad_argument", "-1"),
        ("tool", {"user": True}, "bad_argument", "name or a number"),
        ("tool", {"source": "/"}, "refused", "is a file"),
        ("tool/below", {}, "refused", "not a directory"),
        ("tool/far/below", {}, "refused", "not a directory"),
        (".", {}, "refused", "includes the file's name"),
    ],
)
def test_a_failure_names_its_cause_and_changes_nothing(daemon, root, image, name, args, code, cause):
    (root / "tool").write_text("old")
    before = stamps(root)
    args = {"image": image(file("tool", "new")), "source": "/tool", **args}
    for test in (True, False):
        failed = daemon.call("extract", root / name, test=test, **args)
        assert (failed.result, failed.code, failed.changes) == (False, code, {}), failed
        assert cause in failed.comment
    assert stamps(root) == before
