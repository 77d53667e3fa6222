import pytest

from rig.process import wait_until
from rig.workloads import IMAGE, pod_spec

KINDS = ["DaemonSet", "Deployment", "StatefulSet"]
FIRED = {"state": "rolled out", "triggered": True}
NOWHERE = {"no": "where"}


def finish(space, kind, name):
    """Takes the controller's part, for a workload of one pod."""
    counts = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"]
    if kind == "DaemonSet":
        counts = ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"]
    status = {"observedGeneration": space.get(kind, name)["metadata"]["generation"]}
    space.patch(kind, f"{name}/status", status={**status, **dict.fromkeys(counts, 1)})


def rolled_out(space, kind, name):
    space.workload(kind, name)
    finish(space, kind, name)


def set_image(space, kind, name, image):
    space.patch(kind, name, spec={"template": {"spec": pod_spec(container={"image": image})}})


def is_stalled(space, name):
    conditions = space.get("Deployment", name)["status"].get("conditions", [])
    return any(condition["reason"] == "ProgressDeadlineExceeded" for condition in conditions)


def test_a_rollout_of_each_kind_is_awaited(live, gate):
    for kind in KINDS:
        live.workload(kind, kind.lower())
    everything = live.daemon.ok("wait_rollout", "all is up", namespace=live.name)
    assert everything.changes == {}
    assert everything.data["workloads"] == {f"{kind.lower()}/{kind.lower()}": "finished" for kind in KINDS}

    probe = {"exec": {"command": ["test", "-e", "/gate/ready"]}, "periodSeconds": 1}
    for kind in KINDS:
        live.patch(kind, kind.lower(), spec={"template": {"spec": gate.pod_spec(readinessProbe=probe)}})
    waits = [
        live.daemon.begin("wait_rollout", f"{kind}/{kind.lower()}", namespace=live.name) for kind in KINDS
    ]
    for wait in waits:
        wait.wait_for_progress("pods")
    gate.open("ready")
    assert [wait.result().result for wait in waits] == [True] * 3
    serving = [pod for pod in live.list("Pod") if "deletionTimestamp" not in pod["metadata"]]
    assert [pod["status"]["containerStatuses"][0]["ready"] for pod in serving] == [True] * 3
    assert all("readinessProbe" in pod["spec"]["containers"][0] for pod in serving)


def test_a_deployment_past_its_progress_deadline_fails_early(live):
    live.workload("Deployment", "web", pod_spec(nodeSelector=NOWHERE), progressDeadlineSeconds=1)
    result = live.daemon.call("wait_rollout", "deployment/web", namespace=live.name)
    assert result.code == "unhealthy"
    assert (
        "deployment/web (0 of 1 pods are available): it has exceeded its progress deadline" in result.comment
    )


def test_a_deployment_that_is_rolled_back_after_its_deadline_is_awaited(live, gate):
    probe = {"exec": {"command": ["test", "-e", "/gate/ready"]}, "periodSeconds": 1}
    good = gate.pod_spec(readinessProbe=probe)
    live.workload("Deployment", "web", good, progressDeadlineSeconds=1)
    live.patch("Deployment", "web", spec={"template": {"spec": {"nodeSelector": NOWHERE}}})
    wait_until(lambda: len(live.list("ReplicaSet")) == 2 and is_stalled(live, "web"))
    undo = {"template": {"spec": {"nodeSelector": None}}, "progressDeadlineSeconds": 600}
    live.patch("Deployment", "web", spec=undo)

    wait = live.daemon.begin("wait_rollout", "deployment/web", namespace=live.name)
    wait.wait_for_progress("pods")
    gate.open("ready")
    assert wait.result().data["workloads"] == {"deployment/web": "finished"}
    assert not is_stalled(live, "web")


