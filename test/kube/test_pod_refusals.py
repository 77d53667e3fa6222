"""What admission, the scheduler and the kubelet refuse: for a while, or for good."""

import json

from rig import images
from rig.pods import UNPLACED, begin, end_pod, only_pod, run
from rig.process import unique, wait_until
from rig.salt import Minion
from rig.shelf import Shelf, ShelfHandler
from rig.workloads import IMAGE, pod_spec


def set_quota(space, hard, used):
    """Takes the part of the quota controller."""
    if not space.get("ResourceQuota", "quota"):
        space.create("ResourceQuota", "quota", spec={"hard": hard})
    space.patch("ResourceQuota", "quota/status", status={"hard": hard, "used": used})


def wait_for_refusal(space, words, **spec):
    probe = {"metadata": {"name": "probe"}, "spec": pod_spec(**spec)}
    wait_until(
        lambda: words in space.server.request(space.path("Pod") + "?dryRun=All", "POST", probe).body.decode()
    )


def test_a_full_quota_is_waited_out_even_through_a_kill(bare):
    set_quota(bare, {"pods": "1"}, {"pods": "1"})
    wait_for_refusal(bare, "exceeded quota")
    late = bare.daemon.fails_late("run_pod", "job", image=IMAGE, namespace=bare.name, saying="exceeded quota")
    assert (late.code, late.changes) == ("timeout", {}), late
    assert "context deadline" not in late.comment

    pending = begin(bare, "true", secret_environment={"PIN": "planted"})
    pending.wait_for_progress("exceeded quota")
    assert bare.list("Secret") == []
    bare.daemon.kill()
    pending = bare.daemon.start().resend(pending)
    pending.wait_for_progress("exceeded quota")
    set_quota(bare, {"pods": "1"}, {"pods": "0"})
    end_pod(bare)
    assert pending.result().result is True
    assert bare.list("Pod") == bare.list("Secret") == []


