"""What follows a run that went wrong, and targets that do not fit the cluster, against the stand-in."""

import pytest

from rig.fleet import KUBELET, Refusal, states

SOON = "50ms"
HOOK = {"name": "storage", "before": "silence", "after": "unsilence"}


def test_a_control_node_that_answers_again_is_upgraded_on_resume(site):
    site.world.servers["ctl2"] = "v1.34.3"
    site.world.silent, site.world.failing = {"ctl2"}, {("cmp2", "runtime")}
    assert site.upgrade(tolerate="ctl2")["result"] is False and site.did("addons")
    site.world.silent.clear()
    run = site.resume()
    assert (run["state"], run["counts"], site.did("addons")) == ("done", {"done": 5}, [])


@pytest.mark.parametrize("image", ["node:v1.33.4", "node:v1.34.4"])
def test_a_node_that_an_upgrade_left_cordoned_does_not_bar_a_run_with_other_images(site, image):
    site.world.failing = {("cmp2", "restart_kubelet 1.34")}
    site.upgrade()
    result = site.upgrade(overrides={KUBELET: image}, gate_timeout=SOON)
    assert result["result"] is True, result["comment"]
    assert [call.split()[-1] for call in site.did("drain")][:3] == ["cmp2", "ctl1", "ctl2"]
    assert (site.world.cordons, site.world.most_out) == ({}, 1)


def test_a_new_upgrade_finishes_a_node_that_failed_after_its_uncordon(site):
    def never_back(*_, name, **__):
        if name == "cmp3":
            raise Refusal("web has 0 of 1 pods", "timeout")

    site.fleet._wait_evicted = never_back
    assert 'cmp3 failed at "workloads"' in site.upgrade()["comment"]
    assert 'cmp3 failed at "workloads"' in site.upgrade()["comment"]


def test_a_new_run_may_mend_the_node_whose_pods_failed_the_last(site):
    healthy, broken = site.fleet._cluster_health, set()

    def health(minion, tolerate, **args):
        site.world.faults = "kube-proxy is down on cmp2" if broken - set(tolerate) else ""
        return healthy(minion, tolerate, **args)

    site.fleet._cluster_health = health
    site.fleet.before["cmp2", "change"] = lambda _: broken.add("cmp2")
    assert states(site.start(gate_timeout=SOON))["cmp2"] == "failed"
    site.fleet.before["cmp2", "cure"] = lambda _: broken.clear()
    assert site.start(sls="cure", gate_timeout=SOON)["state"] == "done"
    assert site.did("cure")[0] == "cmp2 cure"


@pytest.mark.parametrize("cordons", [{}, {"cmp1": None}])
def test_a_node_left_out_of_its_load_balancers_is_named_with_the_way_back(site, cordons):
    site.world.cordons, site.world.failing = dict(cordons), {("cmp1", "change")}
    for run in site.start(), site.commands.abort(None):
        (warning,) = run["warnings"]
        assert "cmp1" in warning and "load balancers" in warning
        assert "salt ctl1 saltbridge.uncordon NODE owner=rollout" in warning


def test_a_run_that_passes_over_a_node_left_cordoned_says_so(site):
    site.world.failing = {("cmp1", "change")}
    site.start()
    run = site.start(limit="cmp2", at_once=2)
    assert run["state"] == "done" and "cmp1" in run["warnings"][0]
    assert site.start()["warnings"] == []


def test_the_taints_of_a_run_that_died_are_announced_and_then_removed(site):
    site.killed_at(("cmp2", "change"), site.start)
    assert any("taint" in warning for warning in site.status()["warnings"])
    site.world.silent = {"cmp3"}
    assert site.resume(tolerate="cmp3")["state"] == "done"
    assert not site.world.tainted


def test_a_run_whose_settings_cannot_be_stored_does_not_lock_the_cluster(site, load, monkeypatch):
    error = load("rollout.errors").RolloutError

    def unusable(_):
        raise error("cannot use rollout.key: Permission denied")

    with monkeypatch.context() as patch, pytest.raises(error, match="Permission denied"):
        patch.setattr(site.fleet, "encrypt", unusable)
        site.start()
    assert site.commands.abort(None)["state"] == "aborted"
    assert site.start()["state"] == "done"


def test_the_quorum_holds_when_control_names_only_one_of_several(site):
    site.world.dead_members = {"witness"}
    run = site.start("reboot", control="ctl1", update="control", tolerate="witness", gate_timeout=SOON)
    assert (run["state"], site.did("drain")) == ("failed", [])
    assert "cannot spare ctl1 while witness is down" in run["reason"]


def test_a_control_node_is_not_worked_on_as_a_compute_node(site, load):
    site.world.labels = {"ctl2": {"node-role.kubernetes.io/control-plane": ""}}
    with pytest.raises(
        load("rollout.errors").RolloutError, match=r"compute targets ctl2, .* add it to control"
    ):
        site.start(control="ctl1", compute="*", at_once=2)
    assert site.start(control="ctl1", compute="*", limit="cmp*")["state"] == "done"


