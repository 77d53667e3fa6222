"""once records, tools' outputs, and containers that run through the upgrade."""

import pytest

from rig import conformance
from rig.engines import IMAGE, Engine, Gate
from rig.release import UpgradedDaemon


@pytest.fixture(scope="module", params=["docker", "containerd"])
def engine(request):
    return Engine(request.getfixturevalue(request.param))


@pytest.fixture
def daemon(engine, netns, short_tmp):
    with UpgradedDaemon(short_tmp / "daemon", engine.config, netns.prefix) as started:
        yield started


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def test_what_ran_once_is_not_repeated(daemon, engine, tmp_path):
    many = {
        "entrypoint": ["sh"],
        "command": "-c 'echo $A >/tmp/out/made'",
        "environment": ["A=1", "B=<&>"],
        "user": "root",
        "group_add": [50],
        "working_dir": "/",
        "hostname": "box",
        "labels": {},
        "binds": [f"{tmp_path}:/tmp/out:rw,rprivate", "/etc/hostname:/name:ro"],
        "tmpfs": {"/scratch": "size=1m"},
        "devices": "/dev/null:/dev/void:rw",
        "network_mode": "none",
        "extra_hosts": {"db": "192.0.2.1"},
        "cap_drop": "NET_RAW",
        "mem_limit": "64m",
        "pids_limit": 50,
        "success_retcodes": [3, 0],
        "collect": {"/etc/group": tmp_path / "group"},
    }
    suite = engine.server.load("registry.test/conformance:stand-in", conformance.image())
    results = tmp_path / "e2e"
    calls = [
        ("run_container", "plain", {"image": IMAGE, "command": "true", "once": True}),
        ("run_container", "many", {"image": IMAGE, "once": True, **many}),
        ("run_conformance", "suite", {"image": suite, "skip": "DNS", "results_dir": results, "once": True}),
        ("install_tools", tmp_path / "tools", {"image": IMAGE, "tools_mount": "/out", "tools": [
            {"name": "random", "command": ["sh", "-c", "head -c 8 /dev/urandom >/out/random"]}
        ]}),
    ]  # fmt: skip
    for function, name, args in calls:
        assert daemon.ok(function, name, **args).changes
    daemon.upgrade()

    for test in True, False, False:
        assert [row["name"] for row in daemon.ok("list_once").data["records"]] == ["many", "plain", "suite"]
        for function, name, args in calls:
            assert daemon.ok(function, name, test=test, **args).changes == {}
    assert daemon.ok(
        "run_container", "plain", image=IMAGE, command="true", once=True, mem_limit="64m"
    ).changes


def test_a_watch_that_had_fired_still_runs_it(daemon):
    args = {"image": IMAGE, "command": "true", "once": True}
    daemon.ok("run_container", "migrate", **args)
    absent = {"image": "registry.test/absent:1", "pull": "never", "envelope": {"triggered": True}}
    assert daemon.call("run_container", "migrate", **args | absent).result is False
    daemon.upgrade()
    assert [bool(daemon.ok("run_container", "migrate", **args).changes) for _ in range(2)] == [True, False]


def test_a_running_container_is_adopted_and_not_started_again(daemon, gate, tmp_path):
    args = gate.args("echo before", "echo after; echo made >/f") | {
        "collect": {"/f": tmp_path / "f"},
        "once": True,
    }
    first = daemon.begin("run_container", "migrate", **args)
    gate.reached()
    first.wait_for_progress("Running as")
    daemon.kill()
    first = daemon.upgrade().resend(first)
    second = daemon.begin("run_container", "migrate", **args)
    second.wait_for_progress("waiting for")
    gate.open()
    assert (first.result().data["stdout"], (tmp_path / "f").read_text()) == ("before\nafter\n", "made\n")
    assert second.result().result is True
    assert gate.starts() == 1
