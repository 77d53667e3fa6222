"""The life of a run, against a stand-in for the minions: failures, pauses, aborts, kills and hooks."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.fleet import Site, states
from rig.process import wait_until

COMPUTE = ["cmp1", "cmp2", "cmp3"]
ALL_DONE = dict.fromkeys(COMPUTE, "done")
SOON = "50ms"


def command(line):
    return {"function": "cmd.run", "args": line}


HOOKS = [
    {"name": "storage", "before": command("set {node}"), "after": command("unset {node}")},
    {"name": "monitoring", "before": "silence", "after": "unsilence"},
]


@pytest.fixture
def aside():
    """Calls a function in another thread, as another terminal would."""
    with ThreadPoolExecutor() as pool:
        yield pool.submit


@pytest.fixture
def refused(load):
    errors = (load("rollout.errors").RolloutError, load("rollout.values").PolicyError)
    return lambda text: pytest.raises(errors, match=text)


def test_the_steps_around_a_node_come_in_their_order(site):
    run = site.start(compute="cmp1", sls="kernel", reboot=True, hooks=HOOKS, slots={"before_drain": "early"})
    assert [what for _, what in site.world.calls if not what.startswith(("compile", "check_"))] == [
        *("download", "early", "cluster_health", "run set cmp1", "silence", "drain cmp1"),
        *("kernel", "reboot", "ensure_kubelet"),
        *("uncordon cmp1", "unsilence", "run unset cmp1", "wait_evicted cmp1", "cluster_health"),
    ]
    assert run == site.status()
    node = run["nodes"]["cmp1"]
    assert (run["state"], node["state"], node["step"]) == ("done", "done", None)
    assert node["started"] <= node["ended"] and "drain" in [step["step"] for step in node["steps"]]


@pytest.mark.parametrize(
    ("plan", "settings", "boots"),
    [
        ("states", {}, [0, 1, 0]),
        ("states", {"reboot": False}, [0, 0, 0]),
        ("states", {"reboot": "True"}, [1, 1, 1]),
        ("reboot", {}, [1, 1, 1]),
        ("reboot", {"reboot": "if_needed"}, [0, 1, 0]),
    ],
)
def test_a_node_is_rebooted_if_asked_or_needed(site, plan, settings, boots):
    site.world.needs_reboot = {"cmp2"}
    assert site.start(plan, **settings)["state"] == "done"
    assert [site.world.boots[minion] for minion in COMPUTE] == boots
    assert len(site.did("drain")) == (sum(boots) if plan == "reboot" else 3)


def test_a_node_that_does_not_come_back_fails(site):
    site.fleet.before["cmp1", "reboot"] = lambda _: setattr(site.fleet, "_job", lambda *_: {"outcome": None})
    run = site.start("reboot", reboot_timeout=SOON)
    assert "is not back after reboot_timeout" in run["reason"] and run["cordoned"] == ["cmp1"]


def test_a_slow_node_holds_up_no_other(site, aside):
    slow = site.hold("cmp1", "change")
    running = aside(site.start, at_once=2)
    slow.reached()
    wait_until(lambda: site.status()["counts"].get("done") == 2, "the other nodes")
    run = site.status()
    assert (run["state"], run["nodes"]["cmp1"]["step"], run["cordoned"]) == ("running", "apply", ["cmp1"])
    assert run["seconds_left"] is not None
    slow.release()
    assert (states(running.result()), site.world.most_out, site.world.tainted) == (ALL_DONE, 2, set())


def test_a_pause_lets_the_node_in_progress_return_and_a_resume_repeats_nothing(site, aside, refused):
    held = site.hold("cmp1", "change")
    running = aside(site.start)
    held.reached()
    assert site.world.tainted == set(COMPUTE)
    with refused("run-1 is running on this cluster"):
        site.start("reboot", control="ctl2", compute="cmp3")
    assert site.commands.pause(None)["requested"] == "pause"
    held.release()
    run = running.result()
    assert (run["state"], states(run)) == ("paused", {"cmp1": "done", "cmp2": "pending", "cmp3": "pending"})
    assert (site.world.cordons, site.world.tainted) == ({}, set())
    with refused("run-1 is paused on this cluster; resume it or abort it"):
        site.start()
    assert states(site.resume()) == ALL_DONE
    assert site.did("change") == ["cmp2 change", "cmp3 change"]
    assert [run["id"] for run in site.commands.list()["runs"]] == ["run-1"]


def test_a_resume_withdraws_a_pause_that_has_not_taken_effect(site, aside):
    held = site.hold("cmp1", "change")
    running = aside(site.start)
    held.reached()
    site.commands.pause(None)
    assert site.resume()["requested"] is None
    held.release()
    assert running.result()["state"] == "done"


def test_a_canary_pauses_the_run_once(site):
    assert site.start(at_once=3, canary={"pause": True})["counts"] == {"done": 1, "pending": 2}
    assert site.resume()["state"] == "done"


def test_a_failure_leaves_the_node_cordoned_and_runs_the_second_halves(site):
    site.world.failing = {("cmp2", "change")}
    run = site.start(hooks=HOOKS)
    assert (run["state"], states(run)) == ("failed", {"cmp1": "done", "cmp2": "failed", "cmp3": "pending"})
    assert run["reason"].startswith('cmp2 failed at "apply": change: it broke\ncmp2 stays cordoned.')
    assert run["nodes"]["cmp2"]["step"] == "apply"
    assert site.did("")[-3:-1] == ["cmp2 unsilence", "cmp2 run unset cmp2"]
    assert (run["cordoned"], run["pending_hooks"], site.status()["reason"]) == (["cmp2"], [], run["reason"])
    assert states(site.resume()) == ALL_DONE
    assert site.did("change") == ["cmp2 change", "cmp3 change"]


def test_a_first_half_that_fails_is_undone_and_the_node_is_not_drained(site):
    site.world.failing = {("cmp1", "run set cmp1")}
    assert site.start(hooks=HOOKS)["cordoned"] == []
    assert site.did("run", "silence", "unsilence", "drain") == ["cmp1 run set cmp1", "cmp1 run unset cmp1"]


def test_a_second_half_stays_pending_while_its_minion_is_silent(site):
    site.fleet.before["cmp1", "change"] = lambda _: site.world.silent.add("cmp1")
    assert site.start(hooks=HOOKS[:1])["pending_hooks"] == ["hook storage for cmp1"]
    site.world.silent.clear()
    assert site.start()["state"] == "done"
    assert site.did("run") == ["cmp1 run unset cmp1"]
    assert site.commands.status("run-1")["replaced_by"] == "run-2"


def test_nodes_that_are_out_together_share_a_hook_of_the_whole_cluster(site, aside):
    hook = {"before": command("set"), "after": command("unset"), "minion": "ctl1", "shared": True}
    held = site.hold("cmp1", "change")
    site.fleet.before["ctl1", "drain cmp2"] = lambda _: held.reached()
    running = aside(site.start, at_once=2, hooks={"noout": hook})
    held.reached()
    wait_until(lambda: site.status()["counts"].get("done") == 2, "the other nodes")
    assert site.did("run") == ["ctl1 run set"]
    held.release()
    running.result()
    assert site.did("run") == ["ctl1 run set", "ctl1 run unset"]


def test_max_failures_lets_the_others_go_on(site):
    site.world.failing = {("cmp1", "change")}
    run = site.start(max_failures=1, at_once=2)
    assert (run["state"], states(run)) == ("failed", {**ALL_DONE, "cmp1": "failed"})


def test_a_slot_has_a_deadline(site):
    site.hold("cmp1", "change")
    assert 'cmp1 failed at "apply": it had not ended' in site.start(slot_timeout=SOON)["reason"]
    site.hold("cmp1", "early")
    slots = {"before_drain": {"sls": "early", "timeout": SOON}}
    assert 'failed at "before_drain": it had not ended' in site.start(slots=slots)["reason"]


def test_an_abort_ends_a_run_at_once_and_says_what_is_cordoned(site, aside, refused):
    held = site.hold("cmp2", "change")
    running = aside(site.start, hooks=HOOKS)
    held.reached()
    run = site.commands.abort(None)
    assert (run["state"], run["cordoned"], running.result()["state"]) == ("aborted", ["cmp2"], "aborted")
    assert (
        site.did("await_idle", "run")[-2:] == ["cmp2 await_idle", "cmp2 run unset cmp2"]
        and not site.world.tainted
    )
    with refused("run-1 is aborted"):
        site.commands.resume("run-1", {}, False)


def test_an_abort_stops_the_drain_that_it_cuts_short(site, aside):
    held = site.hold("ctl1", "drain cmp1")
    aside(site.start)
    held.reached()
    assert site.commands.abort(None)["cordoned"] == ["cmp1"]
    assert "ctl1 cancel_drains" in site.did("cancel")


def test_an_abort_warns_of_a_drain_that_it_could_not_stop(site, aside):
    held = site.hold("ctl1", "drain cmp1")
    aside(site.start)
    held.reached()
    site.world.failing.add(("ctl1", "cancel_drains"))
    run = site.commands.abort(None)
    assert run["state"] == "aborted"
    assert any(warning.startswith("A drain may still be going on: ctl1") for warning in run["warnings"]), run


def test_a_failed_run_must_be_aborted_before_another_plan_can_start(site, refused):
    site.world.failing = {("cmp1", "change")}
    site.start()
    with refused("run-1 has failed, and left cmp1 cordoned"):
        site.start("reboot")
    assert site.commands.abort(None)["cordoned"] == ["cmp1"]
    assert site.start("reboot")["state"] == "done"


@pytest.mark.parametrize("then", ["resume", "abort"])
def test_a_run_whose_process_died_has_failed_and_its_second_halves_still_run(site, then):
    site.killed_at(("cmp2", "change"), lambda: site.start(hooks=HOOKS[:1]))
    with (site.folder / "rollout/run-1.jsonl").open("a") as record:
        record.write('{"nodes": {"cmp')
    run = site.status()
    assert (run["state"], states(run)) == ("failed", {"cmp1": "done", "cmp2": "failed", "cmp3": "pending"})
    assert "has died" in run["reason"] and run["cordoned"] == ["cmp2"]

    site.world.calls.clear()
    run = site.resume() if then == "resume" else site.commands.abort(None)
    assert site.did("run", "change")[0] == "cmp2 run unset cmp2"
    assert (run["pending_hooks"], site.world.tainted, "cmp1 change" in site.did("")) == ([], set(), False)
    assert site.status()["state"] == {"resume": "done", "abort": "aborted"}[then]


def test_a_node_is_not_rebooted_twice_for_a_run_that_died(site):
    site.killed_at(("cmp1", "ensure_kubelet"), lambda: site.start("reboot"))
    assert site.resume()["state"] == "done"
    assert site.world.boots["cmp1"] == 1


def test_a_detached_run_goes_on_by_itself_and_a_refusal_comes_back(site, refused):
    with refused("no minion matches db"):
        site.start(detach=True, compute="db")
    assert site.start(detach="True") == {"id": "run-1"}
    wait_until(lambda: site.status()["state"] == "done", "the run to end")
    assert not site.world.calls


def test_no_healthy_node_goes_while_another_is_out(site):
    site.world.cordons = {"ctl2": None}
    run = site.start(gate_timeout=SOON)
    assert "at_once is 1, and these are out: ctl2" in run["reason"] and not site.did("drain")
    assert site.resume(tolerate="ctl2")["state"] == "done"


def test_no_control_node_goes_while_another_is_down_but_that_one_may(site):
    site.world.down = {"ctl2"}
    assert site.start(update="control", limit="ctl1", at_once=2, gate_timeout=SOON)["state"] == "failed"
    assert not site.did("drain")
    assert site.start(update="control")["state"] == "done"
    assert site.did("drain") == ["ctl1 drain ctl2", "ctl2 drain ctl1"]


def test_a_node_is_not_done_until_the_cluster_is_healthy_again(site):
    site.fleet.before["cmp1", "change"] = lambda _: setattr(site.world, "faults", "DNS is away")
    run = site.start(gate_timeout=SOON)
    assert states(run)["cmp1"] == "failed" and "DNS is away" in run["nodes"]["cmp1"]["reason"]
    assert (site.did("drain"), run["cordoned"]) == (["ctl1 drain cmp1"], [])


@pytest.mark.parametrize("trouble", ["silent", "cut_off"])
def test_the_calls_for_the_cluster_move_to_a_control_node_that_can_make_them(site, trouble):
    site.fleet.before["cmp1", "change"] = lambda _: getattr(site.world, trouble).add("ctl1")
    assert site.start()["state"] == "done"
    assert site.did("drain") == ["ctl1 drain cmp1", "ctl2 drain cmp2", "ctl2 drain cmp3"]


def test_a_silent_minion_stops_only_a_run_that_needs_it_and_can_be_excused(site, refused):
    site.world.silent = {"ctl1", "cmp2"}
    with refused("no answer from cmp2\n"):
        site.start()
    run = site.start(tolerate=["cmp2"])
    assert (run["state"], states(run)) == ("done", {**ALL_DONE, "cmp2": "skipped"})
    assert "ctl1 is left out of the checks: the minion did not answer" in run["warnings"]


@pytest.mark.parametrize("gone", ["cmp1", "cmp3"])
def test_a_node_that_vanishes_is_skipped(site, gone):
    def vanish(_):
        del site.world.kubelets[gone]
        site.world.silent.add(gone)

    site.fleet.before["cmp1", "change"] = vanish
    run = site.start()
    assert (run["state"], states(run)) == ("done", {**ALL_DONE, gone: "skipped"})


def test_nodes_are_chosen_by_label_or_by_name(site, refused):
    site.world.labels = {"cmp1": {"pool": "gpu"}, "cmp3": {"pool": "gpu"}}
    assert list(site.start(selector="pool=gpu")["nodes"]) == ["cmp1", "cmp3"]
    assert list(site.start(selector="pool=gpu", limit="cmp2, *3")["nodes"]) == ["cmp3"]
    with refused("limit names cpm1"):
        site.start(limit=["cpm1"])


def test_a_plan_changes_nothing_and_is_not_stored(site, load):
    settings = {"control": "ctl1", "compute": "cmp*", "sls": "change", "at_once": 2}
    del site.world.servers["ctl2"]
    plan = site.commands.plan("states", settings)
    assert {minion: node["wave"] for minion, node in plan["nodes"].items()} == dict(
        zip(["ctl1", *COMPUTE], [1, 2, 2, 3], strict=True)
    )
    assert "There will be downtime" in load("rollout.tables").describe(plan)
    assert (site.did("drain", "change", "avoid"), site.commands.list()) == ([], {"runs": []})


def test_settings_come_from_pillar_and_a_resume_keeps_what_the_run_is_for(site, refused):
    site.world.pillar = {
        "kube_upgrade": {"control": "ctl*", "compute": "cmp*", "at_once": 3},
        "rollout": {"update": "compute", "states": {"sls": "change"}, "reboot": {"at_once": 2}},
    }
    site.world.failing = {("cmp2", "change")}
    assert site.commands.start("states", {}, False, False)["counts"] == {"done": 1, "failed": 1, "pending": 1}
    site.world.pillar["rollout"] = {"states": {"sls": "other", "reboot": True}, "hooks": HOOKS[1:]}
    with refused("a run keeps its sls"):
        site.resume(sls="other")
    site.resume()
    assert site.did("change", "other", "reboot", "silence")[:2] == ["cmp2 silence", "cmp2 change"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"atonce": 2}, "the plan states has the unknown key atonce"),
        ({"overrides": {}}, "unknown key overrides"),
        ({"sls": None}, "sls is not set"),
        ({"update": ["workers"]}, "update must list control, compute or both"),
        ({"reboot": "maybe"}, "reboot must be true, false or if_needed"),
        ({"slot_timeout": "soon"}, "slot_timeout must be seconds"),
        ({"hooks": [{"before": "a", "afterwards": "b"}]}, "hook 1 has the unknown key afterwards"),
        ({"detach": "perhaps"}, "detach must be true or false"),
        ({"plan": "kernel"}, "name a plan: kubernetes, states, reboot"),
    ],
)
def test_a_mistake_is_refused_before_any_minion_is_asked(site, refused, settings, message):
    with refused(message):
        site.start(**settings)
    assert not site.world.sent


def test_no_secret_is_stored_and_a_resume_still_has_it(site):
    site.world.failing = {("cmp1", "change"), ("cmp1", "run login hunter22")}
    site.start(pillar={"password": "hunter22"}, hooks=[{"after": command("login hunter22")}])
    files = list((site.folder / "rollout").iterdir())
    assert len(files) > 2 and not [path for path in files if "hunter22" in path.read_text()]
    site.resume()
    assert site.world.pillars["cmp3", "change"]["password"] == "hunter22"
    assert not list((site.folder / "rollout").glob("*.settings"))


def test_a_run_of_a_newer_format_or_with_damage_is_refused(site, refused):
    site.start()
    path = site.folder / "rollout/run-1.jsonl"
    first, rest = path.read_text().split("\n", 1)
    assert json.loads(first)["run"]["format"] == 1
    path.write_text(first.replace('"format": 1', '"format": 2') + "\n" + rest)
    with refused("written by a newer saltbridge"):
        site.status()
    path.write_text(f"{first}\n?{rest}")
    with refused("run-1.jsonl is damaged"):
        site.status()


def test_the_masters_work_grows_in_step_with_the_nodes(load, hurried, tmp_path):
    def work(size):
        (folder := tmp_path / str(size)).mkdir()
        site = Site(load, folder, ["ctl1", *(f"cmp{number}" for number in range(size))])
        assert site.start()["counts"] == {"done": size}
        return (folder / "rollout/run-1.jsonl").stat().st_size

    assert work(80) < 4.4 * work(20)


def test_a_command_that_fails_is_shown_with_the_end_of_its_output(site):
    changes = {"retcode": 3, "stdout": "", "stderr": "noise\n" * 50 + "the cause"}
    state = {"cmd_|-id_|-name_|-run": {"result": False, "comment": "Command run", "changes": changes}}
    site.fleet._states = lambda *_, **__: state
    reason = site.start()["reason"]
    assert "id: Command run, and exited with 3" in reason and "noise\nthe cause\n" in reason
    assert reason.count("noise") == 9
