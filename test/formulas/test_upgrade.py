"""The upgrade's decisions, against a stand-in for the minions. test/cluster runs it against real ones."""

from types import SimpleNamespace

import pytest
import yaml

from rig.fleet import KUBELET, MINIONS, NEW, Site
from rig.process import REPOSITORY, run

CALICO = {"kubernetes_calico_image": "calico/node:v3.1.3"}


@pytest.fixture
def site(load, hurried, tmp_path):
    return Site(load, tmp_path)


def test_the_steps_come_in_their_order(site):
    assert site.upgrade(conformance={"before": True, "after": "yes"})["result"] is True

    def node(name, operator, *more):
        slots = ["certificates", "runtime", "calico_config", "install"]
        own = [*slots, "restart_kubelet 1.34", *more, "calico_health", "confirm"]
        back = [f"uncordon {name}", f"wait_evicted {name}", "cluster_health"]
        return [
            f"{operator} drain {name}",
            *(f"{name} {step}" for step in own),
            *(f"{operator} {step}" for step in back),
        ]

    calls = [call for call in site.did("") if not call.endswith(("avoid_nodes", "begin"))]
    assert calls[calls.index("ctl1 run_conformance") :] == [
        "ctl1 run_conformance",
        *(f"{minion} stage" for minion in MINIONS),
        *(f"{minion} check_flags" for minion in MINIONS),
        "ctl1 snapshot_etcd",
        *("ctl1 first_control", "ctl1 before_drain", "ctl2 cluster_health"),
        *("ctl2 before_drain", "ctl1 cluster_health", "ctl1 check_api_servers"),
        *node("ctl1", "ctl2", "addon_manager"),
        *node("ctl2", "ctl1", "addon_manager"),
        *("ctl1 addons", "ctl1 wait_rollout"),
        *(
            call
            for name in MINIONS[2:]
            for call in [f"{name} before_drain", "ctl1 cluster_health", *node(name, "ctl1")]
        ),
        "ctl1 run_conformance",
    ]
    assert (site.saved().fleet, site.saved().nodes) == ({KUBELET: "node:v1.34.3@sha256:0"}, {})
    again = site.upgrade(conformance={"before": True})
    assert (again["result"], again["changes"], site.did("drain", "run_")) == (True, {}, [])


def test_the_default_install_needs_no_state_run_while_the_node_is_cordoned(site):
    site.world.servers = dict.fromkeys(site.world.servers, "v1.34.3")
    assert site.upgrade(slots={}, update="compute", compute="cmp1")["result"] is True
    sent = site.world.sent
    cordoned = sent[sent.index(("ctl1", "saltbridge.drain")) + 1 :]
    jobs = [job for job in cordoned if job[1] != "kube_upgrade_journal.begin"]
    assert jobs[:2] == [("cmp1", "rollout_node.steps"), ("ctl1", "rollout_node.steps")]
    assert site.did("install", "restart", "confirm") == [
        "cmp1 install",
        "cmp1 restart_kubelet 1.34",
        "cmp1 confirm",
    ]


def test_a_failure_stops_the_run_and_the_next_carries_on(site):
    site.world.failing = {("cmp2", "restart_kubelet 1.34")}
    failed = site.upgrade()
    assert failed["comment"].startswith(
        'cmp2 failed at "restart the kubelet": it broke\ncmp2 has its old files'
    )
    assert [what for minion, what in site.world.calls if minion == "cmp2"][-3:] == [
        "restore",
        "install as before",
        "restart_kubelet v1.33.4",
    ]
    assert site.world.cordons == {"cmp2": "kube_upgrade"}
    assert (site.saved().fleet, sorted(site.saved().nodes)) == ({}, ["cmp1", "ctl1", "ctl2"])

    assert site.upgrade()["result"] is True
    assert site.did("drain", "first_control") == ["ctl1 drain cmp2", "ctl1 drain cmp3"]


def test_a_node_left_cordoned_goes_first_and_an_administrators_cordon_stays(site):
    site.world.cordons = {"cmp3": "kube_upgrade", "cmp1": None}
    assert "leave its cordon" in site.upgrade(test=True)["changes"]["cmp1"]["steps"]
    result = site.upgrade(tolerate="cmp1,cmp3")
    assert result["result"] is True and "node cmp1 stays cordoned" in result["warnings"]
    # The add-ons may need the node that is out of service.
    assert site.did("drain cmp", "wait_rollout") == [
        *("ctl1 drain cmp3", "ctl1 wait_rollout", "ctl1 drain cmp1", "ctl1 drain cmp2")
    ]
    assert site.world.cordons == {"cmp1": None}


def test_first_control_goes_to_the_control_node_that_is_out_already(site):
    site.world.cordons = {"ctl2": "kube_upgrade"}
    assert site.upgrade(update="control")["result"] is True
    assert site.did("first_control", "before_drain")[:2] == ["ctl2 first_control", "ctl2 before_drain"]
    assert site.world.pillars["ctl1", "before_drain"]["kube_upgrade"]["first_control"] is False


