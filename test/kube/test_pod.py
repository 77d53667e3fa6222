import base64
import json
from pathlib import Path

import pytest

from rig import images
from rig.pods import begin, complete, end_pod, run
from rig.process import wait_until
from rig.workloads import IMAGE


def test_exit_codes_and_logs(live, worker, gate):
    text = "$(HOME) $$ 'a' \"b\" %s\n"
    pending = [
        begin(live, 'printf "%s|%s" "$0" "$TEXT"', args=[text], environment={"TEXT": text}),
        begin(live, f"seq 30000; {gate.awaiting('go')}; exit 7", "long", host_paths=gate.host_path),
        begin(live, "echo to stderr >&2; exit 7", success_retcodes=[0, 7]),
        begin(live, "", command=["absent"]),
    ]
    # containerd 1.6 drops the end of a burst of output when the process exits right after it.
    pending[1].wait_for_progress("is running")
    (name,) = (
        pod["metadata"]["name"] for pod in live.list("Pod") if pod["metadata"]["name"].startswith("long")
    )
    wait_until(lambda: live.server.request(live.path("Pod", f"{name}/log")).body.endswith(b"30000\n"))
    gate.open("go")
    good, bad, accepted, unstartable = (each.result() for each in pending)

    assert (good.result, good.data["log"], good.data["node"]) == (True, f"{text}|{text}", worker.name)
    assert (good.changes["pod"], good.changes["exit_code"]) == (f"{live.name}/{good.data['pod']}", 0)
    assert (bad.code, bad.data["exit_code"], bad.data["log_truncated"]) == ("exit_status", 7, True)
    assert "exited with code 7" in bad.comment and bad.comment.endswith("29999\n30000")
    assert Path(bad.data["log_file"]).read_text().split() == [str(n) for n in range(1, 30001)]
    assert (accepted.result, accepted.data["log"]) == (True, "to stderr\n")
    assert unstartable.result is False and '"absent": executable file not found' in unstartable.comment
    assert live.list("Pod") == []


def test_tools_and_host_paths(live, worker, gate):
    greeter = [images.file("opt/hello", "#!/bin/sh\necho hello"), images.symlink("hi", "/opt/hello")]
    kit = worker.load("registry.test/kit:1", images.busybox(greeter))
    scratch = worker.load("registry.test/scratch:1", images.Image(greeter))
    hello = {"name": "hello", "image": kit, "source": "/hi"}
    second = {"name": "second", "image": IMAGE, "command": ["sh", "-c", "sleep 1; /kit/hello >/gate/second"]}
    second["volumeMounts"] = [{"name": "host-path-0", "mountPath": "/gate"}]
    volumes = [{"name": "host-path-0", "hostPath": {"path": gate.inside}}]
    pending = [
        begin(
            live,
            "/kit/hello; cat /kit/made; touch /gate/written; touch /ro/refused || echo read-only",
            tools=[hello, {"name": "maker", "command": "sh -c 'echo made >/kit/made'"}, hello],
            tools_mount="/kit/",
            host_paths=[gate.host_path, f"{gate.inside}:/ro:ro"],
            pod_spec_override={"spec": {"containers": [{}, second], "volumes": volumes}},
        ),
        begin(live, "touch /gate/ran", host_paths=gate.host_path, tools={**hello, "image": scratch}),
        begin(live, "touch /gate/ran", host_paths=gate.host_path, tools={**hello, "source": "/absent"}),
    ]
    good, no_cp, no_file = (each.result() for each in pending)

    assert good.result is True, good
    assert {"hello", "made", "read-only"} <= set(good.data["log"].splitlines())
    assert sorted(path.name for path in gate.path.iterdir()) == ["second", "written"]
    assert f"its image {scratch} has no cp" in no_cp.comment
    assert "init container tool-hello failed with exit code 1" in no_file.comment
    assert "/absent': No such file" in no_file.comment
    assert (no_cp.result, no_file.result, live.list("Pod")) == (False, False, [])


