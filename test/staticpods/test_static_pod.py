"""ensure_static_pod and restart_static_pod, with a real kubelet and containerd."""

import json

import pytest
import yaml

from rig.contract import check_contract
from rig.process import unique
from rig.salt import Minion

ENSURE, RESTART = "ensure_static_pod", "restart_static_pod"
QUICK = {"stable_for": "0.5s"}


def test_a_pod_is_created_and_its_flags_are_changed(client, pod):
    manifest = pod.manifest("--level=1", "--old", "x", "--kept")
    made = check_contract(client, ENSURE, pod.name, pod.observe, manifest=manifest, **QUICK)
    assert made.changes == {"created": pod.path}
    assert made.data["containers"] == pod.running()
    assert pod.file.stat().st_mode & 0o777 == 0o600

    edit = {"flags": {"level": 2, "--new": False}, "remove_flags": "old"}
    made = check_contract(client, ENSURE, pod.path, pod.observe, **edit, **QUICK)
    assert made.changes["flags"] == {"level": "changed", "new": "added", "old": "removed"}
    assert pod.starts() == ["--level=1 --old x --kept", "--level=2 --kept --new=false"]

    # The kubelet sees no difference in a default that is spelled out.
    manifest = yaml.safe_load(pod.file.read_text())
    manifest["spec"]["restartPolicy"] = "Always"
    assert client.ok(ENSURE, pod.name, manifest=manifest, **QUICK).changes == {
        "fields": ["spec.restartPolicy"]
    }
    assert [file.name for file in pod.file.parent.glob(f"*{pod.name}*")] == [pod.file.name]


def test_a_pod_that_already_runs_the_manifest_is_adopted(client, host, pod):
    host.write(f"{pod.folder}/settings", "a")
    manifest = pod.manifest("--level=1")
    pod.start(manifest)
    pod.write(manifest, "newer than the pod, and the same")
    before = pod.observe()
    host.write(f"{pod.folder}/source", "\ufeff" + json.dumps(manifest, indent="\t").replace("\n", "\r\n"))
    args = {"source": f"{pod.folder}/source", "restart_on": f"{pod.folder}/settings"}
    for test in True, False:
        result = client.call(ENSURE, pod.name, test=test, **args, **QUICK)
        assert (result.result, result.changes) == (True, {}), result
    assert pod.observe() == before


def test_restarts_leave_the_file_alone(client, host, pod):
    settings = f"{pod.folder}/settings"
    pod.start(pod.manifest())
    text = pod.file.read_bytes()
    for content in "written after the start", "changed":
        host.write(settings, content)
        made = check_contract(client, ENSURE, pod.name, pod.observe, restart_on=settings, **QUICK)
        assert made.changes == {"restarted": f"{settings} changed"}
    host.write(settings, "changed")
    assert not client.ok(ENSURE, pod.name, restart_on=settings, **QUICK).changes
    assert client.ok(RESTART, pod.name, **QUICK).data["containers"] == pod.running()
    assert (len(pod.starts()), pod.file.read_bytes()) == (4, text)


def test_a_restart_runs_init_containers_again_in_a_pod_with_its_own_network(client, pod):
    manifest = pod.manifest(livenessProbe={"exec": {"command": ["test", "$(PORT)", "=", str(pod.port)]}})
    [main] = manifest["spec"]["containers"]
    init = {"name": "init", "command": ["sh", "-c", "echo init >>/data/starts"]}
    init |= {key: main[key] for key in ("image", "volumeMounts")}
    manifest["spec"] |= {"initContainers": [init], "hostNetwork": False}
    client.ok(ENSURE, pod.name, manifest=manifest, **QUICK)
    client.ok(RESTART, pod.name, **QUICK)
    assert pod.starts() == ["init", "", "init", ""]


def test_a_crashing_pod_gives_its_log_without_secrets_and_is_taken_back(client, host, pod):
    old, new, token = (unique('s3"cret') for _ in range(3))
    pod.start(pod.manifest("--good", password=old))
    text = pod.file.read_bytes()
    broken = pod.manifest("--crash", f"--token={token}", password=new)
    predicted = client.call(ENSURE, pod.name, manifest=broken, test=True)
    result = client.call(ENSURE, pod.name, manifest=broken, **QUICK)
    assert (result.result, result.code) == (False, "unhealthy")
    assert "status 3" in result.comment
    assert "started with --crash --token=<redacted> and <redacted>" in result.comment
    assert result.comment.endswith("The old manifest was put back, and its pod is ready.")
    assert result.changes == {**predicted.changes, "put_back": True}
    assert (pod.file.read_bytes(), pod.file.stat().st_mode & 0o777) == (text, 0o640)
    assert pod.running()
    assert pod.starts()[-1] == "--good"
    stored = host.sh("find /var/lib/saltbridge -type f -size -200k -exec cat {} +")
    assert pod.name in stored
    assert "cret" not in f"{predicted}{result}{result.progress}{stored}{host.journal('saltbridge')}"


