import pytest

from rig.contract import check_contract
from rig.process import run, wait_until
from rig.units import gated, web_server

TRIGGERED = {"triggered": True}


def ensure(client, unit, **args):
    return client.ok("ensure_service", unit.name, **{"stable_for": 0.2, **args})


def test_contract(client, make_unit):
    unit = make_unit()
    made = check_contract(client, "ensure_service", unit.name, unit.observe, stable_for=0.2)
    assert made.changes == {"enabled": True, "started": True}
    assert made.data["started"] is True
    assert unit.observe()[:2] == (1, "enabled")


def test_enable_false_disables_and_a_restart_leaves_it(client, make_unit):
    unit = make_unit()
    ensure(client, unit)
    assert ensure(client, unit, enable=False).changes == {"enabled": False}
    assert list(client.ok("restart_service", unit.name, stable_for=0).changes) == ["restarted"]
    assert unit.observe()[:2] == (2, "disabled")


def test_a_link_removed_behind_systemds_back_is_made_again(host, client, make_unit):
    unit = make_unit()
    ensure(client, unit)
    host.path(f"/etc/systemd/system/multi-user.target.wants/{unit.name}.service").unlink()
    assert ensure(client, unit).changes == {"enabled": True}


def test_a_changed_unit_file_is_reloaded(host, client, make_unit):
    unit = make_unit()
    ensure(client, unit)
    unit.define("ExecStart={dir}/sleep infinity\nRestart=always")
    made = check_contract(
        client, "ensure_service", unit.name, lambda: host.unit(unit.name, "Restart"), stable_for=0
    )
    assert made.changes == {"reloaded": True}
    assert unit.starts == 1


@pytest.mark.parametrize("how", ["first-drop-in", "override-in-etc", "older-file"])
def test_a_restart_uses_unit_files_that_systemd_overlooks(host, client, make_unit, how):
    unit = make_unit("Type=exec\nExecStart={dir}/sleep infinity")
    path, text = unit.file, host.path(unit.file).read_text()
    if how == "first-drop-in":
        path, text = f"{unit.file}.d/edit.conf", "[Service]\n"
    if how == "override-in-etc":
        host.sh(f"mv {unit.file} /usr/lib/systemd/system/")
    ensure(client, unit)
    host.write(path, text + "Environment=EDITED=1\n")
    if how == "older-file":
        host.sh(f"touch -d 2001-01-01 {unit.file}")
    for test in True, False:
        assert set(ensure(client, unit, envelope=TRIGGERED, test=test).changes) == {"reloaded", "restarted"}
    assert "EDITED=1" in host.path(f"/proc/{host.unit(unit.name, 'MainPID')}/environ").read_text()
    assert set(ensure(client, unit, envelope=TRIGGERED).changes) == {"restarted"}


def test_a_linked_unit_and_an_instance_are_enabled(host, client, make_unit):
    linked, template = make_unit(), make_unit()
    host.sh(f"mv {linked.file} {linked.dir}; systemctl link {linked.dir}/{linked.name}.service")
    host.sh(f"mv {template.file} /etc/systemd/system/{template.name}@.service")
    template.name += "@one"
    for unit in linked, template:
        check_contract(client, "ensure_service", unit.name, unit.observe, stable_for=0)
        assert unit.observe()[:2] == (1, "enabled")


@pytest.mark.parametrize(
    "probe",
    [
        "http://127.0.0.1:8301/open",
        "tcp://127.0.0.1:8301",
        {"command": "busybox wget -q -O /dev/null http://127.0.0.1:8301/open"},
    ],
    ids=["http", "tcp", "command"],
)
def test_blocks_until_usable_and_fails_at_the_deadline_if_never(client, make_unit, probe):
    unit = make_unit(gated(web_server("127.0.0.1:8301")))
    pending = client.begin("ensure_service", unit.name, probe=probe, stable_for=0)
    pending.wait_for_progress("the probe")
    unit.write("open")
    assert pending.result().result is True

    unit.node.path(f"{unit.dir}/open").unlink()
    unit.systemctl("restart")
    never = client.fails_late("ensure_service", unit.name, probe=probe, stable_for=0, saying="the probe")
    assert (never.result, never.code) == (False, "timeout")


