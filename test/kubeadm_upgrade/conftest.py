import pytest

from rig.kubeadm_site import KubeadmSite


@pytest.fixture(scope="package")
def started_site():
    with KubeadmSite() as site:
        yield site


@pytest.fixture
def site(started_site):
    """Every test also promises that the API, the workload and all but one node stayed in service."""
    with started_site.watched():
        yield started_site
