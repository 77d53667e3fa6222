"""What a rollout asks of the cluster around each node."""

import re

import pytest

from rig.contract import check_contract
from rig.daemon import Daemon
from rig.kubernetes import Kubernetes
from rig.process import unique, wait_until
from rig.workloads import cordoned, set_cordon

BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
KARPENTER = "karpenter.sh/do-not-disrupt"
MARKS = {"leave_load_balancers": True, "keep_from_autoscaler": True}
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


def outside(space, node):
    """Returns what others see of a node."""
    found = space.server.api(f"/api/v1/nodes/{node}")
    return found["metadata"]["labels"], found["metadata"].get("annotations", {}), found["spec"]


def edit(space, node, **body):
    space.server.api(f"/api/v1/nodes/{node}", "PATCH", body)


def set_status(space, kind, name, **status):
    space.server.api(space.path(kind, name) + "/status", "PATCH", {"status": status})


def test_marks_are_set_with_the_drain_and_taken_back_with_the_cordon(bare):
    node = bare.bare_node()
    edit(bare, node, metadata={"annotations": {AUTOSCALER: "false"}})
    before = outside(bare, node)

    made = check_contract(bare.daemon, "drain", node, lambda: outside(bare, node), **MARKS)
    assert made.changes["marks"] == dict.fromkeys([BALANCERS, AUTOSCALER, KARPENTER], "true")
    labels, annotations, _ = outside(bare, node)
    assert labels[BALANCERS] == annotations[AUTOSCALER] == annotations[KARPENTER] == "true"
    assert bare.daemon.call("uncordon", node, owner="another").changes == {}

    undone = check_contract(bare.daemon, "uncordon", node, lambda: outside(bare, node))
    assert undone.changes["marks"] == {BALANCERS: None, AUTOSCALER: "false", KARPENTER: None}
    assert outside(bare, node) == before


def test_an_administrators_label_and_cordon_stay(bare):
    node = bare.bare_node()
    edit(bare, node, metadata={"labels": {BALANCERS: ""}}, spec={"unschedulable": True})
    before = outside(bare, node)
    assert set(bare.daemon.ok("drain", node, **MARKS).changes["marks"]) == {AUTOSCALER, KARPENTER}
    refused = bare.daemon.call("uncordon", node)
    assert (refused.code, set(refused.changes["marks"])) == ("refused", {AUTOSCALER, KARPENTER})
    assert outside(bare, node) == before


@pytest.mark.parametrize("end", ["cancel", "kill"])
def test_load_balancers_are_left_first_and_rejoined_if_no_cordon_follows(bare, end):
    node = bare.bare_node()
    before = outside(bare, node)
    drain = bare.daemon.begin("drain", node, load_balancer_delay="5m", **MARKS)
    drain.wait_for_progress("giving the load balancers")
    assert BALANCERS in outside(bare, node)[0] and not cordoned(bare.server, node)
    if end == "cancel":
        bare.daemon.ok("cancel", drain.id)
        assert (drain.result().changes, outside(bare, node)) == ({}, before)
    else:
        bare.daemon.kill()
        bare.daemon.start()
        wait_until(lambda: outside(bare, node) == before, "the marks to go")


def test_a_record_of_a_later_release_is_refused_until_forced(bare):
    node = bare.bare_node()
    bare.daemon.ok("cordon", node)
    edit(bare, node, metadata={"annotations": {"saltbridge/marks": '{"format": 2}'}})
    assert "force lifts the cordon" in bare.daemon.call("uncordon", node).comment
    bare.daemon.ok("uncordon", node, force=True)
    assert outside(bare, node)[1:] == ({}, {})


def test_a_drain_waits_for_the_volumes_of_pods_that_left(bare):
    node, other = bare.bare_node(), bare.bare_node()
    moving, staying, foreign = (unique("volume") for _ in range(3))
    for volume, host in (moving, node), (staying, node), (foreign, other):
        spec = {"attacher": "test", "nodeName": host, "source": {"persistentVolumeName": volume}}
        bare.server.api(ATTACHMENTS, "POST", {"metadata": {"name": volume}, "spec": spec})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
    bare.create("PersistentVolumeClaim", "logs", spec={**claim, "volumeName": staying})
    bare.workload("DaemonSet", "agent")
    bare.place_pod(
        "agent", node, "DaemonSet", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "logs"}}]
    )
    args = {"wait_for_volumes": True, "ignore_daemonsets": True}

    late = bare.daemon.fails_late("drain", node, saying=f"volumes still attached: {moving}.", **args)
    assert late.code == "timeout"

    again = bare.daemon.begin("drain", node, **args)
    again.wait_for_progress(moving)
    bare.server.api(f"{ATTACHMENTS}/{moving}", "DELETE")
    assert again.result().result is True