def test_an_error_status_fails_a_probe_and_its_secrets_stay_out(client, make_unit):
    unit = make_unit("ExecStart=" + web_server("127.0.0.1:8302"))
    probe = "http://admin:hunter22@127.0.0.1:8302/absent?token=hunter22"
    pending = client.begin("ensure_service", unit.name, probe=probe, stable_for=0)
    pending.wait_for_progress("404")
    unit.write("absent")
    assert pending.result().result is True
    assert "hunter22" not in str(pending.progress)
    assert unit.node.run(["grep", "-r", "hunter22", "/var/lib/saltbridge"], check=False).returncode == 1


def test_a_crash_loop_fails_early_with_the_journal(client, make_unit):
    unit = make_unit(
        "ExecStart=/bin/sh -c 'echo bad flag; sleep 0.2; exit 3'\nRestart=always\nRestartSec=0.2\n"
        "[Unit]\nStartLimitIntervalSec=0"
    )
    result = client.call("ensure_service", unit.name, stable_for="1m", timeout="10m")
    assert (result.result, result.code) == (False, "unhealthy")
    assert "crash loop" in result.comment and "bad flag" in result.comment
    assert result.changes == {"enabled": True, "started": True}


def test_a_unit_that_exits_fails_with_its_status(client, make_unit):
    unit = make_unit("ExecStart=/bin/sh -c 'exit 7'")
    result = client.call("ensure_service", unit.name, stable_for="1m")
    assert result.code == "unhealthy" and "exited with status 7" in result.comment


def test_one_early_crash_is_not_a_loop(client, make_unit):
    script = "[ -e {dir}/once ] && exec sleep infinity; touch {dir}/once; exit 1"
    unit = make_unit(f"ExecStart=/bin/sh -c '{script}'\nRestart=always")
    ensure(client, unit, stable_for=1, probe={"command": ["grep", "-zqP", r"\n\n", f"{unit.dir}/starts"]})
    assert unit.starts == 2


def test_time_before_the_call_counts_towards_stable_for(client, make_unit):
    unit = make_unit()
    first = ensure(client, unit, stable_for=2)
    assert any("not yet been up" in step["message"] for step in first.progress)
    assert ensure(client, unit, stable_for=2).progress == []


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("ConditionPathExists=/absent", "conditions is not met"),
        ("Requires={other}\nAfter={other}", "requires failed"),
    ],
)
def test_a_start_that_never_happens_is_a_failure(client, make_unit, lines, cause):
    other = make_unit("Type=oneshot\nExecStart=/bin/false")
    unit = make_unit("ExecStart=/bin/sleep infinity\n[Unit]\n" + lines.format(other=f"{other.name}.service"))
    result = client.call("ensure_service", unit.name, enable=False)
    assert (result.result, result.changes, result.data["started"]) == (False, {}, False)
    assert cause in result.comment


def test_units_that_cannot_be_used(host, client, make_unit):
    assert client.call("ensure_service", "absent").code == "not_found"
    assert client.call("ensure_service", "absent", test=True).code == "not_found"
    foreseen = client.call("ensure_service", "absent", test=True, envelope={"state": "absent"})
    assert (foreseen.result, foreseen.changes) == (None, {"started": True})
    assert "masked" in client.call("ensure_service", "systemd-logind").comment
    assert client.call("ensure_service", make_unit("Type=simple").name).code == "refused"
    for args in {"name": "../x"}, {"name": "x", "probe": "8080"}, {"name": "x", "probe": {"tcp": "nowhere"}}:
        assert client.call("ensure_service", **args).code == "bad_argument"


def test_a_running_but_disabled_unit_is_enabled_and_restarted_once(client, make_unit):
    unit = make_unit()
    unit.systemctl("start")
    result = ensure(client, unit, envelope=TRIGGERED)
    assert set(result.changes) == {"enabled", "restarted"}
    assert unit.observe()[:2] == (2, "enabled")


def test_restarts_do_not_run_into_the_start_limit(client, make_unit):
    unit = make_unit("ExecStart={dir}/sleep infinity\n[Unit]\nStartLimitBurst=2\nStartLimitIntervalSec=1h")
    for _ in range(4):
        client.ok("restart_service", unit.name, stable_for=0)
    assert unit.starts == 4


