"""A filesystem that is not there yet when the next daemon starts."""

import contextlib
import os
import time
from pathlib import Path

import pytest

from files.trees import contents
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
