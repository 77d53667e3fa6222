import json
import re
import shlex

import pytest

from rig.contract import check_contract
from rig.process import wait_until
from rig.workloads import IDLE, cordoned, pod_spec, set_cordon

EMPTY_DIR = [{"name": "scratch", "emptyDir": {}}]
READ = ["get", "list", "watch"]


def user_who_may(space, folder, verbs):
    """Returns a kubeconfig with just those verbs for each resource."""
    rbac, name = "/apis/rbac.authorization.k8s.io/v1", {"name": space.name}
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": verbs[resource]} for resource in verbs]
    space.server.api(f"{rbac}/clusterroles", "POST", {"metadata": name, "rules": rules})
    binding = {"roleRef": {"kind": "ClusterRole", **name}, "subjects": [{"kind": "User", **name}]}
    space.server.api(f"{rbac}/clusterrolebindings", "POST", {"metadata": name, **binding})
    user = space.server.write_kubeconfig(folder / "user", {"token": space.server.token, "as": space.name})
    wait_until(lambda: space.daemon.call("node_status", "absent", kubeconfig=user).code == "not_found")
    return user


def undo_command(result):
    """Returns the words after saltbridge, in the command that a failed drain gives."""
    assert result.result is False and "still cordoned" in result.comment, result
    assert "context deadline" not in result.comment and "context canceled" not in result.comment, result
    return shlex.split(re.search("`saltbridge (.*)`", result.comment)[1])


def test_a_drain_blocks_until_a_slow_pod_is_gone(live, worker, gate):
    slow = f"trap '{gate.awaiting('go')}; exit 0' TERM; touch /gate/up; sleep 2147483647 & wait"
    live.workload("Deployment", "slow", {**gate.pod_spec(slow), "terminationGracePeriodSeconds": 600})
    live.workload("DaemonSet", "agent")
    agent, slow = (f"{live.name}/{pod['metadata']['name']}" for pod in live.running(2))
    gate.wait_for("up")

    drain = live.daemon.begin("drain", worker.name, ignore_daemonsets=True)
    drain.wait_for_progress(f"{slow} (terminating)")
    live.daemon.ok("cancel", drain.id)
    assert drain.result().changes == {"unschedulable": {"old": False, "new": True}, "evicted": [slow]}

    late = live.daemon.fails_late(
        "drain", worker.name, ignore_daemonsets=True, saying=f"{slow} (terminating)"
    )
    assert (late.result, late.code, late.changes) == (False, "timeout", {})

    drain = live.daemon.begin("drain", worker.name, ignore_daemonsets=True)
    drain.wait_for_progress(slow)
    gate.open("go")
    done = drain.result()
    assert (done.result, done.changes, list(done.data["staying"])) == (True, {}, [agent])
    assert live.get("Pod", slow.split("/")[1]) is None


def test_a_budget_holds_a_pod_which_then_comes_back_elsewhere(live, worker):
    live.workload("StatefulSet", "web")
    live.create(
        "PodDisruptionBudget", "quorum", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    )
    (before,) = live.running(1)
    wait_until(lambda: live.get("PodDisruptionBudget", "quorum")["status"]["currentHealthy"])
    elsewhere = live.bare_node()

    refusal = f"{live.name}/web-0 (eviction refused: The disruption budget quorum needs"
    held = live.daemon.fails_late("drain", worker.name, saying=refusal)
    assert (held.code, held.data["unschedulable"], "evicted" in held.changes) == ("timeout", True, False)
    assert not live.terminating()

    drain = live.daemon.begin("drain", worker.name)
    drain.wait_for_progress("budget quorum")
    live.patch("PodDisruptionBudget", "quorum", spec={"minAvailable": 0})
    done = drain.result()
    assert (done.result, done.changes) == (True, {"evicted": [f"{live.name}/web-0"]})
    wait_until(lambda: (live.get("Pod", "web-0") or {}).get("spec", {}).get("nodeName") == elsewhere)
    assert live.get("Pod", "web-0")["metadata"]["uid"] != before["metadata"]["uid"]
    assert not live.terminating()


def test_a_controller_that_bypasses_the_scheduler_fails_the_drain_early(live):
    node = live.bare_node()
    live.workload("ReplicaSet", "pinned", pod_spec(IDLE, nodeName=node))
    wait_until(lambda: live.list("Pod"))
    result = live.daemon.call("drain", node)
    assert result.code == "refused"
    assert "ReplicaSet pinned keeps putting on the node" in result.comment


def test_a_drain_converges(bare):
    node, other = bare.bare_node(), bare.bare_node()
    pods = [bare.place_pod(name, node) for name in "abc"]
    bare.place_pod("bystander", other)

    def observe():
        return cordoned(bare.server, node), bare.list("Pod")

    made = check_contract(bare.daemon, "drain", node, observe, grace_period=0)
    assert made.changes["evicted"] == pods
    assert [pod["metadata"]["name"] for pod in bare.list("Pod")] == ["bystander"]


