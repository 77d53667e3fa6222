"""The rollout's decisions, against a stand-in for the minions. test/cluster runs it against real ones."""

import pytest
import yaml

from rig.fleet import KUBELET, MINIONS, NEW, Site
from rig.process import REPOSITORY

CALICO = {"kubernetes_calico_image": "calico/node:v3.1.3"}


@pytest.fixture
def site(load, tmp_path):
    return Site(load, tmp_path)


def test_the_steps_come_in_their_order(site):
    assert site.upgrade(conformance={"before": True, "after": "yes"})["result"] is True

    def node(name, operator, *more):
        own = [
            "certificates",
            "runtime",
            "calico_config",
            "install",
            "restart_kubelet 1.34",
            *more,
            "calico_health",
            "confirm",
        ]
        start = [f"{name} before_drain", f"{name} begin", f"{operator} drain {name}"]
        return [*start, *(f"{name} {step}" for step in own), f"{operator} uncordon {name}"]

    calls = site.did("")
    assert calls[calls.index("ctl1 run_conformance") :] == [
        "ctl1 run_conformance",
        *(f"{minion} stage" for minion in MINIONS),
        "ctl1 first_control",
        *node("ctl1", "ctl2", "addon_manager"),
        *node("ctl2", "ctl1", "addon_manager"),
        *("ctl1 addons", "ctl1 wait_rollout", "ctl1 node_status"),
        *node("cmp1", "ctl1"),
        *node("cmp2", "ctl1"),
        *node("cmp3", "ctl1"),
        "ctl1 run_conformance",
    ]
    assert (site.saved().fleet, site.saved().nodes) == ({KUBELET: "node:v1.34.3@sha256:0"}, {})
    again = site.upgrade(conformance={"before": True})
    assert (again["result"], again["changes"], site.did("drain", "run_")) == (True, {}, [])


def test_a_failure_stops_after_its_wave_and_the_next_run_carries_on(site):
    site.minions.failing = {("cmp2", "restart_kubelet 1.34")}
    failed = site.upgrade(at_once="70%")
    assert failed["comment"].startswith(
        'cmp2 failed at "restart the kubelet": it broke\ncmp2 has its old files'
    )
    assert [what for minion, what in site.minions.calls if minion == "cmp2"][-3:] == [
        "restore",
        "install as before",
        "restart_kubelet v1.33.4",
    ]
    assert site.minions.cordons == {"cmp2": "kube_upgrade"}
    assert (site.saved().fleet, sorted(site.saved().nodes)) == ({}, ["cmp1", "ctl1", "ctl2"])

    assert site.upgrade()["result"] is True
    assert site.did("drain", "first_control") == ["ctl1 drain cmp2", "ctl1 drain cmp3"]


def test_a_node_left_cordoned_goes_first_and_an_administrators_cordon_stays(site):
    site.minions.cordons = {"cmp3": "kube_upgrade", "cmp1": None}
    assert site.upgrade(test=True)["changes"]["cmp1"]["steps"][-1] == "leave its cordon"
    result = site.upgrade()
    assert result["result"] is True and "node cmp1 stays cordoned" in result["warnings"]
    # The add-ons may need the node that is out of service.
    assert site.did("drain cmp", "wait_rollout") == [
        *("ctl1 drain cmp3", "ctl1 wait_rollout", "ctl1 drain cmp1", "ctl1 drain cmp2")
    ]
    assert site.minions.cordons == {"cmp1": None}


def test_first_control_comes_before_a_control_node_that_was_left_cordoned(site):
    site.minions.cordons = {"ctl2": "kube_upgrade"}
    site.upgrade(update="control")
    assert site.did("first_control", "before_drain") == [
        "ctl1 first_control",
        "ctl2 before_drain",
        "ctl1 before_drain",
    ]


def test_failed_add_ons_are_tried_again_although_every_node_is_done(site):
    site.minions.failing = {("ctl1", "addons")}
    assert site.upgrade(update="control")["result"] is False
    assert site.upgrade(update="control")["result"] is True
    assert site.did("addons", "drain") == ["ctl1 addons"]


