import itertools

import pytest

from rig.daemon import Daemon
from rig.images import Image
from rig.process import scratch


@pytest.fixture(scope="module")
def daemon():
    """Shared, since each test has destinations of its own."""
    with scratch() as folder, Daemon(folder) as started:
        yield started


@pytest.fixture
def root(short_tmp):
    """An empty folder for destinations."""
    (short_tmp / "host").mkdir()
    return short_tmp / "host"


@pytest.fixture
def image(short_tmp):
    """Makes an image of one layer from its entries, and returns its reference."""
    numbers = itertools.count()

    def make(*entries):
        return f"oci:{Image(list(entries)).write_layout(short_tmp / f'image-{next(numbers)}')}"

    return make
