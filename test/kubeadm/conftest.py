import pytest

from rig.kubeadm import KubeadmCluster
from rig.salt import SERIES


@pytest.fixture(scope="package")
def shared_cluster():
    with KubeadmCluster(controls=3, salt=SERIES[0]) as started:
        yield started


@pytest.fixture
def cluster(shared_cluster):
    """Three control nodes, all well. The suite shares them, so a test must undo what it breaks.

    A node that was left stopped is started again.
    """
    for node in shared_cluster.nodes.values():
        if not node.powered:
            shared_cluster.start(node)
    shared_cluster.wait_until_whole()
    return shared_cluster