def test_the_fleet_gets_the_overrides_only_when_no_reader_is_behind(site):
    assert "cmp1, cmp2, cmp3 would get them undrained" in site.upgrade(update="control")["warnings"][0]
    assert "cmp2, cmp3 would" in site.upgrade(compute="cmp1")["warnings"][0]
    assert not site.saved().fleet
    site.upgrade(update="compute")
    assert site.saved().fleet


def test_a_highstate_that_overlaps_a_node_is_waited_for_and_its_work_checked(site):
    site.minions.busy = {"cmp1"}
    site.upgrade()
    assert site.did("confirm", "await", "uncordon cmp1")[2:6] == [
        "cmp1 confirm",
        "cmp1 await_state_runs",
        "cmp1 confirm",
        "ctl1 uncordon cmp1",
    ]


HIGHSTATE = {"fun": "state.highstate", "pid": 7, "jid": "20260101000000000000"}


def test_a_slot_waits_for_another_state_run_outside_salts_queue(load, monkeypatch):
    state = load("salt.modules.state")
    monkeypatch.setattr(state, "__salt__", {"saltutil.is_running": lambda _: [HIGHSTATE]}, raising=False)
    monkeypatch.setattr(state, "__opts__", {}, raising=False)
    answers = [state.running(), {"result": True}, {"a_|-b_|-c_|-d": {"result": True, "changes": {"e": 1}}}]
    fleet, sent, changes = load("kube_upgrade.fleet").Fleet(""), [], {}

    def publish(_, function, args):
        sent.append((function, args.get("queue")))
        return {"cmp1": answers.pop(0)}

    monkeypatch.setattr(fleet, "_publish", publish)
    fleet.run_states("cmp1", "state.sls", {}, changes)
    assert sent == [("state.sls", False), ("kube_upgrade_node.await_state_runs", None), ("state.sls", False)]
    assert changes == {"b": {"e": 1}}


def test_the_wait_for_another_state_run_ends_with_it_or_at_its_deadline(load, monkeypatch):
    module, running = load("kube_upgrade_node"), [[HIGHSTATE], [], [HIGHSTATE]]
    monkeypatch.setattr(module, "__salt__", {"saltutil.is_running": lambda _: running.pop(0)}, raising=False)
    assert (module.await_state_runs()["result"], len(running)) == (True, 1)
    monkeypatch.setattr(module, "_STATE_RUN_SECONDS", 0)
    with pytest.raises(module.CommandExecutionError, match=r"state\.highstate .* has not ended"):
        module.await_state_runs()


def test_a_node_that_is_not_confirmed_stays_cordoned(site):
    site.minions.failing = {("cmp1", "confirm")}
    assert "cmp1 stays cordoned" in site.upgrade()["comment"]
    assert site.minions.cordons == {"cmp1": "kube_upgrade"}
    assert list(site.saved().nodes) == ["ctl1", "ctl2"]


def test_the_target_is_known_although_a_killed_run_has_installed_the_control_nodes_files(site):
    site.minions.installed = {"ctl1", "ctl2"}
    assert site.upgrade()["result"] is True
    assert site.did("restart_kubelet")[0] == "ctl1 restart_kubelet 1.34"


def test_exclusions_reach_salt_as_it_reads_them(load):
    install = {"exclude": ["kube_node.calico", {"id": "kube_node a, b"}, {"sls": ["c", "d"]}]}
    pillar = {"control": "ctl*", "exclude": "old.*, older", "slots": {"install": install}}
    exclude = load("kube_upgrade.settings").read(pillar, load("kube_images").checked).not_installed
    assert [next(iter(rule.values())) for rule in exclude] == [
        *("old.*", "older", "kube_node.calico", "kube_node a, b", "c", "d")
    ]
    files = {"birdcl": {"part": "calico"}, "a, b": {"part": "binaries"}, "kubelet": {"part": "binaries"}}
    assert list(load("kube_upgrade_node")._included(files, exclude)) == ["kubelet"]


