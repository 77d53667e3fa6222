"""One cluster with controllers and a node. A test has its own namespace, set and daemon."""

import pytest

from rig import images
from rig.daemon import Daemon
from rig.kubernetes import Kubernetes
from rig.manifests import Audit, stream
from rig.process import scratch, unique
from rig.workloads import IMAGE, Space


@pytest.fixture(scope="session")
def audit():
    with scratch() as folder:
        yield Audit(folder)


@pytest.fixture(scope="session")
def server(lan, audit):
    with Kubernetes(lan, host=lan.address, controllers=True, flags=audit.flags) as started:
        yield started


@pytest.fixture(scope="session")
def worker(server, node):
    node.start_kubelet(server, wait=False)
    node.load(IMAGE, images.busybox())
    node.wait_until_ready(server)
    return node


class Site:
    """A set whose objects go to one namespace, unless they name another."""

    def __init__(self, space, daemon):
        self.space, self.server, self.daemon = space, space.server, daemon
        self.name, self.namespace = unique("set"), space.name

    def begin(self, *objects, name=None, **args):
        args = {"source": stream(*objects), "namespace": self.namespace, "timeout": 120, **args}
        return self.daemon.begin("apply_manifests", name or self.name, **args)

    def call(self, *objects, **args):
        return self.begin(*objects, **args).result()

    def apply(self, *objects, **args):
        """Applies, and checks that a dry run foresaw just that, and that nothing is left to do."""
        before = self.snapshot()
        foreseen = self.call(*objects, test=True, **args)
        assert foreseen.result is not False, foreseen.comment
        assert self.snapshot() == before
        made = self.call(*objects, **args)
        assert made.result is True, made.comment
        assert made.changes == foreseen.changes
        assert foreseen.result is (None if made.changes else True)
        again = self.call(*objects, **args)
        assert (again.result, again.changes) == (True, {}), again
        return made

    @staticmethod
    def times_out(saying, call):
        """call(timeout) must reach its deadline with those words. A busy machine gets more time."""
        for timeout in 2, 8, 32:
            result = call(timeout)
            assert result.code == "timeout", result
            if saying in result.comment:
                return
        pytest.fail(f"{saying!r} is not in {result.comment!r}")

    def snapshot(self):
        """What no controller writes: the inventory, and the namespace's ConfigMaps and Secrets."""
        return self.inventory(), self.space.list("ConfigMap"), self.space.list("Secret")

    @property
    def inventory_path(self):
        return f"/api/v1/namespaces/kube-system/configmaps/saltbridge-manifests-{self.name}"

    def inventory(self):
        return self.server.api(self.inventory_path)

    def config_maps(self):
        return {item["metadata"]["name"] for item in self.space.list("ConfigMap")}

    def key(self, name, kind="configmap"):
        return f"{kind}/{self.namespace}/{name}"


@pytest.fixture
def site(server, short_tmp):
    config = {"kubeconfig": server.kubeconfig}
    with Space(server) as space, Daemon(short_tmp / "daemon", config, server.netns.prefix) as daemon:
        yield Site(space, daemon)
