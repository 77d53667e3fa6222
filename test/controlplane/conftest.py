import pytest

from rig.daemon import Daemon
from rig.etcd_cluster import EtcdCluster


@pytest.fixture(scope="package")
def three(netns):
    with EtcdCluster(netns) as started:
        yield started


@pytest.fixture
def cluster(three):
    three.mend()
    return three


@pytest.fixture
def daemon(netns, short_tmp):
    with Daemon(short_tmp / "daemon", prefix=netns.prefix) as started:
        yield started
