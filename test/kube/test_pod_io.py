"""What a pod is given in secret, and what it prints."""

import hashlib
import json
from pathlib import Path

from rig.pods import begin, only_pod
from rig.process import wait_until

PLANTED = {"variable": "pa$$w(or)d-planted", "file": "file-planted", "stdin": "stdin-planted"}


def saved_log(space):
    return "".join(path.read_text() for path in space.daemon.state_dir.rglob("pod.log"))


def test_secrets_reach_the_pod_and_nothing_else_even_after_a_kill(live, gate, short_tmp):
    env_file = short_tmp / "app.env"
    env_file.write_text(f"FROM_FILE={PLANTED['file']}\n")
    show = 'echo "$PASSWORD $FROM_FILE $input"'
    pending = begin(
        live,
        f"input=$(cat); {show} >/gate/seen; {show}; {gate.awaiting('go')}; {show}; exit 1",
        host_paths=gate.host_path,
        secret_environment={"PASSWORD": PLANTED["variable"]},
        env_file=env_file,
        stdin=PLANTED["stdin"],
    )
    masked = "<redacted> <redacted> <redacted>\n"
    wait_until(lambda: saved_log(live) == masked, "the log to be followed")
    (record,) = live.daemon.state_dir.rglob(f"open/{pending.id}")
    wait_until(lambda: '"sent"' in record.read_text(), "the job to note that stdin is sent")
    pod, (secret,) = only_pod(live), live.list("Secret")
    assert secret["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
    live.daemon.kill()
    adopted = live.daemon.start().resend(pending)
    adopted.wait_for_progress("is running")
    gate.open("go")
    result = adopted.result()

    assert (gate.path / "seen").read_text().split() == list(PLANTED.values())
    assert (result.code, result.data["log"]) == ("exit_status", masked * 2), result
    assert "planted" not in json.dumps([result, pending.progress, result.progress, pod, live.list("Event")])
    for path in live.daemon.folder.rglob("*"):
        assert not (path.is_file() and b"planted" in path.read_bytes()), path
    assert live.list("Pod") == live.list("Secret") == []


def test_stdin_arrives_whole_also_from_the_next_daemon(live, gate):
    text = "".join(f"INSERT {n};\n" for n in range(50000))
    gated = {"spec": {"schedulingGates": [{"name": "saltbridge.test/hold"}]}}
    pending = begin(live, "sha256sum", stdin=text, pod_spec_override=gated)
    pending.wait_for_progress("SchedulingGated")
    live.daemon.kill()
    live.patch("Pod", only_pod(live)["metadata"]["name"], spec={"schedulingGates": None})
    pending = live.daemon.start().resend(pending)
    unread, half_read = begin(live, "true", stdin=text), begin(live, "read line", stdin=text)

    assert pending.result().data["log"].split()[0] == hashlib.sha256(text.encode()).hexdigest()
    for result in unread.result(), half_read.result():
        assert result.result is True, result


def test_a_run_that_may_have_read_a_part_of_stdin_has_not_succeeded(live, gate):
    script = f"read line; touch /gate/begun; {gate.awaiting('go')}; cat >/dev/null"
    pending = begin(live, script, stdin="INSERT;\n" * 100000, host_paths=gate.host_path)
    gate.wait_for("begun")
    live.daemon.kill()
    gate.open("go")
    result = live.daemon.start().resend(pending).result()
    assert result.code == "interrupted" and "cannot send stdin" in result.comment, result
    assert live.list("Pod") == live.list("Secret") == []


def test_no_log_is_saved_that_cannot_be_masked(live, gate):
    script = f"echo before; {gate.awaiting('go')}; echo $PIN"
    pending = begin(live, script, host_paths=gate.host_path, secret_environment={"PIN": "planted"})
    wait_until(lambda: saved_log(live) == "before\n")
    live.daemon.kill()
    live.server.api(live.path("Secret"), "DELETE")
    gate.open("go")
    result = live.daemon.start().resend(pending).result()
    assert (result.result, result.data["log"], result.data["log_complete"]) == (True, "before\n", False)
    assert "could not be masked" in result.warnings[0]


def test_a_log_is_kept_beyond_the_kubelets_rotation_and_a_burst_is_whole_or_admitted(live, worker, gate):
    line = "x" * 9999
    talk = f"echo first; {gate.awaiting('talk')}; yes {line} | head -n 1200; {gate.awaiting('go')}; echo last"
    talkative = begin(live, talk, host_paths=gate.host_path)
    wait_until(lambda: saved_log(live) == "first\n")
    gate.open("talk")
    burst = begin(live, "seq 100000", "burst").result()
    whole = Path(burst.data["log_file"]).read_text().split() == [str(n) for n in range(1, 100001)]
    assert burst.result is True and (whole or "during a burst" in burst.warnings[0]), burst

    logs = worker.path("/var/log/pods")
    wait_until(lambda: list(logs.glob(f"{live.name}_job-*/main/0.log.*")), "the kubelet to rotate the log")
    gate.open("go")
    result = talkative.result()
    lines = Path(result.data["log_file"]).read_text().split()
    assert (lines[0], lines[-1], set(lines[1:-1])) == ("first", "last", {line})
    # The kubelet may rotate in the middle of the output, but never before 10 MiB.
    assert 1000 < len(lines) <= 1202
    assert result.data["log_complete"] is False and "rotated" in result.warnings[0]


def test_output_that_was_rotated_away_before_anybody_read_it_is_recovered(live, worker, gate):
    talk = f"{gate.awaiting('talk')}; echo first; yes {'x' * 99999} | head -n 110"
    script = f"touch /gate/begun; {talk}; {gate.awaiting('go')}; echo last"
    pending = begin(live, script, host_paths=gate.host_path)
    gate.wait_for("begun")
    live.daemon.kill()
    gate.open("talk")
    logs = worker.path("/var/log/pods")
    wait_until(lambda: list(logs.glob(f"{live.name}_job-*/main/0.log.*")), "the kubelet to rotate the log")
    gate.open("go")
    result = live.daemon.start().resend(pending).result()
    lines = Path(result.data["log_file"]).read_text().split()
    assert (lines[0], lines[1], lines[-1][-4:]) == ("first", "x" * 99999, "last"), result.warnings
    assert result.data["log_complete"] is False and "rotated it" in result.warnings[0]


def test_a_log_beyond_its_limit_keeps_its_start_and_its_end(live):
    result = begin(
        live, f"echo first; yes {'x' * 999} | head -n 600; sleep 1; echo last", log_limit="256k"
    ).result()
    text = Path(result.data["log_file"]).read_text()
    assert text.startswith("first\n") and text.endswith("last\n") and len(text) <= 256 << 10
    assert result.data["log_complete"] is False and "dropped from the middle" in result.warnings[0]
