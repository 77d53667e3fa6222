import pytest

from rig.process import scratch
from rig.salt import SERIES, Minion


@pytest.fixture(scope="package", params=SERIES)
def synced(request):
    """Syncing takes seconds, so the tests of a series share a minion."""
    with scratch() as folder:
        yield Minion(folder / "minion", folder / "no-socket", request.param)


@pytest.fixture
def minion(synced, daemon):
    original = dict(synced.config)
    synced.configure(saltbridge={"socket": daemon.socket})
    synced.set_pillar({})
    synced.log_file.write_text("")
    yield synced
    synced.config = original
