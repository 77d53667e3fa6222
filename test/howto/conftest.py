import pytest

from rig.application import Application
from rig.node import Node
from rig.registry import Registry
from rig.site import Site


@pytest.fixture(scope="package")
def site(lan):
    with Registry(lan, host=lan.address) as registry, Site(lan, registry) as started:
        yield started


@pytest.fixture(scope="package", params=["docker", "containerd"])
def host(request, lan, site):
    """A node that has had its first release, on each runtime in turn."""
    with Node(lan, salt="3008") as node:
        yield Application(node, site, request.param)


@pytest.fixture
def app(host):
    """No test may leave the password anywhere, or a container behind."""
    yield host
    host.site.release_all()
    host.assert_password_is_hidden()
    assert host.containers() == []