def test_no_control_plane_is_upgraded_while_etcd_cannot_spare_its_node(site):
    site.world.dead_members = {"witness"}
    result = site.upgrade(tolerate="witness", gate_timeout="50ms")
    assert "cannot spare ctl1 while witness is down" in result["comment"]
    assert not site.did("first_control", "before_drain", "drain")


def test_no_kubelet_gets_ahead_of_any_api_server(site):
    comment = site.upgrade(slots={"first_control": "first_control"})["comment"]
    assert 'failed at "check the API servers": ctl2 is v1.33.4' in comment
    assert not site.did("drain")
    assert "would be newer than the control plane, 1.33" in site.upgrade(update="compute")["comment"]


@pytest.mark.parametrize("failing", [("ctl1", "snapshot_etcd"), ("cmp3", "check_flags")])
def test_nothing_is_upgraded_without_a_snapshot_or_with_a_lost_flag(site, failing):
    site.world.failing = {failing, ("ctl2", "snapshot_etcd")}
    assert site.upgrade()["result"] is False
    assert not site.did("first_control", "drain")


def test_a_caller_of_an_api_that_is_removed_stops_the_upgrade(site):
    site.world.removed_apis = ["batch/v1beta1"]
    assert "1.34 removes batch/v1beta1" in site.upgrade()["comment"]
    assert not site.did("stage")


def test_a_resumed_upgrade_keeps_its_digests_and_repeats_nothing(site):
    site.world.failing = {("cmp2", "runtime")}
    site.upgrade()
    site.world.digest = "sha256:1"
    assert site.resume()["state"] == "done"
    assert site.did("drain", "addons", "snapshot", "first") == ["ctl1 drain cmp2", "ctl1 drain cmp3"]
    assert site.saved().fleet == {KUBELET: "node:v1.34.3@sha256:0"}


def test_an_install_that_leaves_a_file_out_is_found_before_any_drain(site):
    site.world.names = {"packages": "/usr/bin/kubectl"}
    comment = site.upgrade(slots={"install": "packages"})["comment"]
    assert "the upgrade changes /usr/bin/kubelet, but no state in the slots has that name" in comment
    assert not site.did("stage", "drain")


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


def test_failed_add_ons_are_tried_again_whatever_the_next_run_updates(site):
    site.world.failing = {("ctl1", "addons")}
    assert site.upgrade(update="control")["result"] is False
    assert site.upgrade(update="compute", compute="cmp1")["result"] is True
    assert site.did("addons", "drain") == ["ctl1 addons", "ctl1 drain cmp1"]
    site.upgrade(update="compute")
    assert not site.did("addons")


def test_the_fleet_gets_the_overrides_only_when_no_reader_is_behind(site):
    assert "cmp1, cmp2, cmp3 would get them undrained" in site.upgrade(update="control")["warnings"][0]
    assert "cmp2, cmp3 would" in site.upgrade(compute="cmp1")["warnings"][0]
    assert not site.saved().fleet
    site.upgrade(update="compute")
    assert site.saved().fleet


def test_a_highstate_that_overlaps_a_node_is_waited_for_and_its_work_checked(site):
    site.world.busy = {"cmp1"}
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
    calls, sent, changes = load("rollout.calls"), [], {}

    def send(_target, function, _args, kwargs, _limits):
        sent.append((function, kwargs.get("queue")))
        return {"cmp1": calls.Reply(answers.pop(0))}

    calls.Calls(SimpleNamespace(send=send), 30).run_states("cmp1", "state.sls", {}, changes, 60)
    assert sent == [("state.sls", False), ("rollout_node.await_state_runs", None), ("state.sls", False)]
    assert changes == {"b": {"e": 1}}


def test_the_wait_for_another_state_run_ends_with_it_or_at_its_deadline(load, monkeypatch):
    module, running = load("rollout_node"), [[HIGHSTATE], [], [HIGHSTATE]]
    monkeypatch.setattr(module, "__salt__", {"saltutil.is_running": lambda _: running.pop(0)}, raising=False)
    assert (module.await_state_runs()["result"], len(running)) == (True, 1)
    with pytest.raises(module.CommandExecutionError, match=r"state\.highstate .* has not ended"):
        module.await_state_runs(0)


def test_a_node_that_is_not_confirmed_stays_cordoned(site):
    site.world.failing = {("cmp1", "confirm")}
    assert "cmp1 stays cordoned" in site.upgrade()["comment"]
    assert site.world.cordons == {"cmp1": "kube_upgrade"}
    assert list(site.saved().nodes) == ["ctl1", "ctl2"]


def test_the_target_is_known_although_a_killed_run_has_installed_the_control_nodes_files(site):
    site.world.installed = {"ctl1", "ctl2"}
    assert site.upgrade()["result"] is True
    assert site.did("restart_kubelet")[0] == "ctl1 restart_kubelet 1.34"