def test_the_simple_mode_drains_nothing(site):
    assert site.upgrade(simple=True)["result"] is True
    assert not site.did("drain", "uncordon")
    assert len(site.did("restart_kubelet")) == len(MINIONS)


def test_no_compute_node_is_drained_while_the_api_server_is_behind(site):
    assert "it is still v1.33.4" in site.upgrade(slots={})["comment"]
    assert not site.did("drain cmp")


def test_a_migration_that_fails_on_a_node_is_undone_and_aborted(site):
    site.minions.failing = {("ctl2", "calico_config"), ("ctl1", "restore")}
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
    site.minions.failing = {failing}
    pillar = {"overrides": {**NEW, **CALICO}, "calico_migration": True, "conformance": {"before": True}}
    assert site.upgrade(**pillar)["result"] is False
    again = site.upgrade(**pillar)
    assert (len(site.did("run_conformance")), len(again.get("warnings", []))) == (runs, 1 - runs)


def test_calico_is_rolled_node_by_node_once_the_migration_is_complete(site):
    site.minions.phase = "completed"
    site.upgrade(overrides=CALICO, calico_migration=True)
    assert not site.did("calico_start")
    assert site.did("drain", "calico_config")[:2] == ["ctl2 drain ctl1", "ctl1 calico_config"]
    assert len(site.did("drain")) == len(site.did("calico_config")) == len(MINIONS)


def test_calicoctl_is_compared_with_the_cluster_only_after_the_last_node(site):
    site.upgrade(overrides=CALICO)
    assert site.minions.skipped == [["client"]] * len(MINIONS) + [[]]
    assert site.did("uncordon", "calico_health")[-2:] == ["ctl1 uncordon cmp3", "ctl1 calico_health"]


def test_a_calicoctl_from_other_pillar_is_compared_too(site):
    survey = site.minions._survey
    site.minions._survey = lambda *words, **args: {**survey(*words, **args), "pending": {"calicoctl": "/c"}}
    site.upgrade()
    assert site.minions.skipped[-2:] == [["client"], []]


def test_a_failed_node_gets_its_old_calico_back_and_a_kubelet_even_if_that_fails(site):
    site.minions.failing = {("ctl1", "install"), ("ctl1", "install as before")}
    comment = site.upgrade(overrides={**NEW, **CALICO})["comment"]
    calls = site.did("")
    assert calls[calls.index("ctl1 restore") + 1 :] == [
        "ctl1 calico_config as before",
        "ctl1 ensure_service",
        "ctl1 install as before",
        "ctl1 restart_kubelet v1.33.4",
    ]
    assert 'needs attention, because then ctl1 failed at "install without the overrides"' in comment


def test_calico_that_is_unhealthy_beforehand_is_a_warning(site):
    site.minions.sick = {"cmp1"}
    assert site.upgrade(test=True)["warnings"] == ["Before the upgrade, on cmp1: bgp: a peer is down."]


@pytest.mark.parametrize(("minion", "slot"), [("cmp1", "runtime"), ("ctl1", "addons")])
@pytest.mark.parametrize("test", [True, False])
def test_a_slot_that_does_not_compile_is_found_before_any_drain(site, minion, slot, test):
    site.minions.failing = {(minion, f"compile {slot}")}
    assert site.upgrade(test=test)["comment"].startswith(f'{minion} failed at "preflight: {slot}"')
    assert not site.did("stage", "drain")


def test_the_default_slot_is_compiled_only_with_exclusions(site):
    for exclude, compiled in ([], False), ([{"id": "kube_node birdcl"}], True):
        site.upgrade(test=True, slots={}, exclude=exclude)
        assert bool(site.did("compile kube_node")) == compiled


