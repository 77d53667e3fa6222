"""Calico in an upgrade, and its migration, against a stand-in for the minions."""

import pytest

from rig.fleet import MINIONS, NEW

CALICO = {"kubernetes_calico_image": "calico/node:v3.1.3"}


def test_calicoctl_is_compared_with_the_cluster_only_after_the_last_node(site):
    site.upgrade(overrides=CALICO)
    assert site.world.skipped == [["client"]] * len(MINIONS) + [[]]
    assert site.did("uncordon", "calico_health")[-2:] == ["ctl1 uncordon cmp3", "ctl1 calico_health"]


def test_a_calicoctl_from_other_pillar_is_compared_too(site):
    survey = site.fleet._survey
    site.fleet._survey = lambda *words, **args: {**survey(*words, **args), "pending": {"calicoctl": "/c"}}
    site.world.names = {"install": "/c"}
    site.upgrade()
    assert site.world.skipped[-2:] == [["client"], []]


def test_a_failed_node_gets_its_old_calico_back_and_a_kubelet_even_if_that_fails(site):
    site.world.failing = {("ctl1", "install"), ("ctl1", "install as before")}
    comment = site.upgrade(overrides={**NEW, **CALICO})["comment"]
    calls = site.did("")
    assert calls[calls.index("ctl1 restore") + 1 : -1] == [
        "ctl1 calico_config as before",
        "ctl1 ensure_service",
        "ctl1 install as before",
        "ctl1 restart_kubelet v1.33.4",
    ]
    assert 'needs attention, because then ctl1 failed at "install without the overrides"' in comment


def test_calico_that_is_unhealthy_beforehand_is_a_warning(site):
    site.world.sick = {"cmp1"}
    assert site.upgrade(test=True)["warnings"] == ["Before the upgrade, on cmp1: bgp: a peer is down."]


def test_a_migration_that_would_leave_something_on_calico_2_is_refused(site):
    def refusal(**pillar):
        comment = site.upgrade(**{"overrides": CALICO, "calico_migration": True, **pillar})["comment"]
        assert not site.did("stage", "calico_start")
        return comment

    assert "slots:calico_config must name the states" in refusal(slots={})
    assert "cmp2, cmp3 would stay on Calico 2" in refusal(compute="cmp1")
    site.world.current = {"kubernetes_calico_cni_image": "calico/cni:v1.11.8"}
    assert "must name the Calico 3 images: kubernetes_calico_cni_image\n" in refusal()


def test_a_migration_that_fails_on_a_node_is_undone_and_aborted(site):
    site.world.failing = {("ctl2", "calico_config"), ("ctl1", "restore")}
    comment = site.upgrade(overrides=CALICO, calico_migration=True)["comment"]
    assert site.did("calico_", "restore")[-5:] == [
        "ctl2 calico_config",
        "ctl1 restore",
        "ctl2 restore",
        "ctl2 calico_config as before",
        "ctl1 calico_abort_migration",
    ]
    assert 'Then ctl1 failed at "Calico migration: restore files"' in comment
    assert not site.saved().nodes


@pytest.mark.parametrize(("failing", "runs"), [(("cmp1", "calico_config"), 1), (("cmp1", "runtime"), 0)])
def test_conformance_comes_first_again_only_if_the_last_rollout_was_undone(site, failing, runs):
    site.world.failing = {failing}
    pillar = {"overrides": {**NEW, **CALICO}, "calico_migration": True, "conformance": {"before": True}}
    assert site.upgrade(**pillar)["result"] is False
    site.world.phase = "not started" if runs else "completed"
    again = site.upgrade(**pillar)
    assert (len(site.did("run_conformance")), len(again.get("warnings", []))) == (runs, 1 - runs)


def test_calico_is_rolled_node_by_node_once_the_migration_is_complete(site):
    site.world.phase = "completed"
    site.upgrade(overrides=CALICO, calico_migration=True)
    assert not site.did("calico_start")
    assert site.did("drain", "calico_config")[:2] == ["ctl2 drain ctl1", "ctl1 calico_config"]
    assert len(site.did("drain")) == len(site.did("calico_config")) == len(MINIONS)


def test_a_migration_is_aborted_if_a_node_is_still_configured_for_etcds_v2_api(site):
    site.world.datastores = {"cmp2": "etcdv2"}
    comment = site.upgrade(overrides=CALICO, calico_migration=True)["comment"]
    assert comment.startswith('cmp2 failed at "Calico migration: check the configuration"')
    assert site.did("calico_abort", "calico_complete") == ["ctl1 calico_abort_migration"]


@pytest.mark.parametrize(("dead", "locked"), [(["ctl1"], False), (["ctl1", "ctl2"], True)])
def test_any_control_node_aborts_a_migration_or_the_lock_is_announced(site, dead, locked):
    site.world.failing = {("ctl1", "calico_config"), *((name, "calico_abort_migration") for name in dead)}
    comment = site.upgrade(overrides=CALICO, calico_migration=True)["comment"]
    assert site.did("calico_abort") == ["ctl1 calico_abort_migration", "ctl2 calico_abort_migration"]
    assert ("MAY STILL BE LOCKED" in comment, "Calico is unlocked" in comment) == (locked, not locked)


@pytest.mark.parametrize("step", ["start", "complete"])
def test_a_minion_that_falls_silent_while_it_drives_the_migration_is_announced(site, step):
    site.fleet.before["ctl1", f"calico_{step}_migration"] = lambda _: site.world.silent.add("ctl1")
    assert "MAY STILL BE LOCKED" in site.upgrade(overrides=CALICO, calico_migration=True)["comment"]
