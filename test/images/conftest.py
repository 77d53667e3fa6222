import os

import pytest

from rig.images import Image, file
from rig.shelf import Shelf


@pytest.fixture
def shelf():
    with Shelf() as server:
        yield server


@pytest.fixture
def tools():
    """Its top layer holds the 4 MiB file /big."""
    plugins = [file(f"cni/{name}", name) for name in ("bridge", "loopback")]
    return Image([file("base", "base")], plugins, [file("big", os.urandom(4 << 20)), file("small", "small")])
