import importlib
import sys

import pytest

from rig.fleet import Site
from rig.process import REPOSITORY, TOOLS
from rig.salt import SERIES, salt_call


@pytest.fixture(scope="session")
def load():
    """Imports one of the project's Salt modules into this process, where a test takes no time."""
    salt_call()
    libraries = next((TOOLS / f"salt-{SERIES[0]}").glob("lib/*/site-packages"))
    folders = [str(libraries), str(REPOSITORY / "states/_modules"), str(REPOSITORY / "states/_runners")]
    sys.path += folders
    rules = importlib.import_module("saltbridge_input")
    functions = {f"saltbridge_input.{name}": item for name, item in vars(rules).items()}
    importlib.import_module("kube_images").__salt__ = functions
    yield importlib.import_module
    for folder in folders:
        sys.path.remove(folder)


@pytest.fixture
def hurried(load, monkeypatch):
    """The stand-in for the fleet answers at once, so nothing needs sparing."""
    for name in "engine._FIRST_LOOK_SECONDS", "engine._LAST_LOOK_SECONDS", "engine._TICK", "lifecycle._TICK":
        monkeypatch.setattr(f"rollout.{name}", 0.005)
    for name in "waiting._PAUSE_SECONDS", "store._LOOK_SECONDS":
        monkeypatch.setattr(f"rollout.{name}", 0.005)


@pytest.fixture
def site(load, hurried, tmp_path):
    """The real rollout, against a stand-in for the minions."""
    return Site(load, tmp_path)
