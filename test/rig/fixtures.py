"""The rig as pytest fixtures. Servers last for the session and share the namespace `netns`."""

import signal

import pytest

from rig.containerd import Containerd
from rig.docker import Docker
from rig.etcd import Etcd
from rig.kubernetes import Kubernetes
from rig.netns import Lan, Namespace
from rig.node import Node
from rig.podman import Podman
from rig.process import scratch
from rig.registry import Registry
from rig.runtimes import NEWEST_CONTAINERD, PODMAN


def pytest_configure():
    # Without this, a terminated run would skip teardown and leave its servers behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture
def short_tmp():
    """Like tmp_path, but short enough to hold Unix sockets."""
    with scratch() as folder:
        yield folder


@pytest.fixture(scope="session")
def netns():
    """Start whatever must reach the servers below with prefix=netns.prefix."""
    with Namespace() as namespace:
        yield namespace


@pytest.fixture(scope="session")
def registry(netns):
    with Registry(netns) as server:
        yield server


@pytest.fixture(scope="session")
def private_registry(netns):
    """A registry with TLS and a password."""
    with Registry(netns, tls=True, password=True) as server:
        yield server


@pytest.fixture(scope="session")
def docker(netns):
    with Podman(netns) if PODMAN else Docker(netns) as server:
        yield server


@pytest.fixture(scope="session")
def containerd(netns):
    with Containerd(netns, newest=NEWEST_CONTAINERD) as server:
        yield server


@pytest.fixture(scope="session")
def etcd(netns):
    with Etcd(netns) as server:
        yield server


@pytest.fixture(scope="session")
def kubernetes(netns):
    """An API server without controllers, scheduler or nodes."""
    with Kubernetes(netns) as server:
        yield server


@pytest.fixture(scope="session")
def lan():
    """The network for whole nodes. Servers for them take host=lan.address."""
    with Lan() as network:
        yield network


@pytest.fixture(scope="session")
def control_plane(lan):
    """An API server that nodes can join. Add controllers with start_controllers()."""
    with Kubernetes(lan, host=lan.address) as server:
        yield server


@pytest.fixture(scope="session")
def node(lan):
    """A booted node that runs only systemd, until a test starts more."""
    with Node(lan) as booted:
        yield booted
