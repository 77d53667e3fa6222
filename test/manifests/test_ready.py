"""True means ready. Real controllers and a kubelet judge the workloads; the test plays the operator."""

import os
import signal

from rig.manifests import Widgets, config_map, deployment, thing
from rig.process import wait_until
from rig.workloads import Gate, pod_spec


def job(name, script, **spec):
    template = {"spec": pod_spec(script, restartPolicy="Never")}
    return thing("batch/v1", "Job", name, spec={"template": template, "backoffLimit": 0, **spec})


def test_a_workload_is_awaited_and_what_it_replaces_stays_until_then(site, worker):
    gate = Gate(worker)
    probe = {"exec": {"command": ["test", "-e", "/gate/go"]}, "periodSeconds": 1}
    web = deployment("web", pod=gate.pod_spec(readinessProbe=probe))
    site.apply(config_map("old"))

    unready = f"not ready: {site.key('web', 'deployment.apps')} ("
    site.times_out(unready, lambda timeout: site.call(web, prune=True, timeout=timeout))
    assert "Would wait" in site.call(web, test=True).comment
    assert site.config_maps() == {"old"}

    pending = site.begin(web, prune=True)
    pending.wait_for_progress("0 of 1 pods are available")
    gate.open("go")
    assert pending.result().result is True
    assert site.space.get("Deployment", "web")["status"]["availableReplicas"] == 1
    assert site.config_maps() == set()

    site.daemon.ok("delete_manifests", site.name)
    assert site.space.list("Pod") == []


def test_a_job_must_complete_even_if_it_is_gone_at_once(site, worker):
    assert site.call(job("good", "true")).result is True
    failed = site.call(job("bad", "false"))
    assert (failed.code, list(failed.changes)) == ("unhealthy", [site.key("bad", "job.batch")])
    assert "BackoffLimitExceeded" in failed.comment

    # The test does what the controller for ttlSecondsAfterFinished does, while the daemon cannot look.
    gate, path = Gate(worker), f"/apis/batch/v1/namespaces/{site.namespace}/jobs/brief"
    brief = job("brief", "")
    brief["spec"]["template"]["spec"] = {**gate.pod_spec(gate.awaiting("go")), "restartPolicy": "Never"}
    pending = site.begin(brief)
    pending.wait_for_progress("has not completed")
    os.kill(site.daemon.pid, signal.SIGSTOP)
    try:
        gate.open("go")
        wait_until(lambda: site.server.api(path)["status"].get("completionTime"), "the job to complete")
        site.server.api(path + "?propagationPolicy=Background", "DELETE")
    finally:
        os.kill(site.daemon.pid, signal.SIGCONT)
    assert pending.result().result is True


def test_a_job_that_has_deleted_itself_runs_again_only_if_it_changes_or_has_failed(site, worker):
    path = f"/apis/batch/v1/namespaces/{site.namespace}/jobs/migrate"

    def expire():
        """As the controller for ttlSecondsAfterFinished does."""
        site.server.api(f"{path}?propagationPolicy=Background", "DELETE")

    good, bad = (job("migrate", script, ttlSecondsAfterFinished=3600) for script in ("true", "false"))
    created = {site.key("migrate", "job.batch"): {"action": "created"}}
    assert site.apply(good).changes == created
    expire()
    assert (site.apply(good).changes, site.server.api(path)) == ({}, None)

    assert site.call(bad).code == "unhealthy"
    expire()
    assert site.call(bad, test=True).changes == created
    assert site.apply(bad, wait=False).changes == created
    expire()
    assert site.apply(bad, wait=False).changes == {}
    assert site.call(bad, test=True).changes == created
    site.daemon.ok("delete_manifests", site.name)
    assert site.call(bad, wait=False, test=True).changes == created


def test_a_job_that_completes_beside_a_failed_one_is_not_run_again(site, worker):
    gate, path = Gate(worker), f"/apis/batch/v1/namespaces/{site.namespace}/jobs/migrate"
    slow, bad = job("migrate", "", ttlSecondsAfterFinished=3600), job("bad", "false")
    slow["spec"]["template"]["spec"] = {**gate.pod_spec(gate.awaiting("go")), "restartPolicy": "Never"}
    assert site.call(slow, bad).code == "unhealthy"
    gate.open("go")
    wait_until(lambda: site.server.api(path)["status"].get("completionTime"), "the job to complete")
    assert site.call(slow, bad).code == "unhealthy"
    site.server.api(f"{path}?propagationPolicy=Background", "DELETE")
    assert site.apply(slow).changes == {}


def test_what_another_set_takes_over_during_the_wait_is_not_pruned(site, worker):
    gate, slow = Gate(worker), job("slow", "")
    slow["spec"]["template"]["spec"] = {**gate.pod_spec(gate.awaiting("go")), "restartPolicy": "Never"}
    site.apply(config_map("moved"))
    pending = site.begin(slow, prune=True)
    pending.wait_for_progress("has not completed")
    site.apply(config_map("moved"), name=f"{site.name}-other")
    gate.open("go")
    assert pending.result().changes[site.key("moved")] == {"action": "released"}
    assert site.config_maps() == {"moved"}


def test_a_custom_object_is_ready_when_its_controller_says_so(site):
    widgets = Widgets()
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    definition = widgets.definition(status={"conditions": {"type": "array", "items": anything}})

    def report(status, generation):
        condition = {"type": "Ready", "status": status, "reason": "Warming", "observedGeneration": generation}
        path = widgets.path(site.namespace, "w") + "/status"
        site.server.api(path, "PATCH", {"status": {"conditions": [condition]}})

    pending = site.begin(definition, widgets.widget("w"))
    pending.wait_for_progress("no controller has reported")
    report("False", 1)
    pending.wait_for_progress("Ready is False: Warming")
    report("True", 1)
    assert pending.result().result is True

    pending = site.begin(definition, widgets.widget("w", size=2))
    pending.wait_for_progress("has not yet seen generation 2")
    report("True", 2)
    assert pending.result().result is True

    skipped = site.apply(definition, widgets.widget("w", size=3), skip_wait="widget")
    assert "1 of its 2 objects were not waited for" in skipped.comment


def test_a_claim_that_waits_for_its_first_pod_is_ready(site):
    mode = {"provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer"}
    room = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    lazy = thing("v1", "PersistentVolumeClaim", "lazy", spec={**room, "storageClassName": site.name})
    site.apply(thing("storage.k8s.io/v1", "StorageClass", site.name, **mode), lazy)
    unbound = thing("v1", "PersistentVolumeClaim", "unbound", spec=room)
    site.times_out("it is Pending, not Bound", lambda timeout: site.call(unbound, timeout=timeout))
