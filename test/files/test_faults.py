import fcntl
import os
import shutil
import time

import pytest

from files.trees import contents
from rig.daemon import Daemon
from rig.disk import MIB, fill, small_disk
from rig.images import file
from rig.process import unique, wait_until


def versions(image):
    return [{"image": image(file("bin/a", v * 3 * MIB), file("bin/b", v)), "source": "/bin"} for v in "12"]


def test_a_full_disk_fails_an_install_cleanly(short_tmp, image):
    one, two = versions(image)
    with small_disk(short_tmp, holds_state=False) as (daemon, disk, outside):
        daemon.ok("extract", disk / "bin", **one)
        fill(outside)
        os.truncate(outside / "filler", (outside / "filler").stat().st_size - MIB)
        before = contents(outside / "bin")
        for destination in (disk / "bin", disk / "new/parents/bin"):
            failed = daemon.call("extract", destination, **two)
            assert (failed.result, failed.code, failed.changes) == (False, "disk_full", {})
            assert f"{destination}/a: no space left" in failed.comment
        assert contents(outside / "bin") == before
        assert set(os.listdir(outside)) == {"bin", "filler"}


def leave_free(disk, resource, count):
    """Fills the disk until `count` blocks or inodes are left, and returns the folder that fills it."""
    filler = disk / "filling"
    filler.mkdir()
    if resource == "blocks":
        fill(filler)
        os.truncate(filler / "filler", (filler / "filler").stat().st_size - count * os.statvfs(disk).f_frsize)
    else:
        while os.statvfs(disk).f_favail > count:
            os.mknod(filler / unique("inode"))
    return filler


@pytest.mark.parametrize("resource", ["blocks", "inodes"])
def test_the_disk_runs_out_at_each_point_of_a_call(short_tmp, image, resource):
    """One more block or inode each time, through the cache, the job's record and the install."""
    one, two = ({"image": image(file("bin/a", v), file(f"bin/{v}/b", v)), "source": "/bin"} for v in "12")
    old, new = ({"a": v, v: None, f"{v}/b": v} for v in "12")
    # On a disk this small the daemon keeps no reserve, whose refilling would race with the test's.
    with small_disk(short_tmp, holds_state=True, mib=3) as (daemon, disk, outside):
        for free in range(100):
            shutil.rmtree(outside / "state/images", ignore_errors=True)
            daemon.ok("extract", disk / "bin", clean=True, **one)
            filler = leave_free(outside, resource, free)
            result = daemon.call("extract", disk / "bin", clean=True, **two)
            assert contents(outside / "bin") == (new if result.result else old), result
            assert not [*outside.glob("state/images/tmp/*"), *outside.glob("state/install/pending/*")], result
            shutil.rmtree(filler)
            if result.result:
                break
            assert (result.code, result.changes) == ("disk_full", {}), result
        assert free > 10 and result.result and len(result.changes) == 3
        assert daemon.ok("extract", disk / "bin", clean=True, **two).changes == {}


@pytest.mark.parametrize("destination_is_full", [True, False])
def test_rollback_on_a_full_disk(short_tmp, root, image, destination_is_full):
    one, two = versions(image)
    with small_disk(short_tmp, holds_state=True) as (daemon, disk, outside):
        inside, visible = (disk, outside) if destination_is_full else (root, root)
        for name in ("first", "second"):
            daemon.ok("extract", inside / name, **one)
            before = contents(visible / name)
            daemon.ok("extract", inside / name, **two)
        # The second finds the daemon's own reserve already spent.
        for name in ("first", "second"):
            fill(outside)
            assert len(daemon.ok("rollback", inside / name).changes) == 2
            assert contents(visible / name) == before


def test_a_timeout_leaves_the_destination_as_it_was(short_tmp, root, image):
    one, two = versions(image)
    with Daemon(short_tmp / "daemon") as daemon:
        daemon.ok("extract", root, **one)
        daemon.ok("extract", root, test=True, **two)
        before, lock = contents(root), os.open(daemon.state_dir / "install", os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert daemon.ok("extract", root, **one).changes == {}
            failed = daemon.call("extract", root, timeout=1, **two)
        finally:
            os.close(lock)
        assert (failed.code, failed.changes, contents(root)) == ("timeout", {}, before)


def test_unacknowledged_changes_are_reported_again(daemon, root, image):
    args = {"image": image(file("tool", "x")), "source": "/tool", "envelope": {"state": "tool"}}
    lost = daemon.call("extract", root / "tool", ack=False, **args)
    daemon.restart()
    predicted = daemon.call("extract", root / "tool", test=True, **args)
    assert (predicted.result, predicted.changes) == (None, lost.changes)
    assert daemon.call("extract", root / "tool", **args).changes == lost.changes != {}
    assert daemon.call("extract", root / "tool", **args).changes == {}


@pytest.mark.parametrize("resend", [True, False])
@pytest.mark.parametrize("moment", ["staging", "renaming", "committed"])
def test_kill_and_restart(short_tmp, root, image, moment, resend):
    """The kill may come later than aimed. What is asserted holds wherever it lands."""
    old, new = ({f"f{number:03}": version for number in range(150)} for version in ("old", "new"))
    for name, text in old.items():
        (root / name).write_text(text)
    args = {"image": image(*(file(f"d/{name}", text) for name, text in new.items())), "source": "/d"}
    with Daemon(short_tmp / "daemon") as daemon:
        records = daemon.state_dir / "install"
        reached = {
            "staging": lambda: len(os.listdir(root)) > len(old),
            "renaming": lambda: (root / "f000").read_text() == "new",
            "committed": lambda: any(records.glob("committed/*")),
        }[moment]
        pending, deadline = daemon.begin("extract", root, **args), time.monotonic() + 120
        while not reached() and not any(records.glob("kept/*")):
            assert time.monotonic() < deadline
        daemon.kill()
        daemon.start()

        wait_until(lambda: not any(records.glob("pending/*")), "recovery")
        assert contents(root) in (old, new)
        pending.close()
        result = daemon.resend(pending).result() if resend else daemon.call("extract", root, **args)
        assert (result.result, set(result.changes)) == (True, {str(root / name) for name in new}), result
        assert contents(root) == new
        assert daemon.ok("extract", root, **args).changes == {}
        daemon.ok("rollback", root)
        assert contents(root) == old


def test_a_job_that_ends_during_its_download_stays_in_the_history(short_tmp, root, held):
    with Daemon(short_tmp / "daemon") as daemon:
        canceled = daemon.begin("extract", root / "canceled", **held.args)
        held.reached()
        daemon.ok("cancel", canceled.id)
        assert canceled.result().code == "canceled"
        late = daemon.call("extract", root / "late", timeout=0.2, **held.args)
        dry = daemon.call("extract", root / "dry", timeout=0.2, test=True, **held.args)
        daemon.restart()
        codes = [daemon.call("wait", job.id).code for job in (canceled, late, dry)]
        assert codes == ["canceled", "timeout", "not_found"]
