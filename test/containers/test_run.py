import hashlib
import json
import os
import re
from pathlib import Path

import pytest

from rig import images
from rig.engines import IMAGE
from rig.runtimes import PODMAN


def test_returns_the_exit_code_and_both_streams(sh, engine):
    done = sh("echo out; printf 'err\\377' >&2")
    assert done.result is True, done
    assert done.changes == {"ran": IMAGE, "exit_code": 0, "stdout": "out", "stderr": "err\ufffd"}
    assert (done.data["stdout"], done.data["runtime"], done.data["out_of_memory"]) == (
        "out\n",
        engine.name,
        False,
    )
    assert Path(done.data["stderr_file"]).read_bytes() == b"err\xff"


def test_only_success_retcodes_succeed(sh):
    failed = sh("echo why >&2; exit 7")
    assert (failed.result, failed.code, failed.data["exit_code"]) == (False, "exit_status", 7)
    assert failed.comment == "the container exited with code 7\nstderr ends:\nwhy"
    assert sh("exit 7", success_retcodes=[0, 7]).result is True
    assert sh("exit 0", success_retcodes=7).result is False


def test_a_list_passes_through_no_shell_and_the_entry_point_follows_docker(daemon, engine):
    image = engine.server.load("registry.test/entry:1", images.busybox(Entrypoint=["echo", "E"], Cmd=["C"]))
    for args, printed in [
        ({}, "E C"),
        ({"command": ["$HOME; id", "*"]}, "E $HOME; id *"),
        ({"entrypoint": "echo 'a  b'"}, "a  b"),
        ({"entrypoint": [], "command": "echo own"}, "own"),
    ]:
        assert daemon.ok("run_container", "test", image=image, **args).data["stdout"] == printed + "\n"


def test_the_usual_arguments_reach_the_container(sh, tmp_path):
    (tmp_path / "file").write_text("bound\n")
    script = """
        echo "$A"; id -u; id -G | tr ' ' '\n' | sort -n | xargs; pwd; hostname; cat /f
        grep -c '192.0.2.7.*peer' /etc/hosts; grep ^nameserver /etc/resolv.conf
        for dir in /ro /etc /scratch; do touch $dir/x 2>&1 || true; done
        df -k /dev/shm | awk 'END {print $2}'; head -c 3 /dev/nothing | wc -c
        grep -E '^(CapBnd|NoNewPrivs|Seccomp|Cpus_allowed_list):' /proc/self/status | xargs
        cat /proc/sys/kernel/msgmax
        ls /sys/class/net | grep -c eth || true
    """
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    cpu = min(os.sched_getaffinity(0))
    done = sh(
        script,
        environment={"A": "a 'b' $c"},
        user="app",
        group_add=[77],
        working_dir="/tmp",
        hostname="box",
        binds=[f"{tmp_path}/file:/f", f"{tmp_path}/open:/ro:ro"],
        read_only=True,
        tmpfs={"/scratch": "mode=1777"},
        shm_size="2m",
        devices="/dev/zero:/dev/nothing:r",
        extra_hosts=["peer:192.0.2.7"],
        dns="192.0.2.53",
        network_mode="none",
        cap_drop="ALL",
        cap_add=["net_admin"],
        security_opt="no-new-privileges",
        sysctls={"kernel.msgmax": 4242},
        cpuset_cpus=cpu,
    )
    assert done.data.get("stdout", done.comment).splitlines() == [
        *["a 'b' $c", "1000", "50 77 1001", "/tmp", "box", "bound", "1"],
        # Podman gives a container without a network no resolv.conf.
        *([] if PODMAN else ["nameserver 192.0.2.53"]),
        *["touch: /ro/x: Read-only file system", "touch: /etc/x: Read-only file system", "2048", "3"],
        f"CapBnd: 0000000000001000 NoNewPrivs: 1 Seccomp: 2 Cpus_allowed_list: {cpu}",
        *["4242", "0"],
    ]


def test_a_tmpfs_with_several_options_is_one_entry(sh):
    done = sh("stat -c %a /scratch", tmpfs="/scratch=rw,mode=1733")
    assert done.data.get("stdout", done.comment) == "1733\n"


def test_dockers_other_spellings_are_read(sh):
    done = sh(
        "grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status | xargs",
        security_opt=["no-new-privileges:true", "seccomp:unconfined"],
        mem_limit="64m",
        memswap_limit=-1,
    )
    assert done.data.get("stdout", done.comment) == "NoNewPrivs: 1 Seccomp: 0\n"