@pytest.mark.parametrize(
    ("container", "args", "cause"),
    [
        ({"ports": [{"containerPort": 70000}]}, {}, "the kubelet refuses"),
        ({"image": "example.test/absent:1", "imagePullPolicy": "Never"}, {}, "ErrImageNeverPull"),
        # Only the old pod ever answers this probe.
        ({"command": ["sleep", "1000"]}, {"timeout": 8}, "is not ready yet"),
    ],
)
def test_a_pod_that_does_not_come_up_is_taken_back(client, pod, container, args, cause):
    pod.start(pod.manifest())
    text = pod.file.read_bytes()
    args = {"timeout": 600, **args, **QUICK}
    result = client.fails_late(ENSURE, pod.name, manifest=pod.manifest(**container), saying=cause, **args)
    assert result.comment.endswith("put back, and its pod is ready.")
    assert pod.file.read_bytes() == text
    assert pod.running()


def test_a_killed_daemon_finishes_the_change_or_takes_it_back(client, pod, crash_daemon):
    def interrupted(fun, **args):
        (pod.data / "hold").touch()
        pending = client.begin(fun, pod.name, **args, **QUICK)
        pending.wait_for_progress("probe of main fails")
        crash_daemon()
        (pod.data / "hold").unlink()
        return client.resend(pending).result()

    result = interrupted(ENSURE, manifest=pod.manifest("--first"))
    assert (result.result, result.changes) == (True, {"created": pod.path}), result
    assert interrupted(RESTART).result is True
    assert pod.starts() == ["--first"] * 2

    text = pod.file.read_bytes()
    never = pod.manifest(readinessProbe={"tcpSocket": {"port": pod.peer_port}})
    result = interrupted(ENSURE, manifest=never, ready_within="15s")
    assert (result.code, result.changes["put_back"]) == ("unhealthy", True), result
    assert (pod.file.read_bytes(), pod.starts()[-1]) == (text, "--first")


def test_nothing_is_touched_when_the_outcome_is_in_doubt(client, host, pod):
    pod.start(pod.manifest())
    before = pod.observe()
    result = client.call(ENSURE, pod.name, manifest=pod.manifest(), manifest_dir=pod.folder)
    assert "reads its static pods from /etc/kubernetes/manifests" in result.comment

    host.sh("systemctl stop kubelet")
    try:
        pod.write(pod.manifest("--edited"))
        assert "runs with another command" in client.call(ENSURE, pod.name, ready_within=1, **QUICK).comment
        pod.write(pod.manifest())
        fired = {"state": "s", "triggered": True}
        result = client.fails_late(ENSURE, pod.name, envelope=fired, saying="the kubelet does not run")
        assert (result.result, result.changes, pod.observe()) == (False, {}, before)
    finally:
        host.sh("systemctl start kubelet")
    # The watch has fired only once, and the restart is still owed.
    assert client.ok(ENSURE, pod.name, **QUICK).changes == {"restarted": "a watched state changed"}
    assert not client.ok(ENSURE, pod.name, **QUICK).changes

    # This comes last, since a kubelet that has read the copy may stop the pod when the copy goes.
    host.write(f"{pod.path}.bak", pod.file)
    result = client.call(ENSURE, pod.name, flags={"a": 1})
    host.path(f"{pod.path}.bak").unlink()
    assert (result.code, f"{pod.path}.bak" in result.comment) == ("conflict", True)


@pytest.mark.full
def test_a_kubelet_that_has_never_reached_its_api_server(client, host, pod):
    nowhere = {
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443"}}],
        "users": [{"name": "c", "user": {"token": "none"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "current-context": "c",
    }
    host.write("/etc/kubernetes/nowhere.conf", json.dumps(nowhere))
    host.write("/etc/default/kubelet", "MORE=--kubeconfig=/etc/kubernetes/nowhere.conf")
    host.sh("systemctl restart kubelet")
    try:
        pod.start(pod.manifest(readinessProbe={"tcpSocket": {"port": pod.peer_port}}))
        result = client.call(ENSURE, pod.name, manifest=pod.manifest("--mended"), ready_within=8, **QUICK)
        assert "restart the kubelet, and then call restart_static_pod" in result.comment
        host.sh("systemctl restart kubelet")
        client.ok(RESTART, pod.name, **QUICK)
        assert (pod.starts()[-1], len(pod.running())) == ("--mended", 1)
    finally:
        host.sh("rm /etc/default/kubelet; systemctl restart kubelet")


def test_a_state_renders_a_manifest_from_salt(host, pod, short_tmp):
    minion = Minion(short_tmp / "minion", host.socket)
    (minion.files / "pod.yaml.j2").write_text(json.dumps(pod.manifest("--level={{ level }}")))
    state = {"source": "salt://pod.yaml.j2", "template": "jinja", "context": {"level": 7}, **QUICK}
    sls = {pod.name: {"saltbridge.static_pod_running": [{key: value} for key, value in state.items()]}}
    for changed in {pod.name}, set():
        run = minion.apply(json.dumps(sls))
        assert (run.failed, run.changed) == ({}, changed)
    assert pod.starts() == ["--level=7"]