def test_only_the_current_generation_counts(bare):
    bare.workload("Deployment", "web")
    bare.workload("StatefulSet", "other")
    finished = {"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1}
    bare.patch("Deployment", "web/status", status={"observedGeneration": 1, **finished})
    for selector in "app=web", {"app": "web"}, ["app", "app!=other"]:
        result = bare.daemon.ok("wait_rollout", "web is up", namespace=bare.name, selector=selector)
        assert result.data["workloads"] == {"deployment/web": "finished"}

    bare.patch("Deployment", "web", spec={"minReadySeconds": 1})
    both = {"workloads": ["deploy/web", "sts/other"], "namespace": bare.name}
    dry = bare.daemon.call("wait_rollout", test=True, **both)
    assert (dry.result, dry.changes) == (True, {}) and dry.comment.startswith("Would wait for deployment/web")
    awaited = "deployment/web (its controller has not yet seen generation 2); statefulset/other ("
    assert bare.daemon.fails_late("wait_rollout", saying=awaited, **both).code == "timeout"


def test_a_name_without_a_kind_means_that_workload(bare):
    rolled_out(bare, "DaemonSet", "calico-node")
    bare.workload("Deployment", "unfinished")
    for args in (
        {"name": "calico-node"},
        {"name": "calico-node", "envelope": {"state": "calico-node"}},
        {"workloads": ["Calico-Node", "ds/calico-node"]},
    ):
        result = bare.daemon.ok("wait_rollout", namespace=bare.name, **args)
        assert result.comment == f"Rolled out in namespace {bare.name}: daemonset/calico-node."


def test_a_mistyped_name_never_passes_for_a_label(bare):
    rolled_out(bare, "DaemonSet", "calico-node")
    args = {"namespace": bare.name, "change_timeout": 0}
    for envelope in None, {"state": "the network is up"}, {"state": "calico-nod"}:
        absent = "named calico-nod (it does not exist)"
        typo = bare.daemon.fails_late("wait_rollout", "calico-nod", saying=absent, envelope=envelope, **args)
        assert typo.code == "timeout"
    assert "give the state an ID of several words" in typo.comment

    for name in "addons are up", "wait_for_addons":
        label = bare.daemon.ok("wait_rollout", name, envelope={"state": name}, **args)
        assert label.comment.endswith("daemonset/calico-node. Those are all its workloads.")


def test_a_workload_that_comes_later_is_awaited(bare):
    args = {"namespace": bare.name, "change_timeout": "5m"}
    dry = bare.daemon.ok("wait_rollout", "ds/agent", test=True, **args)
    assert dry.comment == "Would wait for daemonset/agent (it does not exist)." and dry.warnings
    assert bare.daemon.call("wait_rollout", namespace=bare.name, change_timeout=0.1).code == "not_found"

    ways = [{"name": "ds/agent"}, {"name": "agent"}, {"selector": "app=agent"}, {"name": "all is up"}]
    ways.append({"name": "agent", "envelope": {"state": "agent"}})
    waits = [bare.daemon.begin("wait_rollout", **way, **args) for way in ways]
    for wait in waits:
        wait.wait_for_progress("exist")
    bare.workload("DaemonSet", "agent")
    # As kubectl replace --force does.
    bare.server.api(bare.path("DaemonSet", "agent"), "DELETE")
    rolled_out(bare, "DaemonSet", "agent")
    for wait in waits:
        result = wait.result()
        assert (result.result, result.data["workloads"]) == (True, {"daemonset/agent": "finished"})


@pytest.mark.parametrize("kind", KINDS)
def test_a_fired_watch_waits_for_the_new_generation(bare, kind):
    rolled_out(bare, kind, "web")
    wait = bare.daemon.begin("wait_rollout", "web", namespace=bare.name, envelope=FIRED, change_timeout="5m")
    wait.wait_for_progress("no new generation has come yet")
    set_image(bare, kind, "web", "web:2")
    wait.wait_for_progress("has not yet seen generation 2")
    finish(bare, kind, "web")
    assert wait.result().comment == f"Rolled out in namespace {bare.name}: {kind.lower()}/web."


def test_a_fired_watch_whose_change_came_first_or_never_comes_passes_before_the_deadline(bare):
    rolled_out(bare, "Deployment", "web")
    result = bare.daemon.ok("wait_rollout", "web", namespace=bare.name, envelope=FIRED, timeout=6)
    assert "no new generation came during the wait for deployment/web" in result.comment


def test_an_image_is_awaited_until_its_pods_run(bare):
    rolled_out(bare, "DaemonSet", "web")
    wait = bare.daemon.begin("wait_rollout", "web", namespace=bare.name, image="docker.io/library/web:2")
    wait.wait_for_progress(f"it has the image {IMAGE}, not docker.io/library/web:2")
    set_image(bare, "DaemonSet", "web", "web:2")
    wait.wait_for_progress("has not yet seen generation 2")
    finish(bare, "DaemonSet", "web")
    assert wait.result().result is True


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"name": "web is up"}, "say what to wait for"),
        ({"name": "deplyment/web", "namespace": "apps"}, "want deployment/NAME"),
        ({"name": "deploy/web", "selector": "a=b"}, "not both"),
        ({"name": "calico_node", "namespace": "apps"}, "want deployment/NAME"),
        ({"name": "web,db", "namespace": "apps"}, "want deployment/NAME"),
        ({"name": "web", "image": "web:1 " * 2}, "want an image"),
        ({"selector": "a in b"}, "want a label selector"),
    ],
)
def test_unclear_requests_are_refused(daemon, args, cause):
    result = daemon.call("wait_rollout", **args)
    assert result.code == "bad_argument" and cause in result.comment, result
