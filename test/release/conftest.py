"""The release stores something of every format. Then this build opens it."""

import pytest

from rig.release import UpgradedDaemon


@pytest.fixture
def daemon(netns, short_tmp):
    with UpgradedDaemon(short_tmp / "daemon", prefix=netns.prefix) as started:
        yield started
