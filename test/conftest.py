import pytest

from rig.daemon import Daemon
from rig.salt import SERIES, Minion

pytest_plugins = ["rig.fixtures"]
pytest.register_assert_rewrite("rig.contract")


@pytest.fixture
def daemon(short_tmp):
    """A daemon of its own, outside any namespace, with no runtime or cluster."""
    with Daemon(short_tmp / "daemon") as started:
        yield started


@pytest.fixture(params=SERIES)
def series(request):
    """Runs a test once with each series of Salt."""
    return request.param


@pytest.fixture
def minion(short_tmp, daemon):
    """The newest Salt, talking to `daemon`."""
    return Minion(short_tmp / "minion", daemon.socket)
