import pytest

from rig.process import wait_until
from rig.workloads import pod_spec

KINDS = ["DaemonSet", "Deployment", "StatefulSet"]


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
    live.workload("Deployment", "web", pod_spec(nodeSelector={"no": "where"}), progressDeadlineSeconds=1)
    result = live.daemon.call("wait_rollout", "deployment/web", namespace=live.name)
    assert result.code == "unhealthy"
    assert (
        "deployment/web (0 of 1 pods are available): it has exceeded its progress deadline" in result.comment
    )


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
    late = bare.daemon.call("wait_rollout", timeout=2, **both)
    assert late.code == "timeout"
    assert (
        "deployment/web (its controller has not yet seen generation 2); statefulset/other (" in late.comment
    )


def test_matching_nothing_is_an_error(bare):
    for name, selector in ("ds/absent", None), ("a label", "app=absent"), ("a label", None):
        result = bare.daemon.call("wait_rollout", name, namespace=bare.name, selector=selector)
        assert result.code == "not_found" and "found no" in result.comment, result

    bare.workload("Deployment", "web")
    wait = bare.daemon.begin("wait_rollout", "deploy/web", namespace=bare.name)
    wait.wait_for_progress("deployment/web")
    bare.server.api(bare.path("Deployment", "web"), "DELETE")
    wait_until(lambda: not bare.list("Deployment"))
    assert wait.result().code == "not_found"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"name": "web"}, "say what to wait for"),
        ({"name": "deplyment/web", "namespace": "apps"}, "want deployment/NAME"),
        ({"name": "deploy/web", "selector": "a=b"}, "not both"),
        ({"selector": "a in b"}, "want a label selector"),
    ],
)
def test_unclear_requests_are_refused(daemon, args, cause):
    result = daemon.call("wait_rollout", **args)
    assert result.code == "bad_argument" and cause in result.comment, result
