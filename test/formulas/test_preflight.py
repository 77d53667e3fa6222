"""What an upgrade refuses before it drains a node, against a stand-in for the minions."""

import pytest

from rig.fleet import KUBELET, NEW, Site


@pytest.mark.parametrize(
    ("pillar", "kubelet", "message"),
    [
        ({"overrides": {KUBELET: "node:v1.35.0"}}, "v1.33.4", "cannot skip a minor version"),
        ({"update": "compute"}, "v1.33.4", "cmp1: kubelet 1.34 would be newer than the control plane, 1.33"),
        (
            {"update": "control"},
            "v1.30.1",
            "cmp3: kubelet v1.30.1 would be more than 3 minor versions behind",
        ),
        ({"overrides": {KUBELET: "node:latest"}}, "v1.33.4", "set the override kubernetes_version"),
        ({"overrides": {**NEW, "kubernetes_version": "1.33"}}, "v1.33.4", "but the kubelet's image is"),
        ({"overrides": {**NEW, "kubernetes_version": "v1.34.2"}}, "v1.33.4", "but the kubelet's image is"),
        ({"exclude": [{"state": "a"}]}, "v1.33.4", "unknown key state"),
        ({"calico_migration": True}, "v1.33.4", "must name the Calico 3 images"),
        ({"calico_migration": True, "update": "control"}, "v1.33.4", "must reach every node"),
        ({"control": None}, "v1.33.4", "control is not set"),
        ({"batch": 2}, "v1.33.4", "unknown key batch"),
        ({"at_once": 0}, "v1.33.4", "at_once must be more than 0"),
        ({"simple": "perhaps"}, "v1.33.4", "simple must be true or false"),
        ({"slots": {"certs": "a"}}, "v1.33.4", "unknown key certs"),
    ],
)
def test_preflight_refuses(site, pillar, kubelet, message):
    site.world.kubelets["cmp3"] = kubelet
    result = site.upgrade(**pillar)
    assert result["result"] is False
    assert message in result["comment"]
    assert not site.did("stage", "drain")


def test_preflight_asks_for_all_nodes_and_checks_all_drains_in_one_call_each(load, hurried, tmp_path):
    site = Site(load, tmp_path, ["ctl1", *(f"cmp{number}" for number in range(40))])
    assert site.upgrade(test=True)["result"] is None
    asked = [function for minion, function in site.world.sent if function.startswith("saltbridge.")]
    assert (asked.count("saltbridge.check_drains"), len(asked) < 10) == (1, True)
    assert len(site.did("compile install")) == 2


@pytest.mark.parametrize("failing", [("ctl1", "snapshot_etcd"), ("cmp3", "check_flags")])
def test_nothing_is_upgraded_without_a_snapshot_or_with_a_lost_flag(site, failing):
    site.world.failing = {failing, ("ctl2", "snapshot_etcd")}
    assert site.upgrade()["result"] is False
    assert not site.did("first_control", "drain")


def test_a_caller_of_an_api_that_is_removed_stops_the_upgrade(site):
    site.world.removed_apis = ["batch/v1beta1"]
    assert "1.34 removes batch/v1beta1" in site.upgrade()["comment"]
    assert not site.did("stage")


def test_an_install_that_leaves_a_file_out_is_found_before_any_drain(site):
    site.world.names = {"packages": "/usr/bin/kubectl"}
    comment = site.upgrade(slots={"install": "packages"})["comment"]
    assert "the upgrade changes /usr/bin/kubelet, but no state in the slots has that name" in comment
    assert not site.did("stage", "drain")


@pytest.mark.parametrize(("minion", "slot"), [("cmp1", "runtime"), ("ctl1", "addons")])
@pytest.mark.parametrize("test", [True, False])
def test_a_slot_that_does_not_compile_is_found_before_any_drain(site, minion, slot, test):
    site.world.failing = {(minion, f"compile {slot}")}
    assert site.upgrade(test=test)["comment"].startswith(f'{minion} failed at "preflight: {slot}"')
    assert not site.did("stage", "drain")


def test_nodes_of_one_architecture_must_agree_about_a_tag_that_they_install_from(site):
    site.world.tags = {"ctl1": {"cni:1": "a"}, "cmp1": {"cni:1": "a"}, "cmp3": {"cni:1": "b"}}
    assert "cni:1 is a on ctl1, but b on cmp3" in site.upgrade()["comment"]
    assert not site.did("stage", "drain")
    site.world.architectures = {"cmp3": "aarch64"}
    assert site.upgrade()["result"] is True


def test_a_tag_that_moves_before_every_node_has_staged_it_stops_the_rollout(site):
    tags = site.world.tags = {"ctl1": {"cni:1": "a"}, "cmp3": {"cni:1": "a"}}
    site.fleet._stage = lambda *_, **__: tags.update(cmp3={"cni:1": "b"})
    assert "cni:1 is a on ctl1, but b on cmp3" in site.upgrade()["comment"]
    assert site.did("stage") and not site.did("drain")
