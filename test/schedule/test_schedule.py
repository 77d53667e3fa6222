"""The scheduler's rules, one at a time."""

import sys

import pytest

from rig.simulation import MONDAY, OWNER, Host, Rollout, World, runner

schedule, quorum = runner("schedule"), runner("quorum")


def cluster(controls=0, compute=4, **changed):
    minions = [f"ctl{n + 1}" for n in range(controls)] + [f"cmp{n + 1}" for n in range(compute)]
    return World([Host(minion, **changed.get(minion, {})) for minion in minions], {"db": 1, "web": 2})


def without(minion, rollout):
    """Leaves a node out of the run, as `limit` does."""
    rollout.progress.move(minion, "skipped", MONDAY)
    return rollout


def test_a_slow_node_holds_up_no_other():
    rollout = Rollout(cluster(compute=6, cmp1={"takes": 300}), at_once=2)
    assert (rollout.run().state, rollout.world.now - MONDAY) == ("done", 300)


def test_control_nodes_go_first_and_alone():
    rollout = Rollout(cluster(3), at_once="100%")
    assert rollout.decide().start == ["ctl1"]
    assert rollout.decide().reason == "the control node ctl1 is in progress"
    rollout.run()
    assert (rollout.started[:3], rollout.world.now - MONDAY) == (["ctl1", "ctl2", "ctl3"], 240)


@pytest.mark.parametrize(
    ("fault", "word"), [({"ready": False}, "not Ready"), ({"cordon": "admin"}, "cordoned")]
)
def test_a_node_that_is_out_counts_until_it_is_tolerated(fault, word):
    rollout = without("cmp4", Rollout(cluster(cmp4=fault), gate_timeout="2m"))
    decision = rollout.run()
    assert (decision.state, rollout.started, rollout.world.now - MONDAY) == ("failed", [], 120)
    assert f"node-cmp4 ({word})" in decision.reason and "tolerate" in decision.reason
    for name in "cmp4", "node-cmp4":
        assert without("cmp4", Rollout(cluster(cmp4=fault), tolerate=name)).run().state == "done"


def test_a_cordon_takes_a_slot_and_a_dead_node_shuts_the_gate():
    assert without("cmp4", Rollout(cluster(cmp4={"cordon": "admin"}), at_once=3)).decide().start == [
        "cmp1",
        "cmp2",
    ]
    assert "not healthy" in without("cmp4", Rollout(cluster(cmp4={"ready": False}), at_once=3)).decide().gate


def test_nodes_that_are_down_are_cured_first_unless_the_skew_forbids_it():
    down = {"cmp2": {"ready": False}, "cmp3": {"cordon": OWNER}}
    rollout = Rollout(cluster(1, **down))
    assert rollout.decide().down == {"cmp2"}
    assert (rollout.run().state, rollout.started[:3]) == ("done", ["cmp2", "cmp3", "ctl1"])
    assert Rollout(cluster(1, **down), control_leads=True).run().state == "failed"


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"ctl3": {"etcd": False}}, "etcd cannot spare node-ctl1 while node-ctl3 is down"),
        ({"ctl2": {"api": False}, "ctl3": {"api": False}}, "API servers cannot spare node-ctl1"),
    ],
)
def test_tolerate_never_costs_the_quorum(faults, words):
    rollout = Rollout(cluster(3, **faults), tolerate=list(faults), at_once=3)
    for minion in faults:
        without(minion, rollout)
    assert words in rollout.decide().waits["ctl1"]
    assert (rollout.run().state, rollout.started) == ("failed", [])


@pytest.mark.parametrize("dead", [{"etcd": False}, {"etcd": False, "api": False, "ready": False}])
def test_a_dead_member_may_be_mended_but_not_upgraded(dead):
    assert Rollout(cluster(3, ctl3=dead)).decide().start == ["ctl3"]
    upgrade = Rollout(cluster(3, ctl3=dead), control_leads=True)
    assert (upgrade.run().state, upgrade.started) == ("failed", [])


def test_downtime_is_announced_and_with_two_members_must_be_accepted():
    def notes(rollout):
        return " ".join(rollout.gates.notes(rollout.progress))

    single = Rollout(cluster(1))
    assert "There will be downtime" in notes(single) and "Zones do not apply" in notes(single)
    assert single.run().state == "done"
    pair = Rollout(cluster(2))
    assert "allow_downtime" in notes(pair) and "allow_downtime" in pair.run().reason
    assert Rollout(cluster(2), allow_downtime=True).run().state == "done"
    assert "downtime" not in notes(Rollout(cluster(3)))


def test_the_plan_says_when_at_once_leaves_no_room_for_max_failures():
    for at_once in 1, 2:
        rollout = Rollout(cluster(), at_once=at_once, max_failures=1)
        assert any("max_failures" in note for note in rollout.gates.notes(rollout.progress)) == (at_once == 1)