def test_a_migration_that_would_leave_something_on_calico_2_is_refused(site):
    def refusal(**pillar):
        comment = site.upgrade(**{"overrides": CALICO, "calico_migration": True, **pillar})["comment"]
        assert not site.did("stage", "calico_start")
        return comment

    assert "slots:calico_config must name the states" in refusal(slots={})
    assert "cmp2, cmp3 would stay on Calico 2" in refusal(compute="cmp1")
    site.minions.current = {"kubernetes_calico_cni_image": "calico/cni:v1.11.8"}
    assert "must name the Calico 3 images: kubernetes_calico_cni_image\n" in refusal()


def test_a_migration_is_aborted_if_a_node_is_still_configured_for_etcds_v2_api(site):
    site.minions.datastores = {"cmp2": "etcdv2"}
    comment = site.upgrade(overrides=CALICO, calico_migration=True)["comment"]
    assert comment.startswith('cmp2 failed at "Calico migration: check the configuration"')
    assert site.did("calico_abort", "calico_complete") == ["ctl1 calico_abort_migration"]


@pytest.mark.parametrize(("dead", "locked"), [(["ctl1"], False), (["ctl1", "ctl2"], True)])
def test_any_control_node_aborts_a_migration_or_the_lock_is_announced(site, dead, locked):
    site.minions.failing = {("ctl1", "calico_config"), *((name, "calico_abort_migration") for name in dead)}
    comment = site.upgrade(overrides=CALICO, calico_migration=True)["comment"]
    assert site.did("calico_abort") == ["ctl1 calico_abort_migration", "ctl2 calico_abort_migration"]
    assert ("MAY STILL BE LOCKED" in comment, "Calico is unlocked" in comment) == (locked, not locked)


@pytest.mark.parametrize("step", ["start", "complete"])
def test_a_minion_that_falls_silent_while_it_drives_the_migration_is_announced(site, load, step):
    site.minions.error = load("kube_upgrade.fleet").SilenceError
    site.minions.failing = {("ctl1", f"calico_{step}_migration")}
    assert "MAY STILL BE LOCKED" in site.upgrade(overrides=CALICO, calico_migration=True)["comment"]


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
        ({"control": None}, "v1.33.4", "kube_upgrade:control is not set"),
        ({"batch": 2}, "v1.33.4", "unknown key batch"),
        ({"at_once": 0}, "v1.33.4", "at_once must be a number or a percentage"),
        ({"simple": "perhaps"}, "v1.33.4", "simple must be true or false"),
        ({"slots": {"certs": "a"}}, "v1.33.4", "unknown key certs"),
    ],
)
def test_preflight_refuses(site, pillar, kubelet, message):
    site.minions.kubelets["cmp3"] = kubelet
    result = site.upgrade(**pillar)
    assert result["result"] is False
    assert message in result["comment"]
    assert not site.did("stage", "drain")


def test_nodes_of_one_architecture_must_agree_about_a_tag_that_they_install_from(site):
    site.minions.tags = {"ctl1": {"cni:1": "a"}, "cmp1": {"cni:1": "a"}, "cmp3": {"cni:1": "b"}}
    assert "cni:1 is a on ctl1, but b on cmp3" in site.upgrade()["comment"]
    assert not site.did("stage", "drain")
    site.minions.architectures = {"cmp3": "aarch64"}
    assert site.upgrade()["result"] is True


def test_a_tag_that_moves_before_every_node_has_staged_it_stops_the_rollout(site):
    tags = site.minions.tags = {"ctl1": {"cni:1": "a"}, "cmp3": {"cni:1": "a"}}
    site.minions._stage = lambda *_, **__: tags.update(cmp3={"cni:1": "b"})
    assert "cni:1 is a on ctl1, but b on cmp3" in site.upgrade()["comment"]
    assert site.did("stage") and not site.did("drain")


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


@pytest.mark.parametrize("example", ["pillar.example", "kubeadm/pillar.example"])
def test_the_example_pillar_is_accepted(load, example):
    pillar = yaml.safe_load((REPOSITORY / "formulas/kube_upgrade" / example).read_text())["kube_upgrade"]
    settings = load("kube_upgrade.settings").read(pillar, load("kube_images").checked)
    assert settings.migration is None
    assert settings.overrides["kubernetes_version"] == "v1.34.3"