@pytest.mark.parametrize("known", [True, False], ids=["recorded", "never-seen"])
@pytest.mark.parametrize("how", ["rename", "move-aside", "turn-link"])
def test_a_replaced_binary_restarts_once(host, client, make_unit, how, known):
    unit = make_unit("Type=exec\nExecStart={dir}/current infinity")
    host.path(f"{unit.dir}/current").symlink_to("sleep")
    if known:
        ensure(client, unit)
    else:
        unit.systemctl("start")
    if how == "move-aside":
        host.sh(f"mv {unit.dir}/sleep {unit.dir}/sleep.old")
    unit.replace_binary("next" if how == "turn-link" else "sleep")
    if how == "turn-link":
        host.sh(f"ln -sfn next {unit.dir}/current")
    made = check_contract(client, "ensure_service", unit.name, unit.observe, stable_for=0.2)
    assert "was replaced" in made.changes["restarted"]
    assert unit.starts == 2


def test_a_wrapper_is_not_taken_for_a_replaced_binary(client, make_unit):
    unit = make_unit("ExecStart={dir}/wrapper")
    script = f"#!/bin/sh\nexec {unit.dir}/sleep infinity\n"
    unit.write("wrapper", script, 0o755)
    ensure(client, unit, probe={"command": ["pgrep", "-f", f"^{unit.dir}/sleep"]})
    assert ensure(client, unit).changes == {}
    unit.replace_binary()
    assert ensure(client, unit).changes == {"restarted": f"{unit.dir}/sleep was replaced"}
    unit.write("wrapper", script + "# edited\n", 0o755)
    assert ensure(client, unit).changes == {"restarted": f"{unit.dir}/wrapper changed"}


def test_a_binary_that_is_moved_aside_behind_a_wrapper_is_noticed(host, client, make_unit):
    unit = make_unit("ExecStart=/usr/bin/env {dir}/sleep infinity")
    ensure(client, unit, probe={"command": ["pgrep", "-f", f"^{unit.dir}/sleep"]})
    host.sh(f"mv {unit.dir}/sleep {unit.dir}/sleep.old")
    assert ensure(client, unit).changes == {}
    unit.replace_binary()
    assert ensure(client, unit).changes == {"restarted": f"{unit.dir}/sleep was replaced"}


@pytest.mark.parametrize("edit", ["true", "chmod u+s", "chown 1", "setcap cap_net_raw+p"])
def test_an_exact_copy_of_the_binary_restarts_nothing(host, client, make_unit, edit):
    unit = make_unit("Type=exec\nExecStart={dir}/sleep infinity")
    ensure(client, unit)
    host.sh(f"cd {unit.dir}; cp -p sleep copy")
    run([*edit.split(), host.path(f"{unit.dir}/copy")])
    host.sh(f"cd {unit.dir}; mv copy sleep")
    assert [bool(ensure(client, unit).changes) for _ in range(2)] == [edit != "true", False]


def test_an_edit_that_is_undone_after_a_restart_by_hand_is_not_left_running(client, make_unit):
    unit = make_unit()
    args = {"restart_on": unit.write("settings", "one")}
    ensure(client, unit, **args)
    unit.systemctl("restart")
    assert ensure(client, unit, **args).changes == {}

    unit.write("settings", "two")
    unit.systemctl("restart")
    assert ensure(client, unit, test=True, **args).changes
    unit.write("settings", "one")
    assert ensure(client, unit, **args).changes == {"restarted": f"{unit.dir}/settings changed"}


def test_restart_on_goes_by_content(host, client, make_unit):
    unit = make_unit()
    args = {"restart_on": [unit.write("settings", "one"), f"{unit.dir}/drop-ins"], "stable_for": 0.2}
    assert "does not exist" in ensure(client, unit, **args).warnings[0]
    unit.write("settings", "one")
    assert ensure(client, unit, **args).changes == {}

    host.sh(f"cd {unit.dir}; echo two >settings; touch -d 2001-01-01 settings")
    made = check_contract(client, "ensure_service", unit.name, unit.observe, **args)
    assert made.changes == {"restarted": f"{unit.dir}/settings changed"}
    unit.write("drop-ins/a")
    assert ensure(client, unit, **args).changes == {"restarted": f"{unit.dir}/drop-ins changed"}
    assert unit.starts == 3


def test_a_file_first_seen_restarts_a_unit_that_started_before_it_was_written(client, make_unit):
    unit = make_unit()
    ensure(client, unit)
    settings = unit.write("settings", "new")
    assert ensure(client, unit, restart_on=settings).changes == {"restarted": f"{settings} changed"}
    assert ensure(client, unit, restart_on=settings).changes == {}