def test_a_volume_of_a_read_only_container_is_writable_and_has_its_files(sh, engine, tmp_path):
    entries = [images.directory("data", uid=1000), images.file("data/seed", "seed")]
    image = engine.server.load("registry.test/volume:1", images.busybox(entries, Volumes={"/data": {}}))
    collect = {"/data/copy": tmp_path / "copy"}
    done = sh("cp /data/seed /data/copy", image=image, user=1000, read_only=True, collect=collect)
    assert done.result is True, done
    assert (tmp_path / "copy").read_text() == "seed"


@pytest.mark.parametrize("target", ["/srv/a/data", "/data", "/srv/a/data/new", "/data/new"])
def test_a_volume_behind_a_link_hides_no_bind(sh, engine, tmp_path, target):
    entries = [*map(images.directory, ["srv", "srv/a", "srv/a/data"]), images.symlink("data", "/srv/a/data")]
    image = engine.server.load("registry.test/linked:1", images.busybox(entries, Volumes={"/data": {}}))
    done = sh(f"echo x >{target}/out", image=image, read_only=True, binds=f"{tmp_path}:{target}")
    assert (done.result, os.listdir(tmp_path)) == (True, ["out"]), done


def test_host_namespaces_are_shared_only_on_request(sh, netns):
    script = "readlink /proc/self/ns/net; readlink /proc/self/ns/pid; readlink /proc/self/ns/ipc"
    hosts = set(netns.run(["sh", "-c", script]).stdout.split())
    assert (
        set(sh(script, network_mode="host", pid_mode="host", ipc_mode="host").data["stdout"].split()) == hosts
    )
    own = set(sh(script).data["stdout"].split())
    assert len(own) == 3
    assert not own & hosts


def test_the_process_limit_holds(sh):
    assert "can't fork" in sh("for i in $(seq 40); do sleep 60 & done", pids_limit=20).data["stderr"]


def test_out_of_memory_is_reported(sh):
    # The shell lingers, since Docker misses an event that comes after the exit.
    done = sh("tail /dev/zero; code=$?; sleep 0.5; exit $code", mem_limit="16m", memswap_limit="16m")
    assert (done.result, done.data["exit_code"], done.data["out_of_memory"]) == (False, 137, True)
    assert "ran out of memory" in done.comment


def peak_memory(daemon):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) << 10


def test_a_large_log_is_saved_whole_in_constant_memory(sh, daemon):
    sh("true")
    before, size = peak_memory(daemon), 64 << 20
    # One line, in pieces of 64 KiB.
    done = sh(f'x=$(printf %65536s); for i in $(seq {size >> 16}); do printf "$x"; done; echo end')
    assert peak_memory(daemon) - before < size / 2
    assert (done.data["stdout_truncated"], done.data["stdout"]) == (True, " " * 65532 + "end\n")
    saved = Path(done.data["stdout_file"]).read_bytes()
    assert hashlib.sha256(saved).digest() == hashlib.sha256(b" " * size + b"end\n").digest()


def test_a_command_that_cannot_start_fails_with_the_reason(sh):
    done = sh("", command=["no-such-program"])
    assert (done.result, done.changes) == (False, {})
    assert "no-such-program" in done.comment


def test_bad_arguments_are_refused_in_a_dry_run_too(sh, engine):
    cases = [
        ({"binds": "./data:/data"}, "absolute path"),
        ({"binds": ["/a:/x", "/b:/x"]}, "two things are mounted at /x"),
        ({"binds": "/a:/x:O"}, "not supported"),
        ({"environment": {"V": 1.3}}, "quote it"),
        ({"collect": "/out"}, "one on the host"),
        ({"collect": "/tmp/a:/b", "tmpfs": "/tmp/"}, "/tmp is in memory"),
        ({"collect": "/out:/b", "tmpfs": "/out/tmp"}, "/out/tmp is in memory"),
        ({"collect": "/dev/shm:/b"}, "/dev is in memory"),
        ({"success_retcodes": [256]}, "0 to 255"),
        ({"tmpfs": "/run:size=1m"}, "{/run: size=1m}"),
        ({"tmpfs": "/run,/tmp"}, "write a list"),
        ({"stop_signal": "SIGNOPE"}, "not a signal"),
        ({"extra_hosts": ["peer"]}, "IP address"),
    ]
    if engine.name == "containerd":
        cases += [({"network_mode": "bridge"}, "use host or none"), ({"cap_add": "FLY"}, "CAP_FLY")]
    for args, cause in cases:
        refused = sh("true", test=True, **args)
        assert (refused.code, cause in refused.comment) == ("bad_argument", True), refused