def test_pods_are_sorted_as_kubectl_sorts_them(bare):
    node = bare.bare_node()
    bare.workload("DaemonSet", "agent")
    bare.place_pod("plain", node)
    bare.place_pod("agent", node, "DaemonSet")
    bare.place_pod("orphan", node, "DaemonSet")
    bare.place_pod("lone", node, None)
    bare.place_pod("cache", node, volumes=EMPTY_DIR)
    bare.place_pod("static", node, None, {"annotations": {"kubernetes.io/config.mirror": "1"}})
    bare.place_pod("finished", node, None, volumes=EMPTY_DIR)
    bare.patch("Pod", "finished/status", status={"phase": "Succeeded"})
    switches = {
        "force": {"lone", "orphan"},
        "ignore_daemonsets": {"agent"},
        "delete_emptydir_data": {"cache"},
    }
    every = dict.fromkeys(switches, True)

    for switch, pods in switches.items():
        refused = bare.daemon.call("drain", node, **{**every, switch: False})
        assert (refused.code, refused.changes) == ("refused", {})
        assert switch in refused.comment
        assert set(re.findall(rf"{bare.name}/(\w+)", refused.comment)) == pods
    assert not cordoned(bare.server, node) and not bare.terminating()

    flags = [f"--{switch.replace('_', '-')}" for switch in switches]
    theirs = re.findall(r"evicting pod (\S+)", bare.server.kubectl("drain", node, "--dry-run=client", *flags))
    assert len(theirs) == 5
    assert bare.daemon.ok("drain", node, test=True, **every).changes["evicted"] == sorted(theirs)


@pytest.mark.parametrize(("grace", "seconds"), [("2m", 120), (-1, 45), (None, 45)])
def test_selector_and_grace_period(bare, grace, seconds):
    node = bare.bare_node()
    chosen = bare.place_pod("chosen", node, terminationGracePeriodSeconds=45)
    bare.place_pod("spared", node)
    drain = bare.daemon.begin("drain", node, pod_selector="app in (chosen)", grace_period=grace)
    drain.wait_for_progress(f"{chosen} (terminating)")
    assert bare.get("Pod", "chosen")["metadata"]["deletionGracePeriodSeconds"] == seconds
    bare.remove_pod("chosen")
    assert drain.result().changes["evicted"] == [chosen]
    assert not bare.terminating()


def test_disable_eviction_bypasses_a_budget(bare):
    node = bare.bare_node()
    pod = bare.place_pod("web", node)
    bare.patch("Pod", "web/status", status={"phase": "Running"})
    bare.create("PodDisruptionBudget", "unseen", spec={"minAvailable": 1, "selector": {}})
    drain = bare.daemon.begin("drain", node, grace_period=0)
    drain.wait_for_progress("budget unseen")
    bare.daemon.ok("cancel", drain.id)
    assert drain.result().code == "canceled"
    assert bare.daemon.ok("drain", node, grace_period=0, disable_eviction=True).changes == {"evicted": [pod]}


def test_each_failed_drain_says_how_to_undo_its_cordon(bare):
    node, owner = bare.bare_node(), "disk swap"
    bare.place_pod("slow", node)
    drain = bare.daemon.begin("drain", node, owner=owner)
    drain.wait_for_progress("terminating")
    bare.daemon.ok("cancel", drain.id)
    failures = [drain.result(), bare.daemon.fails_late("drain", node, owner=owner, saying="terminating")]
    bare.place_pod("lone", node, None)
    failures.append(bare.daemon.call("drain", node, owner="another"))
    assert [failure.code for failure in failures] == ["canceled", "timeout", "refused"]
    for failure in failures:
        assert undo_command(failure) == ["uncordon", node, f"owner={owner}"]
        assert failure.data["unschedulable"] is True

    assert bare.daemon.cli(*undo_command(failures[-1])).returncode == 0
    assert not cordoned(bare.server, node)
    assert "cordoned" not in bare.daemon.call("drain", node).comment
    set_cordon(bare.server, node, True)
    assert undo_command(bare.daemon.call("drain", node)) == ["uncordon", node, "force=true"]


def test_a_dead_nodes_pod_can_be_given_up_on(bare):
    node = bare.bare_node()
    pod = bare.place_pod("stuck", node)
    result = bare.daemon.ok("drain", node, grace_period=1, skip_wait_for_delete_timeout=0.1)
    assert result.warnings == [f"Pod {pod} stays on the node: it is past its grace period and may still run"]


def test_a_shorter_grace_period_hurries_a_terminating_pod(bare):
    node = bare.bare_node()
    pod = bare.place_pod("slow", node, terminationGracePeriodSeconds=600)
    bare.server.api(bare.path("Pod", "slow"), "DELETE")
    assert "evicted" not in bare.daemon.ok("drain", node, test=True).changes
    assert bare.daemon.ok("drain", node, grace_period=0).changes["evicted"] == [pod]


