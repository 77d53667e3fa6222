"""A filesystem that is not there when a call or a recovery needs it."""

import contextlib
import json
import os
import re
import time
from pathlib import Path

import pytest

from files.trees import contents, stamps
from rig.daemon import Daemon
from rig.images import file
from rig.process import Process, needs_root, run, wait_until


@contextlib.contextmanager
def mount_namespace(folder):
    """Yields the prefix that enters a private mount namespace."""
    needs_root()
    holder = Process(
        ["unshare", "--mount", "sh", "-c", "echo ready; exec sleep infinity"], folder / "holder.log"
    )
    holder.start()
    try:
        holder.wait_for(lambda: "ready" in holder.output(), "the namespace")
        yield ["nsenter", "--mount", "--target", str(holder.pid)], Path(f"/proc/{holder.pid}/root")
    finally:
        holder.kill()


@pytest.mark.parametrize("kind", ["another filesystem", "a bind mount"])
def test_recovery_and_rollback_wait_for_the_filesystem(short_tmp, root, image, kind):
    old, new = ({f"f{number:03}": version for number in range(400)} for version in ("old", "new"))
    args = {"image": image(*(file(f"d/{name}", text) for name, text in new.items())), "source": "/d"}
    (short_tmp / "disk").mkdir()
    with mount_namespace(short_tmp) as (inside, view), Daemon(short_tmp / "daemon", prefix=inside) as daemon:
        if kind == "another filesystem":
            run([*inside, "mount", "-t", "tmpfs", "tmpfs", short_tmp / "disk"])
        disk = Path(f"{view}{short_tmp}/disk")
        mount, unmount = [*inside, "mount", "--bind", short_tmp / "disk", root], [*inside, "umount", root]
        run(mount)

        # A kill may come too late to interrupt anything.
        for _ in range(20):
            for name, text in old.items():
                (disk / name).write_text(text)
            pending, deadline = daemon.begin("extract", root, **args), time.monotonic() + 120
            while (disk / "f000").read_text() == "old":
                assert time.monotonic() < deadline
            daemon.kill()
            if any(daemon.state_dir.glob("install/pending/*/intent")):
                break
            daemon.start()
            daemon.resend(pending).result()
        interrupted = contents(disk)

        run(unmount)
        daemon.start()
        pending = daemon.resend(pending)
        pending.wait_for_progress(f"is not mounted at {root}")
        for name in (root, root / "f000"):
            daemon.fails_late("extract", name, saying=f"is not mounted at {root}", **args)
        assert (os.listdir(root), contents(disk)) == ([], interrupted)

        run(mount)
        result = pending.result()
        assert (result.result, set(result.changes)) == (True, {str(root / name) for name in new}), result
        assert contents(disk) == new
        wait_until(lambda: not any(daemon.state_dir.glob("install/pending/*")), "the transaction's end")

        run(unmount)
        assert daemon.call("rollback", root).code == "unavailable"
        assert os.listdir(root) == []


def forget_mounts(daemon):
    """Makes the receipts like those that name no filesystem."""
    for path in daemon.state_dir.glob("install/receipts/*"):
        ledger = json.loads(path.read_text())
        ledger.pop("mounts", None)
        path.write_text(json.dumps(ledger))


@pytest.mark.parametrize("known_from", ["receipts", "the release"])
def test_an_uninstall_needs_the_filesystem_after_a_prune(short_tmp, root, image, known_from):
    disk, args = short_tmp / "disk", {"image": image(file("tool", "ours")), "source": "/tool"}
    if known_from == "the release":
        args["release"] = "app"
    disk.mkdir()
    (disk / "tool").write_text("theirs")
    with mount_namespace(short_tmp) as (inside, _), Daemon(short_tmp / "daemon", prefix=inside) as daemon:
        mount = [*inside, "mount", "--bind", disk, root]
        run(mount)
        daemon.ok("extract", root / "tool", **args)
        daemon.ok("prune", kinds="kept")
        if known_from == "the release":
            forget_mounts(daemon)
        receipts = stamps(daemon.state_dir / "install/receipts")
        assert not daemon.ok("extract", root / "tool", **args).changes
        assert stamps(daemon.state_dir / "install/receipts") == receipts

        run([*inside, "umount", root])
        assert daemon.call("uninstall", root).code == "unavailable"
        assert os.listdir(root) == []
        run(mount)
        daemon.ok("uninstall", root)
        assert contents(disk) == {"tool": "theirs"}


def test_a_release_needs_a_filesystem_below_its_destination(short_tmp, root, image):
    for folder in (short_tmp / "disk", root / "data"):
        folder.mkdir()
    with mount_namespace(short_tmp) as (inside, _), Daemon(short_tmp / "daemon", prefix=inside) as daemon:
        run([*inside, "mount", "--bind", short_tmp / "disk", root / "data"])
        for version in "12":
            files = image(file("d/tool", version), file("d/data/file", version))
            daemon.ok("extract", root, image=files, source="/d", release="app")
        run([*inside, "umount", root / "data"])
        for fun in ("rollback", "uninstall"):
            assert daemon.call(fun, release="app").code == "unavailable"
        assert contents(root) == {"tool": "2", "data": None}


def test_the_original_of_a_mount_point_is_rescued(short_tmp, root, image):
    tool = root / "tool"
    tool.write_text("theirs")
    with mount_namespace(short_tmp) as (inside, _), Daemon(short_tmp / "daemon", prefix=inside) as daemon:
        daemon.ok("extract", tool, image=image(file("tool", "ours")), source="/tool")
        run([*inside, "mount", "--bind", tool, tool])
        result = daemon.ok("uninstall", tool)
        assert result.data["left"] == {str(tool): "mount point"}
        assert not daemon.ok("uninstall", tool).changes
        daemon.ok("prune", kinds="kept")
        (copy,) = re.findall(r"is kept at (\S+),", " ".join(result.warnings))
        assert Path(copy).read_text() == "theirs"