def test_a_timeout_stops_a_container_that_ignores_the_signal(daemon, gate):
    gate_args = gate.args(before="echo so far")
    pending = daemon.begin("run_container", "test", timeout=3, stop_timeout=0.1, **gate_args)
    done = pending.result()
    assert (done.result, done.code) == (False, "timeout")
    # On a slow machine the time may be up before the start.
    assert "so far" in done.comment or not gate.starts()


def test_a_canceled_container_fails_even_if_it_exits_0(daemon, gate):
    args = gate.args(before="trap 'echo tidied; exit 0' USR1")
    pending = daemon.begin("run_container", "test", stop_signal="usr1", stop_timeout=30, **args)
    gate.reached()
    daemon.ok("cancel", pending.id)
    done = pending.result()
    assert (done.result, done.code, done.data["exit_code"]) == (False, "canceled", 0)
    assert done.data["stdout"] == "tidied\n"


def test_a_missing_image_is_pulled_but_not_by_a_dry_run(sh, engine, registry):
    image = registry.push("containers/fresh:1", images.busybox([images.file("mark", "fresh")]))
    before = engine.server.images()
    predicted = sh("cat /mark", image=image, test=True)
    assert (predicted.result, predicted.changes) == (None, {"ran": image})
    assert sh("cat /mark", image=image, pull="never").code == "not_found"
    assert engine.server.images() == before
    assert sh("cat /mark", image=image).data["stdout"] == "fresh"


def test_once_skips_only_the_same_arguments_and_image(sh, daemon, engine, gate):
    image = engine.server.load("registry.test/once:1", images.busybox([images.file("version", "1")]))
    secret = "hunter2-of-the-test"

    def ran(word="a", **more):
        args = {
            "image": image,
            "binds": f"{gate.folder}:/gate",
            "environment": {"WORD": word, "PASSWORD": secret},
        }
        before = gate.starts()
        done = sh("echo >>/gate/starts; [ ! -e /gate/fail ]", once=True, **args, **more)
        assert bool(done.changes) == (gate.starts() > before)
        return bool(done.changes)

    assert [ran(), ran(), ran(test=True), ran(timeout=99)] == [True, False, False, False]
    assert [ran("b"), ran()] == [True, True]
    daemon.restart()
    assert not ran()

    (gate.folder / "fail").touch()
    assert ran(envelope={"triggered": True})
    (gate.folder / "fail").unlink()
    assert [ran(), ran()] == [True, False], "a repeat that failed must be tried again"

    engine.server.load(image, images.busybox([images.file("version", "2")]))
    assert [ran(), ran()] == [True, False]
    stored = b"".join(path.read_bytes() for path in daemon.state_dir.rglob("*") if path.is_file())
    assert secret.encode() not in stored + daemon.log().encode()


def test_a_watch_is_owed_its_run_after_a_failure_before_the_start(daemon, engine, gate):
    def call(state="job", triggered=False, **more):
        envelope = {"state": state, "triggered": triggered}
        return daemon.call("run_container", "test", once=True, envelope=envelope, **gate.args(), **more)

    first = daemon.begin("run_container", "test", once=True, **gate.args())
    gate.reached()
    assert "another job" in call(triggered=True, timeout=0.1).comment
    gate.open()
    assert first.result().result is True
    assert call("bystander").changes == {}
    assert [bool(call(test=test).changes) for test in (True, False, False)] == [True, True, False]

    absent = "containerd" if engine.name == "docker" else "docker"
    assert call(triggered=True, runtime=absent, test=True).result is None
    assert call().changes == {}, "a dry run leaves no debt"
    assert call(triggered=True, runtime=absent).result is False
    daemon.restart()
    assert [bool(call().changes), bool(call().changes), gate.starts()] == [True, False, 3]


def test_the_command_line_runs_one_without_a_daemon(engine, short_tmp):
    words = [
        "run_container",
        "test",
        f"image={IMAGE}",
        "command=[sh, -c, 'echo $A; exit 3']",
        "environment=A=b",
    ]
    done = engine.daemon(short_tmp).cli(*words, "--local", "--json")
    assert (done.returncode, json.loads(done.stdout)["data"]["stdout"]) == (1, "b\n")
