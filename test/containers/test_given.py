"""Binds, volumes, limits, init and the host name."""

import socket

import pytest

from rig.docker import Docker
from rig.engines import IMAGE, Engine
from rig.process import unique, wait_until


def test_half_a_command_is_not_run(sh, tmp_path):
    done = sh("", command="touch /host/a\ntouch /host/b", binds=f"{tmp_path}:/host")
    assert (done.code, "sh -c '" in done.comment, list(tmp_path.iterdir())) == ("bad_argument", True, [])


def test_environment_may_be_the_lines_of_an_env_file(sh):
    assert sh('echo "$A|$B"', environment="A=1\n# why\nB='b c'\n").data["stdout"] == "1|b c\n"


def test_a_missing_read_only_source_is_an_error(sh, tmp_path):
    binds = [f"{tmp_path}/new:/out", f"{tmp_path}/mistyped:/in:ro"]
    for test in True, False:
        done = sh("true", binds=binds, test=test)
        assert (done.code, done.changes, f"{tmp_path}/mistyped" in done.comment) == ("not_found", {}, True)
    predicted = sh("true", binds=binds, test=True, envelope={"state": "backup"})
    assert (predicted.result, "an earlier state" in predicted.warnings[0]) == (None, True)
    assert list(tmp_path.iterdir()) == []


def test_docker_over_tcp_checks_a_read_only_source_itself(netns, short_tmp):
    (short_tmp / "file").write_text("bound\n")
    with (
        Docker(netns, tcp=True) as docker,
        Engine(docker).daemon(short_tmp / "daemon", docker_host=docker.tcp_host) as daemon,
    ):
        args = {"image": IMAGE, "command": "cat /in -", "stdin": "ok"}
        done = daemon.ok("run_container", "test", binds=f"{short_tmp}/file:/in:ro", **args)
        refused = daemon.call("run_container", "test", binds=f"{short_tmp}/mistyped:/in:ro", **args)
    assert (done.data["stdout"], done.data["log_complete"]) == ("bound\nok", True)
    assert ("does not exist" in refused.comment, (short_tmp / "mistyped").exists()) == (True, False)


def test_creating_a_source_is_a_change_even_if_the_run_fails(sh, tmp_path):
    source = tmp_path / "a/b"
    assert sh("true", binds=f"{source}:/out", test=True).changes["created"] == [str(source)]
    assert not source.parent.exists()
    failed = sh("", command="no-such-program", binds=f"{source}:/out")
    assert (failed.result, failed.changes, source.is_dir()) == (False, {"created": [str(source)]}, True)
    assert "created" not in sh("true", binds=f"{source}:/out").changes


def test_binds_may_be_a_map(sh, tmp_path):
    (tmp_path / "file").write_text("bound\n")
    binds = {str(tmp_path): {"bind": "/in", "ro": True}, f"{tmp_path}/out": "/out"}
    done = sh("cp /in/file /out; touch /in/file", binds=binds)
    assert ((tmp_path / "out/file").read_text(), "Read-only" in done.data["stderr"]) == ("bound\n", True)


def test_a_named_volume_outlives_its_run_or_is_refused(sh, engine):
    name = unique("volume")
    if engine.name == "containerd":
        refused = sh("true", binds=f"{name}:/data", test=True)
        assert (refused.code, "bind an absolute path" in refused.comment) == ("bad_argument", True)
        return
    assert sh("true", binds=f"{name}:/data:ro").code == "not_found"
    try:
        assert sh("echo kept >/data/f", binds=f"{name}:/data").changes["created"] == [f"volume {name}"]
        again = sh("cat /data/f", binds={name: {"bind": "/data", "mode": "ro"}})
        assert (again.data["stdout"], "created" in again.changes) == ("kept\n", False)
    finally:
        engine.server.cli("volume", "rm", "--force", name)


def test_ulimits_and_cpus_hold(daemon, engine, gate):
    args = gate.args("ulimit -Sn; ulimit -Hn; ulimit -c") | {"ulimits": ["nofile=100:200", "core=0"]}
    pending = daemon.begin("run_container", "test", cpus=0.5, **args)
    gate.reached()
    share = engine.cpu_share(*wait_until(engine.running, "the engine to list it"))
    gate.open()
    assert (share, pending.result().data["stdout"].split()) == (0.5, ["100", "200", "0"])


def test_a_limit_above_the_hosts_cpus_is_no_error(sh):
    assert sh("echo ran", cpus=4096).data.get("stdout") == "ran\n"


def test_init_is_process_1_and_passes_on_the_exit_code(sh):
    done = sh("echo $PPID; exit 7", init=True)
    assert (done.data.get("stdout", done.comment), done.data["exit_code"]) == ("1\n", 7)
    assert sh("echo $$", init=False).data["stdout"] == "1\n"


@pytest.mark.parametrize(
    ("args", "name"),
    [
        ({}, None),
        ({"hostname": "db-1", "user": "app"}, "db-1"),
        ({"network_mode": "host"}, socket.gethostname()),
    ],
)
def test_the_host_name_is_the_same_everywhere(sh, args, name):
    names = sh(
        "hostname; cat /etc/hostname; tr '\\0' '\\n' </proc/1/environ | sed -n s/^HOSTNAME=//p", **args
    )
    first, *others = names.data["stdout"].split()
    assert others == [name or first] * 2 == [first] * 2
