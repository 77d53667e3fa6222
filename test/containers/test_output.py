import os
import random
import re
import signal
from pathlib import Path

import pytest

from rig.docker import Docker
from rig.engines import Engine, relays
from rig.process import run, wait_until


def saved(done, stream="stdout"):
    return Path(done.data[f"{stream}_file"]).read_bytes()


@pytest.mark.parametrize("adopted", [False, True])
def test_the_saved_streams_are_byte_for_byte(daemon, engine, gate, adopted):
    # Docker's log drivers cut lines at 16 KiB.
    text = b"".join(b"x" * (16384 + shift) + "é\n".encode() for shift in (-3, -2, -1, 0))
    binary = random.Random(1).randbytes(300_000)
    (gate.folder / "out").write_bytes(binary + text)
    (gate.folder / "err").write_bytes(text + binary)
    pending = daemon.begin("run_container", "test", **gate.args(after="cat /gate/out; cat /gate/err >&2"))
    gate.reached()
    if adopted:
        daemon.kill()
    gate.open()
    if adopted:
        wait_until(lambda: not engine.running(), "the exit")
        pending = daemon.start().resend(pending)
    done = pending.result()
    assert (done.result, done.data["log_complete"], done.warnings or []) == (True, True, [])
    assert (saved(done), saved(done, "stderr")) == (binary + text, text + binary)
    assert sorted(os.listdir(Path(done.data["stdout_file"]).parent)) == ["stderr.log", "stdout.log"]
    wait_until(lambda: not relays(daemon), "the relay to end")


def test_a_log_beyond_its_limit_keeps_its_start_and_end(sh):
    done = sh("seq 500000; echo whole >&2", log_limit="256k")
    printed = "".join(f"{number + 1}\n" for number in range(500000)).encode()
    start, dropped, end = re.split(rb"\n\[saltbridge dropped (\d+) bytes here\]\n", saved(done))
    assert (start, end) == (printed[: len(start)], printed[len(start) + int(dropped) :])
    assert 64 << 10 < min(len(start), len(end)) < len(saved(done)) <= 256 << 10
    assert (done.result, done.data["log_complete"], done.data["stderr"]) == (True, False, "whole\n")
    assert (done.data["stdout_dropped"], done.data["stderr_dropped"]) == (int(dropped), 0)
    assert f"{int(dropped)} bytes were dropped" in done.warnings[0]


@pytest.mark.parametrize("filled", [False, True])
def test_more_than_the_disk_holds_is_printed_while_no_daemon_runs(engine, gate, short_tmp, filled):
    disk = short_tmp / "disk"
    disk.mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk])
    try:
        with engine.daemon(short_tmp / "daemon", state_dir=disk / "state") as daemon:
            args = gate.args("echo first; head -c 200000 /dev/zero", "head -c 24000000 /dev/zero; echo last")
            pending = daemon.begin("run_container", "test", **args)
            gate.reached()
            daemon.kill()
            if filled:
                wait_until(lambda: next(disk.rglob("stdout.log")).stat().st_size > 200000, "the start")
                assert "No space left" in run(["cp", "/dev/zero", disk / "filler"], check=False).stderr
            gate.open()
            wait_until(lambda: not engine.running() and not relays(daemon), "the exit")
            assert filled or os.statvfs(disk).f_bavail > 0
            (disk / "filler").unlink(missing_ok=True)
            done = daemon.start().resend(pending).result()
            log = saved(done)
    finally:
        run(["umount", "--lazy", disk])
    assert (done.result, done.data["log_complete"], log[:6], log[-5:]) == (True, False, b"first\n", b"last\n")
    assert done.data["stdout_dropped"] + log.count(0) == 24200000


def test_a_talkative_container_that_is_stopped_keeps_its_end_and_its_files(daemon, gate, tmp_path):
    script = "printf half >/f; trap 'kill $!; wait; echo; echo last words; exit 1' TERM; yes & :"
    args = gate.args(script) | {"collect": {"/f": tmp_path / "f"}, "collect_on_failure": True}
    pending = daemon.begin("run_container", "test", stop_timeout=30, log_limit="48m", **args)
    gate.reached()
    wait_until(lambda: next(daemon.state_dir.rglob("stdout.log")).stat().st_size == 48 << 20, "a long log")
    daemon.ok("cancel", pending.id)
    done = pending.result()
    assert (done.code, (tmp_path / "f").read_text()) == ("canceled", "half")
    assert saved(done).endswith(b"\nlast words\n")
    assert done.comment.endswith("last words")


def test_a_container_that_talks_past_its_timeout_keeps_its_end_and_its_files(daemon, gate, tmp_path):
    script = "printf half >/f; trap 'yes | head -c 30000000; echo last words; exit 1' TERM"
    args = gate.args(script) | {"collect": {"/f": tmp_path / "f"}, "collect_on_failure": True}
    done = daemon.fails_late("run_container", "test", timeout=5, stop_timeout=30, saying="last words", **args)
    assert (done.code, done.data["log_complete"], (tmp_path / "f").read_text()) == ("timeout", True, "half")
    assert saved(done) == b"y\n" * 15_000_000 + b"last words\n"


def test_a_killed_relay_is_replaced_and_the_result_says_so(daemon, gate):
    pending = daemon.begin("run_container", "test", **gate.args(after="seq 100000"))
    gate.reached()
    [first] = relays(daemon)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: set(relays(daemon)) - {first}, "another relay")
    gate.open()
    done = pending.result()
    assert (done.result, done.data["log_complete"], done.data["stdout"][-7:]) == (True, False, "100000\n")
    assert "may be incomplete" in done.warnings[0]


def test_a_command_may_close_its_output_and_go_on(daemon, gate):
    pending = daemon.begin("run_container", "test", **gate.args("echo only; exec >/dev/null 2>&1"))
    gate.reached()
    daemon.kill()
    pending = daemon.start().resend(pending)
    pending.wait_for_progress("Running as")
    gate.open()
    done = pending.result()
    assert (done.result, done.data["stdout"], done.data["log_complete"]) == (True, "only\n", True)


@pytest.fixture(scope="module")
def live_restore(netns):
    with Docker(netns, {"live-restore": True}) as docker:
        yield Engine(docker)


@pytest.mark.parametrize("case", ["exits meanwhile", "the daemon dies too", "runs on"])
def test_output_that_docker_may_have_lost_is_admitted(live_restore, gate, short_tmp, case):
    docker = live_restore.server
    with live_restore.daemon(short_tmp) as daemon:
        pending = daemon.begin("run_container", "test", **gate.args("echo before", "echo after"))
        gate.reached()
        wait_until(lambda: next(daemon.state_dir.rglob("stdout.log")).read_text(), "the first line")
        pid = docker.inspect(*docker.containers())["State"]["Pid"]
        if case == "the daemon dies too":
            daemon.kill()
        docker.process.kill()
        try:
            wait_until(lambda: not relays(daemon), "the relay to end")
            if case != "runs on":
                gate.open()
                wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the exit")
        finally:
            docker.restart()
        if case == "the daemon dies too":
            pending = daemon.start().resend(pending)
        if case == "runs on":
            wait_until(lambda: relays(daemon), "another relay")
            gate.open()
        done = pending.result()
    assert (done.result, done.data["log_complete"], live_restore.leftovers()) == (True, False, [])
    assert "may be incomplete" in done.warnings[0]
    assert done.data["stdout"] == ("before\nafter\n" if case == "runs on" else "before\n")
