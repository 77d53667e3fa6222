"""The file of saved overrides: what an upgrade puts there, and what a highstate gets from it."""

import json
import shutil

import pytest

from rig.fleet import KUBELET, MINIONS, Site
from rig.salt import Minion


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


def test_what_is_written_grows_no_faster_than_the_cluster(load, hurried, tmp_path, monkeypatch):
    disk, written = load("rollout.disk"), {}
    for size in 10, 40:
        (folder := tmp_path / str(size)).mkdir()
        site = Site(load, folder, ["ctl1", *(f"cmp{number}" for number in range(size))])
        lengths = written[size] = []

        def counting(path, text, *mode, replace=disk.replace, lengths=lengths):
            lengths.append(len(text))
            replace(path, text, *mode)

        with monkeypatch.context() as patch:
            patch.setattr(disk, "replace", counting)
            assert site.upgrade(at_once=5, slots={"first_control": "first_control"})["result"] is True
    assert sum(written[40]) < 4 * sum(written[10])


def test_a_killed_run_has_saved_its_nodes_and_the_next_leaves_one_file_that_says_all(site, load):
    site.killed_at(("cmp2", "runtime"), site.upgrade)
    before = site.saved()
    assert (list(before.nodes), list(before.moved)) == (["cmp1", "ctl1", "ctl2"], ["cmp2"])

    (folder,) = site.path.parent.glob(".*")
    aside = folder.rename(site.folder / "aside")
    assert f"{folder}, a part of {site.path}, is missing" in site.upgrade()["comment"]
    aside.rename(folder)

    assert site.upgrade(limit="cmp2")["result"] is True
    shutil.rmtree(folder)
    assert list(site.saved().nodes) == ["cmp1", "cmp2", "ctl1", "ctl2"]


def test_salt_reads_a_minions_entries_during_a_rollout_and_fails_without_them(load, short_tmp, series):
    minion = Minion(short_tmp, short_tmp / "unused.sock", series)
    (pillar := short_tmp / "pillar").mkdir()
    (pillar / "top.sls").write_text("base: {'*': [kube_upgrade_saved]}")
    (pillar / "kube_upgrade_saved.sls").touch()
    opts = {"pillar_roots": {"base": [pillar]}, "cachedir": short_tmp}
    minion.write("show:\n  test.nop:\n    - name: '{{ pillar.saltbridge.overrides | json }}'\n", "show")

    def shown():
        return minion.run("state.show_low_sls", "show")

    with load("rollout.saved").SavedOverrides(None, opts) as saved:
        saved.save_for_fleet({"cni": "1", "kubelet": "1"})
        saved.save(["other"], {"cni": "3"})
        saved.save(["minion"], {"kubelet": "2"})
        (state,) = json.loads(shown().stdout)["local"]
        assert json.loads(state["name"]) == {"cni": "1", "kubelet": "2"}
        shutil.rmtree(*pillar.glob(".*"))
        assert "the overrides of a rollout's nodes are missing" in shown().stderr