def test_evicted_workloads_are_awaited_until_they_are_as_before(live, worker):
    live.workload("Deployment", "shop", replicas=2)
    live.workload("StatefulSet", "db")
    live.workload("Deployment", "scaled-away")
    live.running(4)
    wait_until(
        lambda: all(
            d["status"].get("availableReplicas") == d["spec"]["replicas"] for d in live.list("Deployment")
        )
    )
    wait_until(lambda: live.get("StatefulSet", "db")["status"].get("readyReplicas"))
    noted = [
        f"{live.name}/{name}" for name in ("deployment/scaled-away", "deployment/shop", "statefulset/db")
    ]

    assert live.daemon.ok("drain", worker.name, note_workloads=True).data["workloads"] == noted
    # A repeated drain sees no pods, and must not forget them.
    assert live.daemon.ok("drain", worker.name, note_workloads=True).data["workloads"] == noted
    live.patch("Deployment", "scaled-away", spec={"replicas": 0})
    awaited = f"not yet available again: {live.name}/deployment/shop has 0 of 2 pods"
    late = live.daemon.fails_late("wait_evicted", worker.name, tolerate="db", saying=awaited)
    assert late.code == "timeout" and late.comment.endswith(awaited)

    assert live.daemon.ok("uncordon", worker.name).data["workloads"] == noted
    live.daemon.ok("wait_evicted", worker.name)
    assert live.get("Deployment", "shop")["status"]["availableReplicas"] == 2
    assert live.get("StatefulSet", "db")["status"]["readyReplicas"] == 1
    assert "saltbridge/evicted" not in outside(live, worker.name)[1]


def test_a_status_from_before_the_drain_is_no_evidence(bare):
    node = bare.bare_node()
    bare.workload("ReplicaSet", "web", replicas=3)
    set_status(bare, "ReplicaSet", "web", replicas=3, readyReplicas=1, availableReplicas=1)
    bare.place_pod("web", node)
    bare.daemon.ok("drain", node, note_workloads=True, grace_period=0)
    waiting = bare.daemon.begin("wait_evicted", node)
    waiting.wait_for_progress("replicaset/web has 0 of 1 pods")
    # The wait outlives its daemon.
    bare.daemon.restart()
    waiting = bare.daemon.resend(waiting)
    waiting.wait_for_progress("replicaset/web has 0 of 1 pods")
    bare.place_pod("web-2", bare.bare_node(), metadata={"labels": {"app": "web"}})
    set_status(bare, "Pod", "web-2", conditions=[{"type": "Ready", "status": "True"}])
    assert waiting.result().result is True


def test_the_scheduler_prefers_nodes_that_are_not_avoided(live, worker):
    pending, finished = live.bare_node(), live.bare_node()
    foreign = {"key": "theirs", "effect": "NoSchedule"}
    edit(live, worker.name, spec={"taints": [foreign]})
    try:
        assert live.daemon.ok("avoid_nodes", nodes=[finished]).changes == {"tainted": [finished]}
        moved = live.daemon.ok("avoid_nodes", nodes=[pending, worker.name, "gone"])
        assert moved.changes == {"tainted": sorted([pending, worker.name]), "untainted": [finished]}
        assert live.daemon.ok("avoid_nodes", owner="another").changes == {}

        live.workload("ReplicaSet", "web", replicas=2)
        wait_until(lambda: sum("nodeName" in pod["spec"] for pod in live.list("Pod")) == 2)
        assert {pod["spec"]["nodeName"] for pod in live.list("Pod")} == {finished}

        assert live.daemon.ok("uncordon", pending).changes == {"untainted": True}
        assert live.daemon.ok("avoid_nodes", nodes=[]).changes == {"untainted": [worker.name]}
        assert outside(live, worker.name)[2]["taints"] == [foreign]
    finally:
        edit(live, worker.name, spec={"taints": None})


