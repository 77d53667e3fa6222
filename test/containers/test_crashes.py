import json
import subprocess

import pytest

from rig.engines import IMAGE
from rig.podman import Podman
from rig.process import run, wait_until
from rig.runtimes import PODMAN


def test_identical_requests_share_one_container(daemon, gate):
    first = daemon.begin("run_container", "test", **gate.args())
    gate.reached()
    second = daemon.begin("run_container", "test", **gate.args())
    second.wait_for_progress("Running as")
    gate.open()
    assert first.result().data == second.result().data
    assert gate.starts() == 1


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_running_container_is_adopted(daemon, engine, gate, tmp_path, end):
    args = gate.args("echo before", "echo after; echo made >/f") | {
        "collect": {"/f": tmp_path / "f"},
        "once": True,
    }
    pending = daemon.begin("run_container", "test", **args)
    gate.reached()
    getattr(daemon, end)()
    wait_until(engine.running, "the engine to list it")
    pending = daemon.start().resend(pending)
    pending.wait_for_progress("Running as")
    gate.open()
    done = pending.result()
    assert (done.result, done.data["stdout"]) == (True, "before\nafter\n")
    assert (tmp_path / "f").read_text() == "made\n"
    assert daemon.ok("run_container", "test", **args).changes == {}
    assert gate.starts() == 1


def test_an_exit_while_the_daemon_is_dead_is_recorded_with_no_caller(daemon, engine, gate):
    # More than a pipe holds, so the container would hang if its log needed the daemon.
    args = gate.args(after="seq 100000; tail /dev/zero; sleep 0.5; exit 7")
    pending = daemon.begin("run_container", "test", mem_limit="16m", memswap_limit="16m", **args)
    gate.reached()
    daemon.kill()
    pending.close()
    wait_until(engine.running, "the engine to list it")
    gate.open()
    wait_until(lambda: not engine.running(), "the exit")
    done = daemon.start().call("wait", pending.id)
    assert (done.result, done.data["exit_code"], done.data["out_of_memory"]) == (False, 7, True)
    with open(done.data["stdout_file"]) as log:
        assert log.read().split() == [str(number + 1) for number in range(100000)]


def test_an_adopted_container_is_stopped_at_its_own_deadline(daemon, engine, gate):
    def has_started_or_ended():
        return gate.starts() or "finished" in daemon.call("job", pending.id).data

    # On a slow machine the time may be up before the start.
    for timeout in 5, 15:
        pending = daemon.begin("run_container", "test", timeout=timeout, stop_timeout=0, **gate.args())
        wait_until(has_started_or_ended, "the container to start")
        if gate.starts():
            break
        pending.result()
    daemon.kill()
    done = daemon.start().resend(pending).result()
    assert (done.code, engine.leftovers()) == ("timeout", [])
    # An adopted job has 30 s to learn an outcome, which the container must not get.
    assert timeout <= daemon.ok("job", pending.id).data["seconds"] < 30


def test_a_container_removed_meanwhile_is_interrupted_and_not_repeated(daemon, engine, gate):
    pending = daemon.begin("run_container", "test", **gate.args("echo so far"))
    gate.reached()
    daemon.kill()
    engine.remove(*wait_until(engine.running, "the engine to list it"))
    gate.open()
    done = daemon.start().resend(pending).result()
    assert (done.result, done.code, gate.starts()) == (False, "interrupted", 1)
    assert (done.data["stdout"], done.data["log_complete"]) == ("so far\n", False)


@pytest.mark.full
def test_a_power_cut_under_podman_is_no_success(daemon, engine, gate):
    if not isinstance(engine.server, Podman):
        pytest.skip("`make test-podman-5` runs it")
    pending = daemon.begin("run_container", "test", once=True, **gate.args())
    gate.reached()
    wait_until(engine.running, "the engine to list it")
    daemon.kill()
    engine.server.lose_power()
    engine.server.restart()
    done = daemon.start().resend(pending).result()
    assert (done.result, done.code, gate.starts()) == (False, "interrupted", 1), done
    assert daemon.ok("run_container", "test", once=True, test=True, **gate.args()).changes


def test_cancel_stops_the_container_of_a_dead_daemon(daemon, engine, gate):
    pending = daemon.begin("run_container", "test", stop_timeout=0, **gate.args())
    gate.reached()
    daemon.kill()
    assert daemon.cli("cancel", pending.id, "--local").returncode == 0
    assert engine.leftovers() == []
    assert daemon.start().resend(pending).result().code == "canceled"


def test_the_daemon_finishes_the_run_of_a_killed_local_call_unasked(daemon, engine, gate, tmp_path):
    args = gate.args(after="echo made >/f") | {"collect": {"/f": str(tmp_path / "f")}}
    words = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in args.items()]
    with subprocess.Popen(
        daemon.command("run_container", "test", *words, "--local"), env=daemon.env
    ) as local:
        gate.reached()
        local.kill()
    gate.open()
    wait_until((tmp_path / "f").exists, "the result to be collected")
    [job] = daemon.ok("jobs").data["jobs"]
    assert (daemon.ok("wait", job["id"]).data["exit_code"], gate.starts()) == (0, 1)


def test_cancel_works_on_a_full_disk(engine, gate, short_tmp):
    disk = short_tmp / "disk"
    disk.mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk])
    try:
        with engine.daemon(short_tmp / "daemon", state_dir=disk / "state") as daemon:
            pending = daemon.begin("run_container", "test", stop_timeout=0, **gate.args("echo so far"))
            gate.reached()
            # Without the daemon's reserve, not even the job's record can be written.
            (disk / "state/reserve").write_bytes(b"")
            assert "No space left" in run(["cp", "/dev/zero", disk / "filler"], check=False).stderr
            daemon.ok("cancel", pending.id)
            assert (pending.result().code, engine.leftovers()) == ("canceled", [])
            assert list((disk / "state/jobs/open").iterdir()) == []
    finally:
        run(["umount", "--lazy", disk])


@pytest.mark.parametrize(("end", "daemon_too"), [("stop", False), ("kill", True)])
def test_an_engine_restart_gives_the_real_outcome(daemon, engine, gate, end, daemon_too):
    args = gate.args("trap 'exit 0' TERM; echo before", "echo after")
    pending = daemon.begin("run_container", "test", **args)
    pending.wait_for_progress("Running as")
    gate.reached()
    getattr(engine.server.process, end)()
    try:
        if daemon_too:
            daemon.kill()
            pending = daemon.start().resend(pending)
            pending.wait_for_progress("Waiting for the engine")
    finally:
        engine.server.restart()
    gate.open()
    done = pending.result()
    # Docker kills its containers, and the others leave them running.
    kills = engine.name == "docker" and not PODMAN
    expected = (False, 137, "before\n") if kills else (True, 0, "before\nafter\n")
    assert (done.result, done.data["exit_code"], done.data["stdout"]) == expected
    assert gate.starts() == 1


def test_a_run_reports_an_unheard_runs_files_but_not_its_output(daemon, tmp_path):
    def call(script, **more):
        return daemon.call("run_container", "unheard", image=IMAGE, command=["sh", "-c", script], **more)

    assert call("echo made >/f; echo first", collect={"/f": tmp_path / "f"}, ack=False).result
    assert "broken" in call("echo broken >&2; exit 1", ack=False).comment
    changes = call("true").changes
    assert (set(changes), changes["exit_code"]) == ({"ran", "exit_code", "collected"}, 0)
