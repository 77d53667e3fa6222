"""What a worker can do with nothing but its kubelet's own kubeconfig."""

import pytest

from rig.daemon import Client
from rig.node import KUBECONFIG
from rig.workloads import cordoned


@pytest.fixture(scope="module")
def own(worker):
    """The worker's daemon, which finds the kubeconfig by itself."""
    worker.start_saltbridge()
    yield Client(worker.socket)
    worker.sh("systemctl disable --now saltbridge.socket saltbridge")


def test_a_worker_drains_checks_and_uncordons_itself(live, worker, own):
    live.workload("DaemonSet", "agent")
    live.workload("Deployment", "web")
    agent, web = (f"{live.name}/{pod['metadata']['name']}" for pod in live.running(2))

    drained = own.ok("drain", worker.name, ignore_daemonsets=True)
    assert (drained.changes["evicted"], list(drained.data["staying"])) == ([web], [agent])
    assert own.ok("node_status", worker.name).data["cordon_owner"] == "saltbridge"
    assert own.ok("restart_kubelet", "kubelet", stable_for=0).data["node"] == worker.name
    assert own.ok("uncordon", worker.name).changes
    assert not cordoned(live.server, worker.name)


def test_a_worker_is_told_where_its_rights_end(live, own):
    other = live.bare_node()
    for fun, name in ("drain", other), ("list_nodes", None), ("wait_rollout", "deploy/web"):
        result = own.call(fun, name)
        assert result.code == "denied" and "good only for its own node" in result.comment, result
    assert not cordoned(live.server, other)

    [check] = [check for check in own.call("doctor").data["checks"] if check["check"] == "kubeconfig"]
    assert check["status"] == "ok"
    assert check["detail"].startswith(KUBECONFIG) and "may not drain every node" in check["detail"]
