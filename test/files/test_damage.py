"""Records in the state folder that were cut short."""

import os

from files.trees import contents
from rig.daemon import Daemon
from rig.images import file


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def test_an_identity_and_an_unreported_change_heal(short_tmp, root, image):
    args = {"image": image(file("tool", "x")), "source": "/tool", "envelope": {"state": "tool"}}
    with Daemon(short_tmp / "daemon") as daemon:
        lost = daemon.ok("extract", root / "tool", ack=False, **args)
        daemon.stop()
        identity = daemon.state_dir / "identity.json"
        whole = identity.read_text()
        [unreported] = daemon.state_dir.glob("jobs/unreported/*")
        truncate(identity)
        truncate(unreported)
        daemon.start()

        assert identity.read_text() == whole
        for changes in (lost.changes, {}):
            result = daemon.ok("extract", root / "tool", **args)
            assert (result.changes, result.warnings or []) == (changes, [])


def test_clean_says_once_that_receipts_are_lost(short_tmp, root, image):
    with Daemon(short_tmp / "daemon") as daemon:
        daemon.ok("extract", root, image=image(file("d/old", "1"), file("d/tool", "1")), source="/d")
        [receipts] = daemon.state_dir.glob("install/receipts/*")
        truncate(receipts)

        args = {"image": image(file("d/tool", "2")), "source": "/d", "clean": True}
        [warning] = daemon.ok("extract", root, **args).warnings
        assert str(receipts) in warning and "remove by hand" in warning
        assert not daemon.ok("extract", root, **args).warnings
        assert contents(root) == {"old": "1", "tool": "2"}
