"""Two clusters. `bare` has only an API server, so a test decides all that happens. `live` has a real node."""

import contextlib

import pytest

from rig import images
from rig.daemon import Daemon
from rig.registry import Registry
from rig.workloads import IMAGE, Gate, Space, set_cordon


@contextlib.contextmanager
def space_with_daemon(server, folder, config=None):
    config = {"kubeconfig": server.kubeconfig, **(config or {})}
    with Space(server) as space, Daemon(folder, config, server.netns.prefix) as space.daemon:
        yield space


@pytest.fixture
def bare(kubernetes, short_tmp):
    with space_with_daemon(kubernetes, short_tmp / "bare") as space:
        yield space


@pytest.fixture(scope="session")
def node_registry(lan):
    with Registry(lan, tls=True, password=True, host=lan.address) as server:
        yield server


@pytest.fixture(scope="session")
def worker(control_plane, node, node_registry):
    control_plane.start_controllers()
    node.trust(node_registry.ca)
    node.run(["systemctl", "try-restart", "containerd"])
    node.start_kubelet(control_plane, wait=False)
    node.load(IMAGE, images.busybox())
    node.wait_until_ready(control_plane)
    return node


@pytest.fixture
def live(control_plane, worker, node_registry, short_tmp):
    config = {"registries": {node_registry.address: {"ca_file": node_registry.ca}}}
    with space_with_daemon(control_plane, short_tmp / "live", config) as space:
        yield space
    set_cordon(control_plane, worker.name, False)


@pytest.fixture
def gate(worker):
    return Gate(worker)
