import contextlib

import pytest

from rig.calico import Datastore, Upgrader, write_config
from rig.daemon import Daemon
from rig.etcd import Etcd


@pytest.fixture(scope="package")
def tls_datastore(netns):
    with Etcd(netns, tls=True) as server:
        yield Datastore(server)


@pytest.fixture
def store(tls_datastore):
    """An empty etcd that demands client certificates."""
    tls_datastore.clear()
    return tls_datastore


@pytest.fixture
def new_node(netns, short_tmp):
    """Starts a daemon, as on one more control node."""
    with contextlib.ExitStack() as nodes:
        yield lambda name, **options: nodes.enter_context(
            Daemon(short_tmp / name, prefix=netns.prefix, **options)
        )


@pytest.fixture
def node(new_node):
    return new_node("first")


@pytest.fixture
def upgrader(short_tmp):
    return Upgrader(short_tmp)


@pytest.fixture
def args(store, upgrader, short_tmp):
    """The arguments of a migration step, on a running Calico 2.6."""
    store.seed_v2()
    return {"upgrader": upgrader.path, "config": write_config(short_tmp / "calicoctl.cfg", 1, **store.spec)}
