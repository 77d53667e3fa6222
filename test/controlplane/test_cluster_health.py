"""Against an API server alone, so that the test says what state each object is in."""

import re

import pytest

from rig.daemon import Daemon
from rig.workloads import IMAGE, Space

UP, DOWN = [{"type": "Ready", "status": "True"}], [{"type": "Ready", "status": "Unknown", "reason": "Silent"}]


@pytest.fixture
def daemon(kubernetes, netns, short_tmp):
    with Daemon(short_tmp / "daemon", {"kubeconfig": kubernetes.kubeconfig}, netns.prefix) as started:
        yield started
    kubernetes.api("/api/v1/nodes", "DELETE")


def add_node(kubernetes, name, conditions=UP):
    kubernetes.api(
        "/api/v1/nodes", "POST", {"metadata": {"name": name}, "status": {"conditions": conditions}}
    )


def test_what_does_not_apply_is_named_unless_it_was_asked_for(daemon, kubernetes, tmp_path):
    add_node(kubernetes, "one")
    verdicts = daemon.ok("cluster_health", manifest_dir=tmp_path).data["checks"]
    assert {name for name, verdict in verdicts.items() if verdict["status"] == "passed"} == {"api", "nodes"}
    for check in "etcd", "control_plane", "calico":
        assert verdicts[check]["status"] == "skipped"
        assert (
            daemon.call("cluster_health", checks=check, wait=False, manifest_dir=tmp_path).code == "unhealthy"
        )
    assert (
        daemon.call("cluster_health", namespaces="mistyped", wait=False, manifest_dir=tmp_path).result
        is False
    )
    dead = daemon.call("cluster_health", checks="api", api_servers="https://127.0.0.1:1", wait=False)
    assert "https://127.0.0.1:1 does not answer" in dead.comment


def test_it_names_the_objects_at_fault_and_waits_for_them(daemon, kubernetes):
    add_node(kubernetes, "one")
    add_node(kubernetes, "two", DOWN)
    with Space(kubernetes) as space:
        space.workload("DaemonSet", "agent")
        status = {"observedGeneration": 1, "desiredNumberScheduled": 2, "numberAvailable": 1}
        kubernetes.api(space.path("DaemonSet", "agent") + "/status", "PATCH", {"status": status})
        labels = space.get("DaemonSet", "agent")["spec"]["selector"]["matchLabels"]
        space.place_pod("agent-two", "two", "DaemonSet", {"labels": labels})
        kubernetes.api(space.path("Pod", "agent-two") + "/status", "PATCH", {"status": {"conditions": DOWN}})
        args = {"checks": ["nodes", "workloads"], "namespaces": space.name}

        late = daemon.fails_late(
            "cluster_health", saying=f"{space.name}/daemonset/agent has 1 of 2 pods available", **args
        )
        assert "nodes failed: 1 of 2 nodes are Ready; two is not Ready (Silent)" in late.comment
        assert "tolerated" in daemon.ok("cluster_health", tolerate="two", **args).comment

        pending = daemon.begin("cluster_health", tolerate="agent", stable_for=1, **args)
        pending.wait_for_progress("two is not Ready")
        kubernetes.api("/api/v1/nodes/two/status", "PATCH", {"status": {"conditions": UP}})
        pending.wait_for_progress("have not yet done so")
        assert pending.result().result is True


@pytest.mark.parametrize(
    ("name", "labels"),
    [("calico-node", {"k8s-app": "calico-node"}), ("calico-node", {}), ("canal", {"k8s-app": "canal"})],
    ids=["manifest", "operator", "canal"],
)
def test_calico_is_found_however_it_was_installed(daemon, kubernetes, name, labels):
    def report(kind, name, **status):
        kubernetes.api(
            space.path(kind, name) + "/status", "PATCH", {"status": {"observedGeneration": 1, **status}}
        )

    def look():
        return daemon.call("cluster_health", checks="calico", wait=False)

    with Space(kubernetes) as space:
        space.workload("DaemonSet", "unrelated")
        space.workload("DaemonSet", name, {"containers": [{"name": "calico-node", "image": IMAGE}]})
        space.patch("DaemonSet", name, metadata={"labels": labels})
        report("DaemonSet", name, desiredNumberScheduled=2, numberAvailable=1)
        space.workload("Deployment", "calico-typha")
        space.patch("Deployment", "calico-typha", metadata={"labels": {"k8s-app": "calico-typha"}})
        report("Deployment", "calico-typha", replicas=1, readyReplicas=1, availableReplicas=1)
        faults = {f"{space.name}/daemonset/{name}": "has 1 of 2 pods available"}
        assert (look().code, look().data["calico"]["faults"]) == ("unhealthy", faults)

        report("DaemonSet", name, numberAvailable=2)
        assert "calico passed: 2 of 2 workloads of Calico are available" in look().comment


def test_its_requests_do_not_grow_with_the_nodes(daemon, kubernetes, tmp_path):
    def served():
        metrics = kubernetes.request("/metrics").body.decode()
        kinds = "nodes|pods|deployments|daemonsets|statefulsets"
        return sum(
            map(
                int,
                re.findall(rf'^apiserver_request_total{{.*resource="(?:{kinds})".* (\d+)$', metrics, re.M),
            )
        )

    def requests_of_one_look(nodes):
        before = served()
        assert daemon.ok("cluster_health", wait=False, manifest_dir=tmp_path).data["nodes"]["total"] == nodes
        return served() - before

    add_node(kubernetes, "node-0")
    with_one = requests_of_one_look(1)
    for number in range(1, 1000):
        add_node(kubernetes, f"node-{number}")
    assert requests_of_one_look(1000) == with_one == 7