def test_restart_on_across_runs_that_others_started(client, make_unit):
    unit = make_unit()
    settings = unit.write("settings", "one")
    unit.systemctl("start")
    adopted = ensure(client, unit, restart_on=settings, enable=False)
    assert adopted.changes == {} and "taken to have started with" in adopted.comment

    unit.systemctl("restart")
    assert ensure(client, unit, restart_on=settings, enable=False).changes == {}
    unit.systemctl("restart")
    unit.write("settings", "two")
    assert "restarted" in ensure(client, unit, restart_on=settings).changes

    unit.write("settings", "three")
    client.ok("restart_service", unit.name, stable_for=0)
    assert ensure(client, unit, restart_on=settings).changes == {}


@pytest.mark.parametrize("recordable", [True, False], ids=["tcp-probe", "command-probe"])
def test_a_restart_is_not_repeated_after_a_crash(client, make_unit, crash_daemon, recordable):
    unit = make_unit(gated(web_server("127.0.0.1:8303")))
    settings = unit.write("settings", "one")
    ensure(client, unit, restart_on=settings)
    unit.write("settings", "two")
    probe = "tcp://127.0.0.1:8303" if recordable else {"command": ["test", "-e", f"{unit.dir}/open"]}
    args = {"probe": probe, "restart_on": settings, "stable_for": 0}
    pending = client.begin("ensure_service", unit.name, envelope=TRIGGERED, **args)
    pending.wait_for_progress("the probe")
    crash_daemon()
    pending = client.resend(pending)
    if recordable:
        pending.wait_for_progress("the probe")
    unit.write("open")
    result = pending.result()
    assert (result.result, result.code) == ((True, None) if recordable else (False, "interrupted"))
    assert "restarted" in result.changes and result.data["started"] is True
    assert ensure(client, unit, **args).changes == {}
    assert unit.starts == 2


def test_a_crash_during_a_wait_loses_no_change(client, make_unit, crash_daemon):
    unit = make_unit(gated(web_server("127.0.0.1:8304")))
    unit.systemctl("start")
    pending = client.begin("ensure_service", unit.name, probe="tcp://127.0.0.1:8304", stable_for=0)
    pending.wait_for_progress("the probe")
    crash_daemon()
    unit.write("open")
    result = client.resend(pending).result()
    assert (result.result, result.changes, unit.starts) == (True, {"enabled": True}, 1)


def test_the_daemon_restarts_itself_once(host, client):
    before = host.unit("saltbridge", "InvocationID")
    pending = client.begin("restart_service", "saltbridge", stable_for=0)
    wait_until(lambda: host.unit("saltbridge", "InvocationID") != before, "a new daemon")
    second = host.unit("saltbridge", "InvocationID")
    result = client.resend(pending).result()
    assert result.result is True, result
    assert result.data["invocation"] == second == host.unit("saltbridge", "InvocationID")


@pytest.mark.parametrize("upset", ["daemon-reexec", "restart dbus.service"])
def test_a_wait_outlasts_its_connection_to_systemd(host, client, make_unit, upset):
    unit = make_unit()
    probe = {"command": ["test", "-e", f"{unit.dir}/open"]}
    pending = client.begin("ensure_service", unit.name, probe=probe, stable_for=0)
    pending.wait_for_progress("the probe")
    host.sh(f"systemctl {upset}")
    unit.write("open")
    result = pending.result()
    assert result.result is True, result


def test_a_rollback_names_the_unit_that_runs_the_file_and_the_state_that_installs_it(client, host, make_unit):
    unit, bystander = make_unit(), make_unit()
    unit.replace_binary("newer")
    archive, program = f"{unit.dir}/newer", f"{unit.dir}/sleep"
    client.ok("extract", program, archive=archive, mode="0755", envelope={"state": "the program"})
    host.sh(f"systemctl daemon-reload; systemctl start {unit.name} {bystander.name}")
    pid = host.unit(unit.name, "MainPID")
    wait_until(lambda: host.run(["readlink", f"/proc/{pid}/exe"]).stdout.strip() == program, "the program")
    data = client.ok("rollback", program).data
    assert (data["units"], data["reinstalled_by"]) == ([f"{unit.name}.service"], ["the program"])
