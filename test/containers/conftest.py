import pytest

from rig.engines import IMAGE, Engine, Gate
from rig.process import scratch


@pytest.fixture(scope="package", params=["docker", "containerd"])
def any_engine(request):
    return Engine(request.getfixturevalue(request.param))


@pytest.fixture
def engine(any_engine):
    """Each runtime in turn. No test may leave anything in it."""
    yield any_engine
    left = set(any_engine.leftovers()) - any_engine.blamed
    any_engine.blamed |= left
    assert not left


@pytest.fixture
def daemon(engine):
    with scratch() as folder, engine.daemon(folder) as started:
        yield started


@pytest.fixture
def gate(tmp_path):
    (tmp_path / "gate").mkdir()
    return Gate(tmp_path / "gate")


@pytest.fixture
def sh(daemon):
    """Runs a script in a container."""

    def call(script, **args):
        return daemon.call(
            "run_container", "test", **{"image": IMAGE, "command": ["sh", "-c", script], **args}
        )

    return call