def test_auth_becomes_a_pull_secret_that_goes_with_the_pod(live, gate, node_registry):
    image = node_registry.push("private:1", images.busybox())
    password = node_registry.password
    auth = {"username": node_registry.username, "password": password}
    denied = begin(live, "true", image=image, pull="Always", auth={**auth, "password": "mistaken"})
    absent = begin(live, "true", image="registry.test/absent:1", pull="never")
    own = {"spec": {"imagePullSecrets": [{"name": "own"}]}}
    allowed = begin(
        live, gate.awaiting("go"), image=image, auth=auth, host_paths=gate.host_path, pod_spec_override=own
    )
    for failure, cause in (denied.result(), "401 Unauthorized"), (absent.result(), "ErrImageNeverPull"):
        assert "cannot pull the image" in failure.comment and cause in failure.comment, failure

    allowed.wait_for_progress("is running")
    (pod,), (secret,) = live.list("Pod"), live.list("Secret")
    assert pod["spec"]["imagePullSecrets"] == [{"name": "own"}, {"name": secret["metadata"]["name"]}]
    assert secret["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
    encoded = base64.b64encode(f"{auth['username']}:{password}".encode()).decode()
    for path in live.daemon.folder.rglob("*"):
        assert not (
            path.is_file() and any(text.encode() in path.read_bytes() for text in (password, encoded))
        )
    gate.open("go")
    assert allowed.result().result is True
    assert live.list("Pod") == live.list("Secret") == []


def test_once(live, gate, node_registry):
    image = node_registry.push("once:1", images.busybox())
    auth = {"username": node_registry.username, "password": node_registry.password}
    script = "echo run >>/gate/runs; test ! -e /gate/broken"
    args = {"image": image, "auth": auth, "pull": "always", "once": True, "host_paths": gate.host_path}

    unheard = begin(live, script, **args).result(ack=False)
    assert unheard.result is True, unheard
    live.daemon.restart()
    assert run(live, script, **args).changes == unheard.changes != {}
    skipped = run(live, script, **args)
    assert (skipped.result, skipped.changes) == (True, {})
    assert run(live, script + ";", test=True, **args).changes
    node_registry.push("once:1", images.busybox([images.file("new")]))
    assert run(live, script, test=True, **args).changes
    node_registry.push("once:1", images.busybox())
    assert run(live, script, test=True, **args).changes == {}

    gate.open("broken")
    assert run(live, script, envelope={"triggered": True}, **args).code == "exit_status"
    assert run(live, script, test=True, **args).changes
    assert (gate.path / "runs").read_text() == "run\n" * 2


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_a_pod_is_adopted_and_runs_once(live, gate, stop):
    script = f"echo run >>/gate/runs; {gate.awaiting('go')}; echo the end; exit 3"
    args = {
        "host_paths": gate.host_path,
        "success_retcodes": 3,
        "once": True,
        "auth": {"username": "u", "password": "unused"},
    }
    first = begin(live, script, **args)
    first.wait_for_progress("is running")
    twin = begin(live, script, **args)
    twin.wait_for_progress("is running")
    getattr(live.daemon, stop)()
    assert not live.terminating()
    if stop == "kill":
        gate.open("go")
        wait_until(lambda: "terminated" in live.list("Pod")[0]["status"]["containerStatuses"][0]["state"])
    live.daemon.start()
    first, twin = live.daemon.resend(first), live.daemon.resend(twin)
    gate.open("go")

    for result in first.result(), twin.result():
        assert (result.result, result.data["exit_code"], result.data["log"]) == (True, 3, "the end\n"), result
    assert (gate.path / "runs").read_text() == "run\n"
    assert live.list("Pod") == live.list("Secret") == []
    assert run(live, script, **args).changes == {}


def test_an_adopted_pod_is_stopped_at_its_own_deadline(live):
    # A signal that comes before the trap is ignored, and the default grace would then outlast the bound.
    brief = {"spec": {"terminationGracePeriodSeconds": 1}}
    pending = begin(live, "trap 'exit 0' TERM; sleep 999 & wait", timeout=4, pod_spec_override=brief)
    pending.wait_for_progress("waiting for pod")
    live.daemon.kill()
    done = live.daemon.start().resend(pending).result()
    assert (done.code, live.list("Pod")) == ("timeout", [])
    assert 4 <= live.daemon.ok("job", pending.id).data["seconds"] < 30


def test_a_pod_that_is_stopped_has_not_succeeded(live, gate):
    def polite(name):
        script = f"trap 'touch /gate/{name}-stopped; exit 0' TERM; "
        script += f"echo working; touch /gate/{name}; sleep 999 & wait"
        return begin(live, script, name, host_paths=gate.host_path)

    canceled, deleted = polite("canceled"), polite("deleted")
    for name, pending in ("canceled", canceled), ("deleted", deleted):
        pending.wait_for_progress("is running")
        gate.wait_for(name)
    live.server.api(live.path("Pod", live.list("Pod")[1]["metadata"]["name"]), "DELETE")
    live.daemon.ok("cancel", canceled.id)
    canceled, deleted = canceled.result(), deleted.result()
    assert (canceled.code, canceled.data["log"]) == ("canceled", "working\n")
    assert (deleted.code, deleted.data["exit_code"]) == ("interrupted", None)
    assert (gate.path / "canceled-stopped").exists() and live.list("Pod") == []


def test_a_pending_pod_says_why(live):
    nowhere = {
        "image": IMAGE,
        "namespace": live.name,
        "pod_spec_override": "spec: {nodeSelector: {disk: none}}",
    }
    unplaced = live.daemon.fails_late(
        "run_pod", "job", saying="didn't match Pod's node affinity/selector", **nowhere
    )
    assert unplaced.code == "timeout"
    volumes = [{"name": "v", "configMap": {"name": "absent"}}]
    containers = [{"volumeMounts": [{"name": "v", "mountPath": "/v"}]}]
    unmounted = begin(
        live, "true", pod_spec_override={"spec": {"volumes": volumes, "containers": containers}}
    )
    unmounted.wait_for_progress("FailedMount")
    live.daemon.ok("cancel", unmounted.id)
    assert 'configmap "absent" not found' in unmounted.result().comment
    assert live.list("Pod") == []


def test_a_pod_that_vanished_while_the_daemon_was_down_is_not_repeated(bare):
    pending = begin(bare, "true", auth={"username": "u", "password": "unused"})
    pending.wait_for_progress("no scheduler has placed it")
    bare.daemon.kill()
    bare.remove_pod(bare.list("Pod")[0]["metadata"]["name"])
    bare.daemon.start()
    assert bare.daemon.resend(pending).result().code == "interrupted"
    assert bare.list("Pod") == bare.list("Secret") == []


def test_an_outcome_survives_a_crash_during_the_removal(bare):
    pending = begin(bare, "true", pod_spec_override={"metadata": {"finalizers": ["example.com/hold"]}})
    pending.wait_for_progress("no scheduler has placed it")
    name = end_pod(bare, 4)
    wait_until(bare.terminating)
    bare.daemon.kill()
    bare.patch("Pod", name, metadata={"finalizers": None})
    bare.daemon.start()
    result = bare.daemon.resend(pending).result()
    assert (result.code, result.data["exit_code"]) == ("exit_status", 4)


def test_a_watch_is_owed_its_run_after_a_failure_before_the_start(bare, short_tmp):
    def succeed():
        assert complete(bare, once=True).result is True
        assert run(bare, "true", once=True).changes == {}

    succeed()
    failed = run(bare, "true", once=True, kubeconfig=short_tmp / "absent", envelope={"triggered": True})
    assert (failed.result, failed.changes) == (False, {})
    assert run(bare, "true", once=True, test=True).result is None
    succeed()


def test_a_dry_run_shows_the_manifest_and_no_secret(bare):
    override = {"metadata": {"namespace": bare.name, "labels": {"team": "db"}}, "spec": {"hostNetwork": True}}
    as_yaml = f"\ufeffmetadata:\r\n  namespace: {bare.name}\r\n  labels: {{team: db}}\r\n"
    as_yaml += "spec:\r\n  hostNetwork: yes\r\n"
    args = {
        "environment": {"DSN": "secret-1"},
        "auth": {"username": "u", "password": "secret-2"},
        "namespace": None,
    }
    for spelling in override, json.dumps(override), as_yaml:
        result = run(
            bare,
            "true",
            name="Schema v2!",
            image=f"docker://{IMAGE}",
            pod_spec_override=spelling,
            test=True,
            **args,
        )
        assert result.result is None and not result.warnings, result
        metadata, spec = (result.changes["manifest"][key] for key in ("metadata", "spec"))
        assert (metadata["namespace"], metadata["labels"]["team"]) == (bare.name, "db")
        assert metadata["name"].startswith("schema-v2-") and metadata["labels"]["saltbridge.job"] == result.id
        assert spec["hostNetwork"] is True and spec["automountServiceAccountToken"] is False
        assert [spec["containers"][0][key] for key in ("image", "imagePullPolicy")] == [IMAGE, "IfNotPresent"]
        assert "secret-" not in json.dumps(result)
    assert bare.list("Pod") == bare.list("Secret") == []

    early = run(bare, "true", namespace="not-yet", test=True)
    assert early.result is None and '"not-yet" not found' in early.warnings[0]
    assert run(bare, "true", namespace="not-yet").code == "not_found"


@pytest.mark.parametrize("test", [True, False])
def test_a_bad_pod_is_refused_and_leaves_nothing(bare, test):
    tool = {"name": "jq", "source": "/jq"}
    cases = {
        "cannot read it as YAML or JSON": {"pod_spec_override": "spec: {"},
        "want a map": {"pod_spec_override": "- spec"},
        'unknown field "spec.nodeSelecter"': {"pod_spec_override": {"spec": {"nodeSelecter": {}}}},
        # The client knows this field, and the server is too old to.
        'unknown field "spec.schedulingGroup"': {"pod_spec_override": {"spec": {"schedulingGroup": {}}}},
        "spec.dnsPolicy: Unsupported value": {"pod_spec_override": {"spec": {"dnsPolicy": "Any"}}},
        "but differ": {"tools": [tool, {**tool, "source": "/other"}]},
        "either a source or a command": {"tools": {"name": "jq"}},
        "not a plain file name": {"tools": {**tool, "name": "../jq"}},
        "two volumes at /tools": {"tools": tool, "host_paths": "/opt:/tools"},
        "more than two colons": {"host_paths": "/a:/b:ro:z"},
        "a kubelet cannot read": {"image": "oci:/layout"},
        "cannot wait for": {"wait_for": "absent"},
        "a Secret holds 1 MiB": {"stdin": "x" * (1 << 20), "secret_environment": {"A": "more"}},
        "0 to 255": {"success_retcodes": 256},
        "identity_token": {"auth": {"identity_token": "unused"}},
    }
    for cause, args in cases.items():
        result = run(bare, "true", test=test, **{"auth": {"username": "u", "password": "unused"}, **args})
        assert (result.code, result.changes) == ("bad_argument", {}) and cause in result.comment, result
    assert bare.list("Pod") == bare.list("Secret") == []
