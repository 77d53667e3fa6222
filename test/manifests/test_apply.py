"""Applying, drift, definitions, and taking over from kubectl."""

import json

import pytest

from rig.contract import check_contract
from rig.daemon import Daemon
from rig.manifests import Widgets, config_map, deployment, namespace, stream, thing
from rig.process import unique, wait_until
from rig.workloads import pod_spec


def web(replicas=0, **container):
    return deployment("web", pod=pod_spec(container=container), replicas=replicas)


def test_the_contract(site):
    args = {"source": stream(config_map("a")), "namespace": site.namespace}
    made = check_contract(site.daemon, "apply_manifests", site.name, site.snapshot, **args)
    assert made.changes == {site.key("a"): {"action": "created"}}
    gone = check_contract(site.daemon, "delete_manifests", site.name, site.snapshot)
    assert gone.changes == {site.key("a"): {"action": "deleted"}}
    assert site.inventory() is None


def test_namespaces_and_definitions_come_first(site):
    widgets, new = Widgets(), unique("new")
    made = site.apply(widgets.widget("w", new), config_map("a", new), widgets.definition(), namespace(new))
    assert [change["action"] for change in made.changes.values()] == ["created"] * 4
    assert site.server.api(widgets.path(new, "w"))["spec"] == {"size": 1}


def test_a_dry_run_shows_the_fields_that_a_new_schema_brings(site):
    widgets = Widgets()
    site.apply(widgets.definition(), widgets.widget("w"))
    colour, key = {"type": "string"}, site.key("w", f"widget.{widgets.group}")

    made = site.apply(widgets.definition(colour=colour), widgets.widget("w", colour="red"))
    assert made.changes[key]["fields"] == {
        "spec.colour": {"old": None, "new": "red"},
        "spec.size": {"old": 1, "new": None},
    }
    assert site.server.api(widgets.path(site.namespace, "w"))["spec"] == {"colour": "red"}

    both = widgets.definition(versions=("v1", "v2"), colour=colour)
    made = site.apply(both, widgets.widget("w", version="v2", colour="blue"), prune=True)
    assert made.changes[key]["fields"] == {"spec.colour": {"old": "red", "new": "blue"}}


def test_drift_is_repaired_and_the_fields_of_others_stay(site):
    objects = web(env=[{"name": "A", "value": "1"}]), config_map("a"), config_map("b")
    site.apply(*objects)
    site.server.kubectl("set", "env", "deployment/web", "A=2", "B=3", f"--namespace={site.namespace}")
    site.space.patch("ConfigMap", "a", data={"key": None, "theirs": "x"})
    site.server.api(site.space.path("ConfigMap", "b"), "DELETE")

    assert site.apply(*objects).changes == {
        site.key("web", "deployment.apps"): {
            "action": "updated",
            "fields": {"spec.template.spec.containers[main].env[A].value": {"old": "2", "new": "1"}},
        },
        site.key("a"): {"action": "updated", "fields": {"data.key": {"old": None, "new": "value"}}},
        site.key("b"): {"action": "created"},
    }
    assert site.space.get("ConfigMap", "a")["data"] == {"key": "value", "theirs": "x"}


def test_what_leaves_a_manifest_leaves_the_object(site):
    def both(keys):
        selector = dict.fromkeys(keys, "x")
        workload = deployment("web", pod=pod_spec(nodeSelector=selector), replicas=0)
        return workload, thing("v1", "Secret", "s", stringData=selector)

    site.apply(*both("ab"))
    site.apply(*both("a"))
    assert site.space.get("Deployment", "web")["spec"]["template"]["spec"]["nodeSelector"] == {"a": "x"}
    assert list(site.space.get("Secret", "s")["data"]) == ["a"]


def test_values_that_the_server_respells_are_no_drift(site):
    workload = web(resources={"limits": {"cpu": 0.5, "memory": "1024Mi"}}, args=[], stdin=False)
    workload["spec"]["template"]["metadata"]["creationTimestamp"] = None
    service = thing("v1", "Service", "web", spec={"ports": [{"port": 80}]}, status={"loadBalancer": {}})
    assert len(site.apply(workload, service).changes) == 2


def test_a_converged_call_only_reads_and_not_each_object(site, audit):
    ports = [{"containerPort": 80}]
    objects = [config_map(f"c{n}") for n in range(30)]
    objects += [deployment(f"d{n}", pod=pod_spec(container={"ports": ports}), replicas=0) for n in range(5)]
    assert site.call(*objects).result is True
    before = len(audit.requests())
    assert site.call(*objects).changes == {}
    requests = audit.requests()[before:]
    assert sorted(verb for verb, _ in requests) == ["get"] * 3 + ["list"] * 2, requests


