"""Several minions that apply one pod with `once`. The test takes the kubelet's part."""

import contextlib
import json

import pytest

from rig.daemon import Daemon
from rig.kubernetes import Kubernetes
from rig.pods import UNPLACED, begin, complete, end_pod, only_pod, run
from rig.process import unique, wait_until
from rig.workloads import Space

WAITING = "runs as job-"
FIRED = {"envelope": {"triggered": True}}


@pytest.fixture
def hosts(bare, short_tmp):
    config, prefix = {"kubeconfig": bare.server.kubeconfig}, bare.server.netns.prefix
    with Daemon(short_tmp / "b", config, prefix) as b, Daemon(short_tmp / "c", config, prefix) as c:
        yield bare.daemon, b, c


def together(space, hosts, **args):
    """Has the first host run the pod, while the others wait."""
    pending = [begin(space, "true", daemon=hosts[0], once=True, **args)]
    pending[0].wait_for_progress(UNPLACED)
    for host in hosts[1:]:
        pending.append(begin(space, "true", daemon=host, once=True, **args))
        pending[-1].wait_for_progress(WAITING)
    return pending


def skips(space, script="true", **args):
    result = run(space, script, test=True, **args)
    assert result.result is not False and not result.warnings, result
    return result.changes == {}


def test_hosts_that_race_run_one_pod(bare, hosts):
    args = {"once": True, "environment": {"A": "planted-1"}, "secret_environment": {"B": "planted-2"}}
    pending = [begin(bare, "true", daemon=host, **args) for host in hosts]
    for each in pending:
        each.wait_for_progress("waiting for pod")
    assert "planted" not in json.dumps(bare.list("ConfigMap"))
    end_pod(bare)
    results = [each.result() for each in pending]
    (ran,) = (result for result in results if result.changes)
    assert [result.result for result in results] == [True] * 3
    assert [result.data["job"] for result in results if result is not ran] == [ran.id] * 2
    assert bare.list("Pod") == bare.list("Secret") == []
    assert skips(bare, **args) and not skips(bare, **{**args, "secret_environment": {"B": "other"}})


def test_a_failure_is_shared_and_then_tried_again(bare, hosts):
    pending = together(bare, hosts)
    end_pod(bare, 3)
    results = [each.result() for each in pending]
    assert [(result.code, result.data["exit_code"]) for result in results] == [("exit_status", 3)] * 3
    assert results[0].id in results[1].comment and results[1].changes == {}
    assert complete(bare, once=True, daemon=hosts[2]).result is True
    assert skips(bare, once=True)


def test_a_watch_that_fires_on_every_host_runs_it_once_more(bare, hosts):
    complete(bare, once=True)
    pending = together(bare, hosts[:2], **FIRED)
    end_pod(bare)
    assert [bool(each.result().changes) for each in pending] == [True, False]
    late = run(bare, "true", once=True, daemon=hosts[2], **FIRED)
    assert (late.result, late.changes) == (True, {})
    assert all(skips(bare, once=True, daemon=host) for host in hosts)
    assert complete(bare, once=True, daemon=hosts[2], **FIRED).changes


def test_another_host_finishes_the_run_of_one_that_died(bare, hosts):
    dead, *others = together(bare, hosts, secret_environment={"PIN": "planted"})
    uid = only_pod(bare)["metadata"]["uid"]
    hosts[0].kill()
    name = end_pod(bare)
    assert only_pod(bare)["metadata"]["uid"] == uid
    results = [each.result() for each in others]
    assert [result.result for result in results] == [True, True]
    assert [result.data["pod"] for result in results if result.changes] == [name]
    assert bare.list("Pod") == bare.list("Secret") == []

    returned = hosts[0].start().resend(dead).result()
    assert (returned.result, returned.data["exit_code"], returned.data["log_complete"]) == (True, 0, False)


