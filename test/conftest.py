import collections
from pathlib import Path

import pytest

from rig.daemon import Daemon
from rig.runtimes import RUNTIME, is_affected
from rig.salt import SERIES, Minion
from rig.shelf import HeldRegistry

pytest_plugins = ["rig.fixtures"]
pytest.register_assert_rewrite("rig.application", "rig.contract")

# The longest go first, so that no worker is left with one at the end.
SLOW_SUITES = [
    "kubeadm_upgrade",
    "kubeadm",
    "cluster",
    "staticpods",
    "services",
    "salt",
    "kube",
    "containers",
    "howto",
    "newcomer",
    "formulas",
    "chaos",
    "calico",
]


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that are marked `full`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keeps each suite on one worker, where its tests share their servers."""

    def is_wanted(item):
        if item.get_closest_marker("full") and not config.getoption("full"):
            return False
        return not RUNTIME or is_affected(item)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)

    def suite(item):
        return item.path.parent.name

    for item in items:
        item.add_marker(pytest.mark.xdist_group(suite(item)))
    items.sort(key=lambda item: (*SLOW_SUITES, suite(item)).index(suite(item)))


def pytest_terminal_summary(terminalreporter):
    """Says once for each missing thing which suites it cost."""
    skipped = collections.defaultdict(list)
    for report in terminalreporter.stats.get("skipped", []):
        skipped[report.longrepr[2].removeprefix("Skipped: ")].append(Path(report.fspath).parent.name)
    for reason, suites in skipped.items():
        terminalreporter.line(f"Skipped {len(suites)} in {', '.join(sorted(set(suites)))}: {reason}")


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


@pytest.fixture
def held():
    """A registry that keeps a call to `daemon` in progress."""
    with HeldRegistry() as server:
        yield server