def test_a_survey_has_all_that_the_scheduler_observes(bare):
    busy, held, cordon, down = (bare.bare_node() for _ in range(4))
    edit(bare, held, metadata={"labels": {"pool": bare.name}, "annotations": {"example.com/hold": "yes"}})
    set_cordon(bare.server, cordon, True)
    silent = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    bare.server.api(f"/api/v1/nodes/{down}/status", "PATCH", {"status": silent})
    for name, node, controller in (
        ("a", busy, "ReplicaSet"),
        ("b", busy, "ReplicaSet"),
        ("c", busy, "DaemonSet"),
    ):
        bare.place_pod(name, node, controller, {"labels": {"app": "web"}})
    bare.place_pod("ended", cordon, "Job", {"labels": {"app": "web"}})
    set_status(bare, "Pod", "ended", phase="Succeeded")
    bare.create(
        "PodDisruptionBudget", "web", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    )
    status = {"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2, "expectedPods": 3}
    set_status(bare, "PodDisruptionBudget", "web", **status)

    data = bare.daemon.ok(
        "survey_nodes",
        nodes=[busy, cordon, "gone"],
        blocking_pods={"selector": "app=web", "namespace": bare.name},
        blocking_annotations=["example.com/hold=yes", "example.com/hold=no"],
        probe_api=True,
    ).data

    budget = f"{bare.name}/web"
    assert {name: node["budgets"] for name, node in data["nodes"].items()} == {busy: {budget: 2}, cordon: {}}
    assert (data["budgets"], data["missing"]) == ({budget: {"allowed": 1, "whole": False}}, ["gone"])
    assert {name: node["ready"] for name, node in data["out"].items()} == {cordon: True, down: False}
    assert data["blocked"].keys() == {busy, held} and f"{bare.name}/a" in data["blocked"][busy][0]
    assert data["blocked"][held] == ["it has the annotation example.com/hold=yes"]
    assert data["api_servers"] == [{"url": bare.server.url, "node": "", "ready": True}]
    chosen = bare.daemon.ok("survey_nodes", selector={"pool": bare.name}).data
    assert chosen["nodes"].keys() == {held} and chosen["nodes"][held]["labels"]["pool"] == bare.name
    assert chosen["cluster"] == bare.server.api("/api/v1/namespaces/kube-system")["metadata"]["uid"]


def test_one_check_names_every_node_that_cannot_be_drained(bare):
    plain, first, second = (bare.bare_node() for _ in range(3))
    web = bare.place_pod("web", plain)
    bare.place_pod("one", first, None)
    bare.place_pod("two", second, None)
    refused = bare.daemon.call("check_drains", nodes=[plain, first, second])
    assert refused.code == "refused" and refused.data["nodes"][plain] == {"evict": [web], "refusal": None}
    assert re.search(f"node {first}: .*/one", refused.comment) and re.search(
        f"node {second}: .*/two", refused.comment
    )
    bare.daemon.ok("check_drains", nodes=[plain, first, second], force=True)
    assert bare.daemon.call("check_drains", nodes="gone").code == "not_found"
    assert not bare.terminating() and not cordoned(bare.server, plain)


def test_requests_do_not_grow_with_the_nodes(bare):
    def served():
        metrics = bare.server.request("/metrics").body.decode()
        kinds = "nodes|pods|daemonsets|poddisruptionbudgets"
        return sum(
            map(
                int,
                re.findall(
                    rf'^apiserver_request_total{{.*resource="(?:{kinds})".*verb="(?:GET|LIST)".* (\d+)$',
                    metrics,
                    re.M,
                ),
            )
        )

    def requests_after_adding(nodes):
        for _ in range(nodes):
            node = bare.bare_node()
            owner = {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "name": "agent",
                "uid": "1",
                "controller": True,
            }
            bare.place_pod(node, node, metadata={"ownerReferences": [owner]})
        before = served()
        bare.daemon.ok("survey_nodes", blocking_pods={"selector": "app=x"})
        bare.daemon.ok("check_drains", ignore_daemonsets=True)
        return served() - before

    bare.workload("DaemonSet", "agent")
    bare.create("PodDisruptionBudget", "all", spec={"minAvailable": 1, "selector": {}})
    assert 0 < requests_after_adding(1) == requests_after_adding(40)


def test_every_api_server_is_asked(bare):
    def check(**args):
        return bare.daemon.call("check_api_servers", **args)

    good = check(upgrade_to="1.35", kubelet_version="v1.33.4")
    assert good.result is True and good.data["oldest"].startswith("v1.34.")
    ahead = check(kubelet_version="1.35")
    assert ahead.code == "refused" and "newer than the API server" in ahead.comment

    dead = "https://127.0.0.1:1"
    assert f"{dead} does not answer" in check(api_servers=[bare.server.url, dead]).comment
    assert check(api_servers=[bare.server.url, dead], tolerate=dead).result is True
    assert check(api_servers=dead, tolerate=dead).result is False


def test_callers_of_an_api_that_the_target_removes_are_found(netns, short_tmp):
    served = ["--runtime-config=storage.k8s.io/v1beta1=true"]
    with (
        Kubernetes(netns, flags=served) as server,
        Daemon(short_tmp / "daemon", {"kubeconfig": server.kubeconfig}, netns.prefix) as daemon,
    ):
        api = "storage.k8s.io/v1beta1/volumeattributesclasses"
        server.api(f"/apis/{api}")
        daemon.ok("check_api_servers", upgrade_to="1.35")
        refused = daemon.call("check_api_servers", upgrade_to="v1.37.0")
        assert refused.code == "refused"
        assert refused.data["removed_apis"] == [{"api": api, "removed_in": "1.37", "servers": [server.url]}]
        daemon.ok("check_api_servers", upgrade_to="1.37", ignore_apis="storage.k8s.io/v1beta1")