@pytest.mark.parametrize("how", [["apply"], ["apply", "--server-side"], ["create", "--save-config"]])
def test_it_takes_over_from_kubectl(site, how):
    service = thing("v1", "Service", "web", spec={"ports": [{"port": 80}]})
    old = web(readinessProbe={"tcpSocket": {"port": 80}}, env=[{"name": "OLD", "value": "1"}])
    text = stream(old, service, config_map("a", keep="1", drop="2"))
    site.server.kubectl(*how, "--validate=false", "-f-", f"--namespace={site.namespace}", input=text)
    site.space.patch("ConfigMap", "a", data={"theirs": "3"})
    address = site.space.get("Service", "web")["spec"]["clusterIP"]

    # With kubectl's field left in, the probe would have two handlers.
    new = web(readinessProbe={"exec": {"command": ["true"]}})
    changes = site.apply(new, service, config_map("a", keep="1")).changes

    assert changes[site.key("a")]["fields"] == {"data.drop": {"old": "2", "new": None}}
    assert changes[site.key("web", "service")] == {"action": "adopted"}
    main = "spec.template.spec.containers[main]"
    assert set(changes[site.key("web", "deployment.apps")]["fields"]) == {
        f"{main}.env[OLD].name",
        f"{main}.env[OLD].value",
        f"{main}.readinessProbe.exec.command",
        f"{main}.readinessProbe.tcpSocket.port",
    }
    live = site.space.get("ConfigMap", "a")
    assert live["data"] == {"keep": "1", "theirs": "3"}
    assert "kubectl" not in json.dumps(live["metadata"])
    assert site.space.get("Service", "web")["spec"]["clusterIP"] == address
    assert "env" not in site.space.get("Deployment", "web")["spec"]["template"]["spec"]["containers"][0]


def test_a_pod_may_need_a_class_from_the_same_set(site):
    name = unique("class")
    pod = thing("v1", "Pod", "p", spec=pod_spec(priorityClassName=name, nodeSelector={"no": "node"}))
    site.apply(pod, thing("scheduling.k8s.io/v1", "PriorityClass", name, value=7), wait=False)
    assert site.space.get("Pod", "p")["spec"]["priority"] == 7


def test_a_dead_webhook_does_not_stop_a_dry_run_and_is_named_at_the_deadline(site):
    hook = {
        "name": "dead.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1/"},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    site.apply(thing(*kind, site.name, webhooks=[hook]), name=f"{site.name}-hook")
    foreseen = wait_until(
        lambda: (result := site.call(config_map("a"), test=True)).warnings and result, "the webhook to act"
    )
    assert foreseen.changes == {site.key("a"): {"action": "created"}}
    site.times_out("dead.example.com", lambda timeout: site.call(config_map("a"), timeout=timeout))


def test_a_killed_call_is_finished_and_reported_by_its_repeat(site):
    site.apply(config_map("old"))
    balancer = thing("v1", "Service", "lb", spec={"type": "LoadBalancer", "ports": [{"port": 80}]})
    envelope = {"state": "addons", "run": "run-1"}
    pending = site.begin(config_map("new"), balancer, prune=True, envelope=envelope)
    pending.wait_for_progress("waiting for")
    site.daemon.kill()
    assert site.config_maps() == {"old", "new"}
    assert '"name":"new"' in site.inventory()["data"]["inventory.json"]

    status = {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}
    site.server.api(site.space.path("Service", "lb") + "/status", "PATCH", status)
    result = site.daemon.start().resend(pending).result()
    assert result.result is True, result.comment
    assert {name: change["action"] for name, change in result.changes.items()} == {
        site.key("new"): "created",
        site.key("lb", "service"): "created",
        site.key("old"): "deleted",
    }
    assert site.config_maps() == {"new"}


def test_several_hosts_may_apply_one_set_at_once(site, short_tmp):
    objects = [config_map(f"c{n}") for n in range(20)]
    args = {"source": stream(*objects), "namespace": site.namespace, "prune": True}
    with Daemon(short_tmp / "other", {"kubeconfig": site.server.kubeconfig}, site.daemon.prefix) as other:
        calls = [daemon.begin("apply_manifests", site.name, **args) for daemon in (site.daemon, other)]
        assert [call.result().result for call in calls] == [True, True]
    assert len(json.loads(site.inventory()["data"]["inventory.json"])["objects"]) == 20
