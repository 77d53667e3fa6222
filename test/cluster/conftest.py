import pytest

from rig import calico_images
from rig.calico import Datastore
from rig.cluster import Cluster


def add_calico(cluster):
    """Calico 2.6, described by the pillar of salt-formula-kubernetes."""
    cluster.datastore = Datastore(cluster.kubernetes.etcd)
    cluster.datastore.seed_v2()
    network = {"calico": {"enabled": True, **calico_images.publish(cluster.registry, "v2.6.12")}}
    quick = {"stable_for": "100ms"}
    cluster.set_pillar(
        kubernetes={"pool": {"enabled": True, "network": network}},
        kube_node={"kubelet": quick, "calico_node": quick, "calico_health": {"checks": ["datastore"]}},
    )


@pytest.fixture(scope="package")
def cluster():
    """After its first highstate, whose changes are in `bootstrap`."""
    with Cluster(site=["calico_config"]) as started:
        add_calico(started)
        started.bootstrap = started.highstate()
        yield started