@pytest.mark.parametrize("scope", ["cluster", "node"])
def test_the_last_success_or_its_key_decides(bare, hosts, scope):
    args = {"name": unique("migrate"), "once_scope": scope}
    for version in "v1", "v2", "v1":
        assert complete(bare, version, once=True, **args).result is True
        assert skips(bare, version, once=True, **args)
    assert skips(bare, "v1", once=True, daemon=hosts[1], **args) is (scope == "cluster")

    keyed = complete(bare, once_key=7, secret_environment={"PIN": "old"}, **args)
    assert skips(bare, "other", once_key=7, secret_environment={"PIN": "new"}, **args)
    assert not skips(bare, once_key=8, **args)

    manager = hosts[2] if scope == "cluster" else hosts[0]
    (record,) = manager.ok("list_once", args["name"]).data["records"]
    assert (record["function"], record["key"], record["job"]) == ("run_pod", "7", keyed.id)
    assert manager.ok("forget_once", args["name"], test=True).changes and skips(bare, once_key=7, **args)
    assert manager.ok("forget_once", args["name"]).changes
    assert not skips(bare, once_key=7, **args)
    assert manager.call("forget_once", args["name"]).code == "not_found"


def test_a_running_pod_is_not_forgotten(bare, hosts):
    (pending,) = together(bare, hosts[:1])
    refused = hosts[1].call("forget_once", "job", namespace=bare.name)
    assert refused.code == "conflict" and pending.id in refused.comment
    end_pod(bare)
    assert pending.result().result is True


def test_a_user_of_one_namespace_keeps_the_key_there_and_its_loss_runs_nothing(bare, short_tmp):
    pair = bare.server.authority.issue(unique("user"), group=bare.name)
    user = {"client-certificate": str(pair.cert), "client-key": str(pair.key)}
    args = {"once": True, "kubeconfig": bare.server.write_kubeconfig(short_tmp / "limited", user)}
    denied = run(bare, "true", **args)
    assert denied.code == "denied" and "once_scope" in denied.comment
    with Daemon(short_tmp / "worker", {"kubeconfig": args["kubeconfig"]}, bare.daemon.prefix) as worker:
        for result in worker.ok("list_once"), worker.call("forget_once", "job"):
            assert len(result.warnings) == 1 and "is forbidden" in result.warnings[0], result

    verbs = ["get", "list", "watch", "create", "update", "delete"]
    rule = {"apiGroups": [""], "resources": ["pods", "pods/log", "configmaps", "secrets"], "verbs": verbs}
    rbac, named = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{bare.name}", {"metadata": {"name": "jobs"}}
    bare.server.api(f"{rbac}/roles", "POST", {**named, "rules": [rule]})
    binding = {
        "roleRef": {"kind": "Role", "name": "jobs"},
        "subjects": [{"kind": "Group", "name": bare.name}],
    }
    bare.server.api(f"{rbac}/rolebindings", "POST", {**named, **binding})
    wait_until(lambda: not run(bare, "true", test=True, **args).warnings, "the role to apply")
    assert complete(bare, **args).result is True
    assert skips(bare, **args) and skips(bare, once=True)

    bare.server.api(bare.path("Secret", "saltbridge-once-key"), "DELETE")
    lost = run(bare, "true", **args)
    assert (lost.result, lost.changes) == (False, {}) and "forget_once" in lost.comment
    bare.daemon.ok("forget_once", "job", namespace=bare.name, kubeconfig=args["kubeconfig"])
    assert complete(bare, **args).result is True


def test_a_rebuilt_cluster_runs_it_again(netns, short_tmp):
    first, rebuilt = Kubernetes(netns), Kubernetes(netns)
    rebuilt.port, rebuilt.url = first.port, first.url
    with Daemon(short_tmp / "host", prefix=netns.prefix) as daemon:
        for server in first, rebuilt:
            with contextlib.ExitStack() as stack:
                space = Space(stack.enter_context(server))
                space.name, space.daemon = "apps", daemon
                stack.enter_context(space)
                for scope in "cluster", "node":
                    args = {"name": scope, "once": True, "once_scope": scope, "kubeconfig": server.kubeconfig}
                    assert complete(space, **args).result is True
                    assert skips(space, **args)