def test_exclusions_reach_salt_as_it_reads_them(load):
    install = {"exclude": ["kube_node.calico", {"id": "kube_node a, b"}, {"sls": ["c", "d"]}]}
    pillar = {"control": "ctl*", "exclude": "old.*, older", "slots": {"install": install}}
    exclude = load("rollout.settings").Settings("kubernetes", pillar).not_installed
    assert [next(iter(rule.values())) for rule in exclude] == [
        *("old.*", "older", "kube_node.calico", "kube_node a, b", "c", "d")
    ]
    files = {"birdcl": {"part": "calico"}, "a, b": {"part": "binaries"}, "kubelet": {"part": "binaries"}}
    assert list(load("kube_upgrade_node")._included(files, exclude)) == ["kubelet"]


def test_the_simple_mode_drains_nothing(site):
    assert site.upgrade(simple=True)["result"] is True
    assert not site.did("drain", "uncordon")
    assert len(site.did("restart_kubelet")) == len(MINIONS)


def test_no_compute_node_is_drained_while_the_api_server_is_behind(load, hurried, tmp_path):
    site = Site(load, tmp_path, ["ctl1", "cmp1"])
    assert "ctl1 is v1.33.4" in site.upgrade(slots={})["comment"]
    assert not site.did("drain cmp")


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


@pytest.mark.parametrize(("minion", "slot"), [("cmp1", "runtime"), ("ctl1", "addons")])
@pytest.mark.parametrize("test", [True, False])
def test_a_slot_that_does_not_compile_is_found_before_any_drain(site, minion, slot, test):
    site.world.failing = {(minion, f"compile {slot}")}
    assert site.upgrade(test=test)["comment"].startswith(f'{minion} failed at "preflight: {slot}"')
    assert not site.did("stage", "drain")


def test_preflight_asks_for_all_nodes_and_checks_all_drains_in_one_call_each(load, hurried, tmp_path):
    site = Site(load, tmp_path, ["ctl1", *(f"cmp{number}" for number in range(40))])
    assert site.upgrade(test=True)["result"] is None
    asked = [function for minion, function in site.world.sent if function.startswith("saltbridge.")]
    assert (asked.count("saltbridge.check_drains"), len(asked) < 10) == (1, True)
    assert len(site.did("compile install")) == 2


def test_a_migration_that_would_leave_something_on_calico_2_is_refused(site):
    def refusal(**pillar):
        comment = site.upgrade(**{"overrides": CALICO, "calico_migration": True, **pillar})["comment"]
        assert not site.did("stage", "calico_start")
        return comment

    assert "slots:calico_config must name the states" in refusal(slots={})
    assert "cmp2, cmp3 would stay on Calico 2" in refusal(compute="cmp1")
    site.world.current = {"kubernetes_calico_cni_image": "calico/cni:v1.11.8"}
    assert "must name the Calico 3 images: kubernetes_calico_cni_image\n" in refusal()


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
    module = load("rollout.settings")
    settings = module.Settings("kubernetes", module.merge("kubernetes", {"kube_upgrade": pillar}, {}))
    assert settings.migration is None
    assert settings.overrides["kubernetes_version"] == "v1.34.3"


@pytest.mark.parametrize("sls", ["apply", "node"])
def test_kubeadm_upgrades_a_node_once_for_each_version(load, tmp_path, sls):
    jinja = load("jinja2")
    templates = jinja.Environment(loader=jinja.FileSystemLoader(REPOSITORY / "formulas"))
    (program := tmp_path / "kubeadm").write_text(
        f'#!/bin/sh\necho "$*" >>{tmp_path}/log\n! rm {tmp_path}/fail\n'
    )
    program.chmod(0o755)

    def apply(version):
        salt = {"kube_node.images": lambda: {"kubernetes_version": {"value": version}}}
        template = templates.get_template(f"kube_upgrade/kubeadm/{sls}.sls")
        text = template.render(salt=salt, pillar={"kube_upgrade": {"first_control": False}})
        name, unless, _ = yaml.safe_load(text.replace("/var/lib/kubelet", str(tmp_path)))[
            f"kubeadm upgrade {sls}"
        ]["cmd.run"]
        run(["sh", "-c", f"PATH={tmp_path}:$PATH; {unless['unless']} || {{ {name['name']}; }}"], check=False)
        return len((tmp_path / "log").read_text().splitlines())

    (tmp_path / "fail").touch()
    assert [apply(version) for version in ("v1.34.3", "v1.34.3", "v1.34.3", "v1.34.4")] == [1, 2, 2, 3]


def test_a_kubelet_that_does_not_stay_up_is_taken_back(site):
    survey, answer = site.fleet._survey, site.fleet._answer
    site.fleet._survey = lambda *words, **args: {**survey(*words, **args), "calico_health": None}
    crash = {"result": False, "changes": {}, "comment": "it is in a crash loop", "kubelet_failed": True}
    site.fleet._answer = lambda *call: crash if call[1].endswith(".confirm") else answer(*call)
    comment = site.upgrade(slots={"before_drain": "before_drain"})["comment"]
    assert comment.startswith('ctl1 failed at "confirm": it is in a crash loop\nctl1 has its old files again')