def test_a_member_on_no_known_node_may_be_on_any():
    peers = [quorum.Peer(name, "", name != "c") for name in "abc"]
    assert "while c is down" in quorum.etcd(peers).objection("ctl1", allow_downtime=True)
    assert not quorum.api(peers).objection("ctl1", allow_downtime=False)
    assert not quorum.api(peers[:1]).objection("ctl1", allow_downtime=False)


def test_one_zone_at_a_time():
    zones = {f"cmp{n + 1}": {"zone": zone} for n, zone in enumerate("abab")}
    rollout = Rollout(cluster(**zones), at_once=4)
    decision = rollout.decide()
    assert (decision.start, decision.waits["cmp2"]) == (["cmp1", "cmp3"], "zone a is in progress")


def test_nodes_are_chosen_so_that_budgets_do_not_clash():
    pods = {"cmp1": {"db": 1}, "cmp2": {"db": 1}, "cmp3": {"web": 3}, "cmp4": {"web": 1}}
    rollout = Rollout(cluster(**{minion: {"pods": each} for minion, each in pods.items()}), at_once=4)
    decision = rollout.decide()
    assert decision.start == ["cmp1", "cmp3"] and "budget db" in decision.waits["cmp2"]
    assert rollout.decide().start == []
    assert rollout.run().state == "done"


def test_a_budget_that_is_shut_bars_no_node_that_goes_alone():
    world = cluster(compute=3, cmp1={"pods": {"db": 1}}, cmp3={"pods": {"db": 1}, "drained": True})
    rollout = without("cmp3", Rollout(world))
    assert (rollout.run().state, rollout.started) == ("done", ["cmp2", "cmp1"])


def test_the_canary_soaks_and_then_pauses():
    rollout = Rollout(cluster(), at_once=3, canary={"soak": "10m", "pause": True})
    decision = rollout.run()
    assert (decision.state, decision.canary_pause, rollout.started) == ("paused", True, ["cmp1"])
    assert rollout.world.now - MONDAY == 660
    rollout.progress.canary_approved = True
    assert len(rollout.decide().start) == 3


def test_blocked_nodes_hide_none_behind_them_and_no_timeout_ends_their_wait():
    world = World([Host(f"cmp{n}", annotated=n < 50, busy=50 <= n < 99) for n in range(100)])
    rollout = Rollout(world, blockers=[{"annotation": "hold"}, {"function": "site.busy"}], gate_timeout=1)
    for _ in range(12):
        decision = rollout.decide()
        world.advance(30)
    assert (decision.state, rollout.started) == ("running", ["cmp99"])
    assert (decision.waits["cmp0"], decision.waits["cmp50"]) == ("annotated", "site.busy is true on cmp50")


def test_a_cluster_that_cannot_be_asked_starts_nothing():
    rollout = Rollout(cluster())
    rollout.world.silent = True
    assert "the minion did not answer" in rollout.run().reason
    assert rollout.started == []


def test_a_node_is_never_excused_from_its_own_closing_gate():
    rollout = Rollout(
        cluster(cmp1={"ready": False}, cmp2={"cordon": "admin"}), tolerate="cmp1", gate_timeout=0.1
    )
    assert rollout.decide().start == ["cmp1"]
    rollout.world.hosts["cmp2"].ready = False
    with pytest.raises(runner("errors").GateError, match=r"0\.1s\), node-cmp1 is broken$"):
        rollout.gates.await_health(rollout.progress, "cmp1")
    rollout.world.hosts["cmp1"].ready = True
    rollout.gates.await_health(rollout.progress, "cmp1")


@pytest.mark.parametrize(
    "settings", [{"at_once": 3}, {"at_once": 2, "soak": 500}, {"windows": "00:00-00:05"}]
)
def test_the_estimate_is_exact_for_nodes_that_are_alike(settings):
    rollout = Rollout(cluster(3, 8, cmp7={"zone": "b"}), **settings)
    assert schedule.time_left(rollout.progress, rollout.policy, MONDAY) is None
    rollout.decide()
    rollout.world.advance(60)
    expected = rollout.world.now + schedule.time_left(rollout.progress, rollout.policy, rollout.world.now)
    rollout.run()
    assert rollout.world.now == expected


def test_the_masters_work_grows_linearly():
    def work(nodes):
        """Counts the lines of the runner that are executed, and the nodes in the answers that it gets."""
        lines = 0

        def trace(frame, event, _):
            nonlocal lines
            lines += event == "line"
            return trace if "_runners" in frame.f_code.co_filename else None

        world = World([Host(f"cmp{n}", takes=60 + n % 7) for n in range(nodes)])
        rollout = Rollout(world, at_once=3)
        sys.settrace(trace)
        try:
            rollout.run(poll=1000)
        finally:
            sys.settrace(None)
        return lines / nodes, world.entries / nodes

    for small, large in zip(work(150), work(450), strict=True):
        assert large < 1.2 * small
