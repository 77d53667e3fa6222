"""The upgrade's decisions, against a stand-in for the minions. test/cluster runs it against real ones."""

from rig.fleet import KUBELET, MINIONS, Site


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


def test_a_resumed_upgrade_keeps_its_digests_and_repeats_nothing(site):
    site.world.failing = {("cmp2", "runtime")}
    site.upgrade()
    site.world.digest = "sha256:1"
    assert site.resume()["state"] == "done"
    assert site.did("drain", "addons", "snapshot", "first") == ["ctl1 drain cmp2", "ctl1 drain cmp3"]
    assert site.saved().fleet == {KUBELET: "node:v1.34.3@sha256:0"}


def test_failed_add_ons_are_tried_again_whatever_the_next_run_updates(site):
    site.world.failing = {("ctl1", "addons")}
    assert site.upgrade(update="control")["result"] is False
    assert site.upgrade(update="compute", compute="cmp1")["result"] is True
    assert site.did("addons", "drain") == ["ctl1 addons", "ctl1 drain cmp1"]
    site.upgrade(update="compute")
    assert not site.did("addons")


def test_a_node_that_is_not_confirmed_stays_cordoned(site):
    site.world.failing = {("cmp1", "confirm")}
    assert "cmp1 stays cordoned" in site.upgrade()["comment"]
    assert site.world.cordons == {"cmp1": "kube_upgrade"}
    assert list(site.saved().nodes) == ["ctl1", "ctl2"]


def test_the_target_is_known_although_a_killed_run_has_installed_the_control_nodes_files(site):
    site.world.installed = {"ctl1", "ctl2"}
    assert site.upgrade()["result"] is True
    assert site.did("restart_kubelet")[0] == "ctl1 restart_kubelet 1.34"


def test_the_simple_mode_drains_nothing(site):
    assert site.upgrade(simple=True)["result"] is True
    assert not site.did("drain", "uncordon")
    assert len(site.did("restart_kubelet")) == len(MINIONS)


def test_no_compute_node_is_drained_while_the_api_server_is_behind(load, hurried, tmp_path):
    site = Site(load, tmp_path, ["ctl1", "cmp1"])
    assert "ctl1 is v1.33.4" in site.upgrade(slots={})["comment"]
    assert not site.did("drain cmp")


def test_a_kubelet_that_does_not_stay_up_is_taken_back(site):
    survey, answer = site.fleet._survey, site.fleet._answer
    site.fleet._survey = lambda *words, **args: {**survey(*words, **args), "calico_health": None}
    crash = {"result": False, "changes": {}, "comment": "it is in a crash loop", "kubelet_failed": True}
    site.fleet._answer = lambda *call: crash if call[1].endswith(".confirm") else answer(*call)
    comment = site.upgrade(slots={"before_drain": "before_drain"})["comment"]
    assert comment.startswith('ctl1 failed at "confirm": it is in a crash loop\nctl1 has its old files again')


def test_first_control_goes_to_a_control_node_within_the_limit(site):
    site.world.servers = dict.fromkeys(site.world.servers, "v1.34.3")
    assert site.upgrade(limit="ctl2", test=True)["changes"]["ctl2"]["steps"][0].startswith("first_control")
    assert site.upgrade(limit="ctl2")["result"] is True
    assert site.did("first_control") == ["ctl2 first_control"]
    assert site.world.pillars["ctl2", "before_drain"]["kube_upgrade"]["first_control"] is True


def test_addons_stay_due_until_they_have_rolled_out(site):
    site.world.failing = {("ctl1", "addons")}
    site.upgrade(update="control")
    site.world.failing = {("ctl1", "wait_rollout")}
    assert site.upgrade(update="compute")["result"] is False
    assert site.resume()["state"] == "done"
    assert site.did("wait_rollout", "drain")[:2] == ["ctl1 wait_rollout", "ctl1 drain cmp1"]