def test_pods_that_arrive_during_a_drain(bare):
    node = bare.bare_node()
    first = bare.place_pod("first", node)
    drain = bare.daemon.begin("drain", node)
    drain.wait_for_progress(f"{first} (terminating)")
    tolerant = bare.place_pod("tolerant", node, tolerations=[{"operator": "Exists"}])
    late = bare.place_pod("late", node)
    drain.wait_for_progress(f"{late} (terminating)")
    bare.remove_pod("first")
    bare.remove_pod("late")
    result = drain.result()
    assert (result.result, result.changes["evicted"]) == (True, [first, late])
    assert tolerant in result.warnings[0]


@pytest.mark.parametrize("may_watch_nodes", [True, False])
def test_a_drain_evicts_nothing_once_the_cordon_is_lifted(bare, short_tmp, may_watch_nodes):
    node = bare.bare_node()
    first = bare.place_pod("first", node)
    node_verbs = ["get", "patch", *(READ if may_watch_nodes else [])]
    user = user_who_may(bare, short_tmp, {"nodes": node_verbs, "pods": READ, "pods/eviction": ["create"]})
    drain = bare.daemon.begin("drain", node, kubeconfig=user)
    drain.wait_for_progress("terminating")
    set_cordon(bare.server, node, False)
    if not may_watch_nodes:
        bare.place_pod("scheduled", node)
    result = drain.result(timeout=60)
    assert result.result is False and "someone uncordoned it" in result.comment
    assert "still cordoned" not in result.comment and result.data["unschedulable"] is False
    assert (result.changes["evicted"], bare.terminating()) == ([first], {"first"})


def test_a_drain_that_a_crash_interrupts_reports_all_it_changed(bare):
    node = bare.bare_node()
    pods = [bare.place_pod(name, node) for name in "ab"]
    drain = bare.daemon.begin("drain", node)
    wait_until(lambda: len(bare.terminating()) == 2)
    bare.daemon.kill()
    bare.remove_pod("a")
    bare.daemon.start()
    drain = bare.daemon.resend(drain)
    drain.wait_for_progress(f"{pods[1]} (terminating)")
    bare.remove_pod("b")
    result = drain.result()
    assert result.result is True
    assert result.changes == {"unschedulable": {"old": False, "new": True}, "evicted": pods}


@pytest.mark.parametrize("meanwhile", ["uncordoned", "expired"])
def test_a_drain_is_not_taken_up_again_when_it_is_no_longer_wanted(bare, meanwhile):
    node = bare.bare_node()
    bare.place_pod("first", node)
    drain = bare.daemon.begin("drain", node)
    drain.wait_for_progress("terminating")
    bare.daemon.kill()
    if meanwhile == "uncordoned":
        set_cordon(bare.server, node, False)
    else:
        (record,) = bare.daemon.state_dir.glob(f"**/{drain.id}*")
        record.write_text(re.sub(r'"deadline":"\d+', '"deadline":"2001', record.read_text()))
    drain.close()
    bare.place_pod("later", node)
    bare.daemon.start()
    result = bare.daemon.call("wait", drain.id)
    assert result.code == ("timeout" if meanwhile == "expired" else "interrupted")
    assert bare.terminating() == {"first"}
    if meanwhile == "expired":
        assert bare.daemon.cli(*undo_command(result)).returncode == 0
    assert not cordoned(bare.server, node)


def test_waits_outlast_restarts_of_the_api_server_and_the_daemon(bare):
    node = bare.bare_node()
    bare.place_pod("web", node)
    bare.workload("Deployment", "web", replicas=0)
    drain = bare.daemon.begin("drain", node)
    drain.wait_for_progress("terminating")
    bare.daemon.kill()
    bare.daemon.start()
    waits = [bare.daemon.resend(drain), bare.daemon.begin("wait_rollout", "deploy/web", namespace=bare.name)]
    for wait in waits:
        wait.wait_for_progress("/web (")

    bare.server.process.kill()
    try:
        for wait in waits:
            wait.wait_for_progress("waiting for the API server")
        down = bare.daemon.fails_late("node_status", node, saying="connection refused")
    finally:
        bare.server.restart()
    assert down.code == "timeout"
    bare.remove_pod("web")
    bare.patch("Deployment", "web/status", status={"observedGeneration": 1})
    assert [wait.result().result for wait in waits] == [True, True]


def test_a_user_who_may_not_evict_is_told_so(bare, short_tmp):
    node = bare.bare_node()
    pod = bare.place_pod("web", node)
    set_cordon(bare.server, node, True)
    reader = user_who_may(bare, short_tmp, {"nodes": READ, "pods": READ})
    result = bare.daemon.call("drain", node, kubeconfig=reader)
    assert (result.code, result.changes) == ("denied", {}), json.dumps(result)
    assert f"cannot evict {pod}" in result.comment
    assert undo_command(result) == ["uncordon", node, "force=true", f"kubeconfig={reader}"]
