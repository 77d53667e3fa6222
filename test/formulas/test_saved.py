"""The file of saved overrides: what an upgrade puts there, and what a highstate gets from it."""

import pytest

from rig.fleet import KUBELET, MINIONS


def test_what_other_pillar_names_is_held_back_from_each_node_until_its_turn(site):
    present = {"files": ["kubelet"], "values": {KUBELET: "old:v1.33.4@sha256:1"}}
    site.world.outdated, site.world.current = dict.fromkeys(MINIONS, present), {KUBELET: "new:v1.33.4"}
    site.world.failing = {("cmp2", "restart_kubelet 1.33")}
    result = site.upgrade(overrides={}, update="compute")
    assert "Pillar names other images than cmp2, cmp3, ctl1, ctl2 have" in result["warnings"][0]
    assert site.saved().held == dict.fromkeys(["cmp2", "cmp3", "ctl1", "ctl2"], present)
    assert site.did("install as before") == ["cmp2 install as before"]


def test_the_slots_that_were_not_taken_back_keep_the_new_version(site):
    site.world.failing = {("cmp1", "restart_kubelet 1.34")}
    site.upgrade()
    moved = site.saved().moved
    assert (list(moved), set(moved["cmp1"])) == (
        ["cmp1"],
        {"before_drain", "certificates", "runtime", "calico_config"},
    )
    assert moved["cmp1"]["runtime"] == {
        "sls": ["runtime", "runtime.part"],
        "overrides": site.saved().nodes["ctl1"],
    }
    site.upgrade()
    assert not site.saved().moved


def test_the_fleet_gets_the_overrides_only_when_no_reader_is_behind(site):
    assert "cmp1, cmp2, cmp3 would get them undrained" in site.upgrade(update="control")["warnings"][0]
    assert "cmp2, cmp3 would" in site.upgrade(compute="cmp1")["warnings"][0]
    assert not site.saved().fleet
    site.upgrade(update="compute")
    assert site.saved().fleet


def test_a_file_that_holds_other_pillar_is_not_overwritten(site):
    site.path.write_text("password: precious\n")
    assert "refusing to overwrite" in site.upgrade()["comment"]
    assert site.path.read_text() == "password: precious\n"


@pytest.mark.parametrize("text", ["\ufeff# Saved overrides\r\n---\r\n", "--- {}\n...\n"])
def test_a_file_that_is_as_good_as_empty_is_used(site, text):
    site.path.write_text(text)
    assert site.upgrade()["result"] is True


def test_a_file_beside_the_folder_wins_as_it_does_for_salt(site, tmp_path):
    site.upgrade()
    beside = site.path.rename(tmp_path / "kube_upgrade_saved.sls")
    site.path.touch()
    assert (site.saved().path, site.saved().fleet) == (beside, {KUBELET: "node:v1.34.3@sha256:0"})