def test_callers_of_removed_apis_that_cannot_be_learned_are_announced(site):
    ask = site.fleet._check_api_servers

    def without_metrics(minion, upgrade_to=None, **args):
        data = ask(minion, **args)
        if upgrade_to:
            raise Refusal("cannot learn which APIs are in use: forbidden", "refused", data)
        return data

    site.fleet._check_api_servers = without_metrics
    assert "cannot learn which APIs are in use" in site.upgrade(test=True)["warnings"][0]


@pytest.mark.parametrize(("reported", "state"), [("old", "failed"), ("new", "done")])
def test_a_kubelet_that_is_no_unit_must_report_from_the_new_boot(site, reported, state):
    survey = site.fleet._survey_nodes

    def with_boot_ids(*words, **args):
        data = survey(*words, **args)
        return {**data, "nodes": {name: {**one, "boot_id": reported} for name, one in data["nodes"].items()}}

    site.fleet._survey_nodes = with_boot_ids
    site.fleet._identify = lambda minion, **_: {"node": minion, "kubelet": None}
    site.fleet._job = lambda *_: {"outcome": {"result": True, "changes": {}, "data": {"boot_id": "new"}}}
    assert states(site.start("reboot", reboot_timeout=SOON))["cmp1"] == state


@pytest.mark.parametrize("plan", ["states", "kubernetes"])
def test_a_node_is_not_drained_if_another_went_down_during_its_first_slot(site, plan):
    first = "cmp1" if plan == "states" else "ctl1"
    site.world.servers = dict.fromkeys(site.world.servers, "v1.34.3")
    site.fleet.before[first, "before_drain"] = lambda _: site.world.down.add("cmp3")
    settings = {"slots": {"before_drain": "before_drain"}, "gate_timeout": SOON}
    said = site.start(**settings)["reason"] if plan == "states" else site.upgrade(**settings)["comment"]
    assert "cmp3 is down" in said and site.did("drain") == []


def test_another_attempt_does_not_rotate_away_the_first_snapshot(site):
    site.world.failing = {("ctl1", "runtime")}
    paths = []
    for _ in range(2):
        site.upgrade()
        paths.append(site.status()["snapshot"]["path"])
    assert paths == ["/var/backups/etcd/rollout.db", "/var/backups/etcd/rollout.db.retry"]


@pytest.mark.parametrize(("blind", "said"), [({"ctl1"}, "ctl1 is down"), ({"ctl1", "ctl2"}, "refused")])
def test_a_control_node_that_cannot_reach_etcd_leaves_the_answer_to_another(site, blind, said):
    seeing = site.fleet._cluster_health

    def health(minion, **args):
        if minion in blind:
            checks = {"etcd": {"status": "failed", "detail": "connection refused"}}
            raise Refusal("connection refused", "unhealthy", {"checks": checks})
        return seeing(minion, **args)

    site.fleet._cluster_health, site.world.dead_members = health, {"ctl1"}
    notes = site.commands.plan("reboot", {"control": "ctl*", "compute": "cmp*"})["notes"]
    assert any(note.startswith("No healthy node starts") and said in note for note in notes), notes


def test_a_second_half_waits_for_the_work_that_outlived_the_master(site):
    site.lose_master_at("cmp3", "change")
    run = site.start(hooks=[HOOK])
    assert (run["state"], run["reason"]) == ("failed", "salt-master is not running")
    site.world.has_master = True
    assert site.resume()["state"] == "done"
    assert site.did("await_idle", "unsilence")[:2] == ["cmp3 await_idle", "cmp3 unsilence"]


def test_an_abort_stops_the_drain_that_outlived_the_master(site):
    site.lose_master_at("ctl1", "drain cmp1")
    assert site.start()["state"] == "failed"
    site.world.has_master = True
    assert site.commands.abort(None)["cordoned"] == ["cmp1"]
    assert "ctl1 cancel_drains" in site.did("cancel")


@pytest.mark.parametrize("lost", ["the answer", "the master"])
def test_nothing_is_taken_back_when_an_install_may_have_succeeded(site, lost):
    if lost == "the master":
        site.lose_master_at("cmp1", "confirm")
    else:
        site.fleet.before["cmp1", "confirm"] = lambda _: site.world.silent.add("cmp1")
    assert "old files" not in site.upgrade()["comment"]
    assert ("cmp1", "kube_upgrade_journal.restore") not in site.world.sent
    assert "install" in site.saved().moved["cmp1"]


@pytest.mark.parametrize("ending", ["resume", "abort"])
def test_a_run_is_not_done_while_a_second_half_is_pending(site, ending):
    site.fleet.before["cmp1", "change"] = lambda _: site.world.silent.add("cmp1")
    site.start(hooks=[HOOK])
    run = site.resume(tolerate="cmp1")
    assert (run["state"], states(run)["cmp3"]) == ("failed", "done")
    assert "hook storage for cmp1 has yet to run" in run["reason"]
    if ending == "abort":
        assert any("run it by hand" in warning for warning in site.commands.abort(None)["warnings"])
    else:
        site.world.silent.clear()
        assert (site.resume()["state"], site.did("unsilence")[0]) == ("done", "cmp1 unsilence")