def test_a_missing_class_and_a_webhook_that_is_down_are_waited_out(bare):
    name = unique("late")
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    hook = {
        "name": "down.saltbridge.test",
        "clientConfig": {"url": f"https://127.0.0.1:{bare.server.netns.port()}/"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": bare.name}},
        "rules": [
            {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    bare.server.api(hooks, "POST", {"metadata": {"name": name}, "webhooks": [hook]})
    wait_for_refusal(bare, "failed calling webhook")

    pending = begin(bare, "true", pod_spec_override={"spec": {"priorityClassName": name}})
    pending.wait_for_progress("no PriorityClass")
    bare.server.api("/apis/scheduling.k8s.io/v1/priorityclasses", "POST", {"metadata": {"name": name}})
    pending.wait_for_progress("failed calling webhook")
    bare.server.api(f"{hooks}/{name}", "DELETE")
    end_pod(bare)
    assert pending.result().result is True


def test_what_admission_can_never_take_fails_at_once(bare):
    def refused(words, container):
        result = run(bare, "true", pod_spec_override={"spec": {"containers": [container]}}, timeout=60)
        assert (result.code, result.changes) == ("denied", {}) and words in result.comment, result

    set_quota(bare, {"limits.cpu": "1"}, {"limits.cpu": "0"})
    wait_for_refusal(bare, "must specify")
    refused("must specify limits.cpu", {})
    refused("exceeded quota", {"resources": {"limits": {"cpu": 2}}})
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    bare.server.api(f"/api/v1/namespaces/{bare.name}", "PATCH", {"metadata": {"labels": labels}})
    wait_for_refusal(bare, "violates PodSecurity")
    refused("violates PodSecurity", {"resources": {"limits": {"cpu": 1}}})


def test_the_servers_refusal_shows_no_value_of_the_override(bare):
    env = [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "A"}}}, {"name": "B=planted", "value": "a"}]
    for test in True, False:
        override = {"spec": {"hostname": "planted!", "containers": [{"env": env}]}}
        result = run(bare, "true", test=test, pod_spec_override=override)
        assert result.code == "bad_argument" and "spec.hostname: Invalid value: a lowercase" in result.comment
        assert "planted" not in result.comment


class Busy(ShelfHandler):
    """Answers a tag that is a status code with that code, until the tag has recovered."""

    def do_HEAD(self):
        tag = self.path.rpartition("/")[2]
        if not tag.isdigit() or tag in self.server.recovered:
            return super().do_HEAD()
        self.send_response(int(tag))
        self.send_header("Content-Length", 0)
        self.end_headers()
        return None


def test_what_the_kubelet_tries_again_is_waited_for(live, worker, node_registry):
    private = node_registry.push("late-login:1", images.busybox())
    login = begin(
        live,
        "echo pulled",
        image=private,
        pull="always",
        pod_spec_override="spec: {imagePullSecrets: {name: late}}",
    )
    with worker.netns.entered():
        shelf = Shelf()
    shelf.RequestHandlerClass, shelf.recovered = Busy, set()
    with shelf:
        pulls = {
            code: begin(live, "echo pulled", image=shelf.push(code, images.busybox([images.file(code)])))
            for code in ("429", "503")
        }
        missing = begin(live, "true", image=f"127.0.0.1:{shelf.server_port}/tools:absent")
        as_root = begin(live, "true", pod_spec_override="spec: {securityContext: {runAsNonRoot: true}}")
        late = {"spec": {"containers": [{"envFrom": [{"configMapRef": {"name": "late"}}]}]}}
        configured = begin(live, "echo $WORD", pod_spec_override=late)

        login.wait_for_progress("could not read a pull secret")
        auths = {
            node_registry.address: {"username": node_registry.username, "password": node_registry.password}
        }
        live.create(
            "Secret", "late", type="kubernetes.io/dockercfg", stringData={".dockercfg": json.dumps(auths)}
        )
        configured.wait_for_progress('configmap "late" not found')
        live.create("ConfigMap", "late", data={"WORD": "configured"})
        for code, words in ("429", "429 Too Many Requests"), ("503", "503 Service Unavailable"):
            pulls[code].wait_for_progress(words)
            shelf.recovered.add(code)
        missing, as_root = missing.result(), as_root.result()
        assert missing.code == "unavailable" and "tools:absent: not found" in missing.comment, missing
        assert as_root.code == "failed" and "image will run as root" in as_root.comment, as_root
        assert [each.result().data["log"] for each in (login, *pulls.values())] == ["pulled\n"] * 3
        assert configured.result().data["log"] == "configured\n"


def test_a_pod_that_the_kubelet_rejects_is_replaced_if_that_can_help(live, worker, gate):
    def pinned(cpu, **spec):
        return {
            "spec": {
                "nodeName": worker.name,
                "containers": [{"resources": {"requests": {"cpu": cpu}}}],
                **spec,
            }
        }

    all_cpus = live.server.api(f"/api/v1/nodes/{worker.name}")["status"]["allocatable"]["cpu"]
    args = {"host_paths": gate.host_path, "pod_spec_override": pinned(all_cpus)}
    first = begin(live, gate.awaiting("go"), "first", **args)
    first.wait_for_progress("is running")
    second = begin(live, "echo $WORD >>/gate/runs", "second", secret_environment={"WORD": "run"}, **args)
    second.wait_for_progress("rejected it: OutOfcpu")
    gate.open("go")
    assert (first.result().result, second.result().result) == (True, True)
    assert (gate.path / "runs").read_text() == "run\n"

    unsafe = {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}
    for words, override in ("OutOfcpu", pinned(9999)), ("SysctlForbidden", pinned(0, securityContext=unsafe)):
        result = run(live, "true", pod_spec_override=override, timeout=60)
        assert result.code == "interrupted" and words in result.comment, result
    assert live.list("Pod") == live.list("Secret") == []


def test_a_rejected_pod_that_may_have_run_is_not_replaced(bare):
    pending = begin(bare, "true")
    pending.wait_for_progress(UNPLACED)
    name = only_pod(bare)["metadata"]["name"]
    running = {"name": "main", "image": IMAGE, "state": {"running": {}}}
    bare.patch("Pod", f"{name}/status", status={"phase": "Running", "containerStatuses": [running]})
    pending.wait_for_progress("is running")
    # A kubelet that has restarted admits its pods anew.
    rejected = {"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no room"}
    bare.patch("Pod", f"{name}/status", status={**rejected, "containerStatuses": None})
    assert (pending.result().code, bare.list("Pod")) == ("interrupted", [])


def test_a_sidecar_is_stopped_and_a_part_of_the_job_is_waited_for(live, gate):
    def beside(script, **args):
        other = {**gate.pod_spec(script)["containers"][0], "name": "other"}
        spec = {"containers": [{}, other], "volumes": gate.pod_spec()["volumes"]}
        return begin(live, "echo done", pod_spec_override={"spec": spec}, **args)

    worker = beside(f"{gate.awaiting('go')}; exit 5", wait_for="other")
    worker.wait_for_progress("the container other is running")
    sidecar = beside("trap 'exit 9' TERM; sleep 999 & wait").result()
    assert (sidecar.result, sidecar.data["log"]) == (True, "done\n"), sidecar
    assert "stopped: other" in sidecar.warnings[0]
    gate.open("go")
    assert "the container other failed with exit code 5" in worker.result().comment
    assert live.list("Pod") == []


KEY_STATE = """
show the key:
  saltbridge.pod_completed:
    - image: {{ pillar.image }}
    - namespace: {{ pillar.namespace }}
    - command: [sh, -c, 'stat -L -c %a /key/a; grep NoNewPrivs /proc/self/status']
    - pod_spec_override:
        spec:
          containers:
          - resources: {limits: {memory: 64Mi}}
            volumeMounts: [{name: key, mountPath: /key}]
          volumes:
          - name: key
            secret: {secretName: key, defaultMode: 0400}
"""


def test_an_override_in_an_sls_keeps_its_mode_and_the_safe_defaults(live, short_tmp):
    live.create("Secret", "key", stringData={"a": "text"})
    minion = Minion(short_tmp / "minion", live.daemon.socket)
    state = minion.apply(KEY_STATE, pillar={"image": IMAGE, "namespace": live.name})["show the key"]
    assert state["changes"]["log"].split() == ["400", "NoNewPrivs:", "1"], json.dumps(state)
