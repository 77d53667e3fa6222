import contextlib

import pytest

from rig.calico import Datastore, Upgrader, write_config
from rig.daemon import Daemon
from rig.etcd import Etcd
from rig.process import scratch


@pytest.fixture(scope="package")
def tls_datastore(netns):
    with Etcd(netns, tls=True) as server:
        yield Datastore(server)


@pytest.fixture(scope="package")
def plain_datastore(netns):
    with Etcd(netns) as server:
        yield Datastore(server)


@pytest.fixture
def store(request):
    """An empty etcd. With the indirect parameter "tls" it demands client certificates, which is slower."""
    datastore = request.getfixturevalue(getattr(request, "param", "plain") + "_datastore")
    datastore.clear()
    return datastore


@pytest.fixture
def new_node(netns, short_tmp):
    """Starts a daemon, as on one more control node."""
    with contextlib.ExitStack() as nodes:
        yield lambda name, **options: nodes.enter_context(
            Daemon(short_tmp / name, prefix=netns.prefix, **options)
        )


@pytest.fixture(scope="package")
def node(netns):
    """One daemon serves the tests that neither kill it nor look at its files."""
    with scratch() as folder, Daemon(folder, prefix=netns.prefix) as daemon:
        yield daemon


@pytest.fixture
def upgrader(short_tmp):
    return Upgrader(short_tmp)


@pytest.fixture
def args(store, upgrader, short_tmp):
    """The arguments of a migration step, on a running Calico 2.6."""
    store.seed_v2()
    return {"upgrader": upgrader.path, "config": write_config(short_tmp / "calicoctl.cfg", 1, **store.spec)}
