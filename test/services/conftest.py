import pytest

from rig.daemon import Client
from rig.node import Node
from rig.process import wait_until
from rig.units import Unit, remove


@pytest.fixture(scope="package")
def host(lan):
    """A node with the daemon. These tests reboot it, so they do not share it with other suites."""
    with Node(lan) as booted:
        booted.start_saltbridge()
        yield booted


@pytest.fixture
def client(host):
    return Client(host.socket)


@pytest.fixture
def make_unit(host):
    made = []

    def make(*lines):
        made.append(Unit(host, *lines))
        return made[-1]

    yield make
    if made:
        remove(*made)


@pytest.fixture
def crash_daemon(host):
    """Kills the daemon, which systemd then starts again."""

    def crash():
        before = host.unit("saltbridge", "MainPID")
        host.sh(f"systemctl reset-failed saltbridge; kill -KILL {before}")
        wait_until(lambda: host.unit("saltbridge", "MainPID") not in (before, "0"), "a new daemon")

    return crash
