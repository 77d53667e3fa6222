"""A daemon on a real file system that can be filled."""

import contextlib
import errno
import os
from pathlib import Path

import pytest

from rig.daemon import Daemon
from rig.process import needs_root

MIB = 1 << 20


@contextlib.contextmanager
def small_disk(short_tmp, *, holds_state, mib=48):
    """Yields a daemon that alone has a small tmpfs, its path there, and its path from outside."""
    needs_root()
    disk = short_tmp / "disk"
    disk.mkdir()
    script = f'mount -t tmpfs -o size={mib}m,nr_inodes=300 tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, disk]
    config = {"state_dir": disk / "state"} if holds_state else {}
    with Daemon(short_tmp / "daemon", config, prefix=prefix) as daemon:
        yield daemon, disk, Path(f"/proc/{daemon.pid}/root{disk}")


def fill(disk):
    with open(disk / "filler", "ab", buffering=0) as filler, pytest.raises(OSError) as full:
        while True:
            filler.write(bytes(MIB))
    assert full.value.errno == errno.ENOSPC
    assert os.statvfs(disk).f_bavail == 0
