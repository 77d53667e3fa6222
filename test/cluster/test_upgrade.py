"""One cluster's life, from a Salt master. The tests run in this order, each from where the last one ended."""

import contextlib
import itertools
import json
import re
import shutil
from pathlib import Path

import pytest

from rig import calico, calico_images, conformance, images
from rig.cluster import BUDGET, COMPUTE, CONTROL, MINIONS, NODES, PODS, cordoned, kubelet_versions, serves
from rig.daemon import Client
from rig.kubernetes import NEW, OLD
from rig.process import Process, run, unique, wait_until
from rig.simulation import runner
from rig.workloads import set_cordon

GATED = {"install": ["kube_node", "gate"]}
NO_CHANGES = {minion: [] for minion in MINIONS}


def fingerprints(cluster):
    """Differs for a node whose kubelet was replaced or restarted."""
    return {
        name: (node.path("/usr/bin/kubelet").stat().st_ino, node.unit("kubelet", "InvocationID"))
        for name, node in cluster.nodes.items()
    }


def distinct(values):
    return [value for value, _ in itertools.groupby(values)]


def saved(cluster):
    contents = runner("saved_file").Contents()
    runner("saved_file").SavedFile(cluster.saved, contents).read()
    return vars(contents)


class Jobs:
    """What the three daemons do from now on, by their own records."""

    def __init__(self, cluster):
        self._nodes, self._seen = cluster.nodes, set()
        self.take()

    def take(self, *functions):
        """Returns the jobs since the last call as (minion, function, name), oldest first."""
        jobs = [
            (job["started"], job["id"], (minion, job["function"], job["name"].removesuffix(".service")))
            for minion, node in self._nodes.items()
            for job in Client(node.socket).ok("jobs", limit=500).data["jobs"]
            if job["id"] not in self._seen
        ]
        self._seen.update(job[1] for job in jobs)
        return [job for *_, job in sorted(jobs) if job[1] in functions]


def test_one_highstate_takes_bare_minions_to_using_the_states(cluster):
    for minion, node in cluster.nodes.items():
        assert {"saltbridge binary", "kube_node calicoctl", "kube_node calico-node"} <= {
            *cluster.bootstrap[minion]
        }
        assert node.sh("calicoctl") == "calicoctl v2.6.12"
    assert cluster.kubelet_versions() == dict.fromkeys(MINIONS, cluster.versions[OLD])


def test_a_dry_run_prints_the_plan_for_each_node(cluster):
    before, jobs = fingerprints(cluster), Jobs(cluster)
    plan = cluster.upgrade(test=True, overrides=cluster.overrides(NEW), at_once=2)

    assert plan["result"] is None, plan["comment"]
    assert [plan["changes"][minion]["wave"] for minion in MINIONS] == [1, 2, 2]
    assert plan["changes"][CONTROL]["steps"][:2] == ["first_control (apiserver)", "drain (from ctl)"]
    for minion in MINIONS:
        image = plan["changes"][minion]["images"]["kubernetes_kubelet_image"]
        assert image["old"] == cluster.kubelet_images[OLD]
        assert image["new"].startswith(cluster.kubelet_images[NEW] + "@sha256:")
    assert (fingerprints(cluster), cluster.cordoned(), cluster.saved.read_text()) == (before, [], "")
    assert not jobs.take("stage", "pull", "drain", "extract")


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (["site"], "does not reach ctl, cmp1, cmp2"),
        (["kube_upgrade_saved", "site"], "other pillar wins over"),
    ],
)
def test_preflight_proves_that_the_saved_overrides_would_be_read(cluster, listed, message):
    jobs = Jobs(cluster)
    cluster.set_pillar_top(listed)
    try:
        result = cluster.rollout("start", overrides=cluster.overrides(NEW), slots={"install": None})
    finally:
        cluster.set_pillar_top()
    assert (result["state"], result["retcode"]) == ("failed", 1)
    assert message in result["reason"]
    assert not jobs.take("stage", "drain")


def test_preflight_names_an_image_that_is_not_there(cluster):
    overrides = {"kubernetes_pause_image": f"{cluster.registry.address}/paws:1"}
    error = cluster.rollout("plan", overrides=overrides)["error"]
    assert error.startswith('the rollout failed at "preflight: images": ctl: ') and "paws:1" in error


def test_preflight_names_a_slot_that_is_not_there(cluster):
    error = cluster.rollout("plan", overrides=cluster.overrides(NEW), slots={"runtime": "no_such_sls"})[
        "error"
    ]
    assert "failed at \"preflight: runtime\": No matching sls found for 'no_such_sls'" in error


def test_a_broken_kubelet_stops_at_the_first_node_and_is_rolled_back_and_reaches_no_other(cluster):
    version = cluster.versions[OLD]
    # It passes every check that can be made without starting it.
    script = f'#!/bin/sh\n[ "$1" = --version ] && exec echo Kubernetes {version}\necho no such flag; exit 1\n'
    broken = cluster.registry.push(f"broken:{version}", images.Image([images.file("kubelet", script)]))
    before, program = fingerprints(cluster), cluster.nodes[CONTROL].path("/usr/bin/kubelet")
    working = program.read_bytes()

    # The image is in the nodes' own pillar, from which a highstate would take it too.
    site = cluster.master.pillar / "site.sls"
    sound = site.read_text()
    site.write_text(sound.replace(cluster.kubelet_images[OLD], broken))
    result = cluster.upgrade()

    assert result["result"] is False
    assert result["comment"].startswith('ctl failed at "restart the kubelet": '), result["comment"]
    for text in "no such flag", f"kubelet {version} is ready", "ctl stays cordoned":
        assert text in result["comment"]
    assert program.read_bytes() == working
    assert cluster.nodes[CONTROL].unit("kubelet", "SubState") == "running"
    assert cluster.cordoned() == [CONTROL]

    after = fingerprints(cluster)
    assert cluster.highstate() == NO_CHANGES
    site.write_text(sound)
    assert fingerprints(cluster) == after
    assert [after[minion] for minion in COMPUTE] == [before[minion] for minion in COMPUTE]


@pytest.fixture(scope="package")
def upgraded(cluster):
    """The result, the nodes and the pods of the upgrade to 1.34."""
    cluster.settle()
    with cluster.watching(NODES) as nodes, cluster.watching(PODS) as pods:
        jobs = Jobs(cluster)
        result = cluster.upgrade(overrides=cluster.overrides(NEW), slots={"install": "watched, kube_node"})
    assert result["result"] is True, result["comment"]
    functions = "stage", "ensure_service", "drain", "ensure_kubelet", "restart_kubelet", "uncordon"
    return jobs.take(*functions), nodes, pods


def test_a_watch_on_the_kubelets_state_is_left_to_the_rollouts_one_restart(cluster, upgraded):
    jobs, *_ = upgraded
    assert all(node.path("/etc/kubernetes/watched.conf").exists() for node in cluster.nodes.values())
    assert [job[:2] for job in jobs if job[2] == "kubelet" and job[1] != "stage"] == [
        (minion, "restart_kubelet") for minion in MINIONS
    ]


def test_the_api_server_and_then_the_kubelets_go_to_the_new_version(cluster, upgraded):
    jobs, nodes, _ = upgraded
    old, new = cluster.versions[OLD], cluster.versions[NEW]
    assert cluster.kubernetes.api("/version")["gitVersion"] == new
    assert distinct(
        [versions[minion] for minion in MINIONS] for versions in map(kubelet_versions, nodes)
    ) == [
        [old, old, old],
        [new, old, old],
        [new, new, old],
        [new, new, new],
    ]
    order = [(function, name) for _, function, name in jobs]
    server = order.index(("ensure_service", "kube-apiserver"))
    assert {minion for minion, function, _ in jobs[:server] if function == "stage"} == set(MINIONS)
    assert not {"drain", "restart_kubelet"} & {function for function, _ in order[:server]}
    assert "stage" not in {function for function, _ in order[server:]}


def test_each_kubelet_changed_while_its_node_alone_was_cordoned_and_empty(upgraded):
    _, nodes, pods = upgraded
    for before, after in itertools.pairwise(nodes):
        for name in MINIONS:
            if kubelet_versions(before)[name] != kubelet_versions(after)[name]:
                assert cordoned(after) == [name]
                then = next(moment for moment in reversed(pods) if moment.time <= after.time)
                assert name not in [pod["spec"].get("nodeName") for pod in then.values()]
    assert cordoned(nodes[-1]) == []


def test_the_budget_was_never_broken(upgraded):
    *_, pods = upgraded
    assert min(sum(map(serves, moment.values())) for moment in pods) == BUDGET
    assert not pods[0].keys() & pods[-1].keys()


@pytest.mark.usefixtures("upgraded")
def test_a_second_run_and_a_highstate_change_nothing(cluster):
    assert saved(cluster)["fleet"]["kubernetes_version"] == cluster.versions[NEW]
    before, jobs = fingerprints(cluster), Jobs(cluster)
    again = cluster.upgrade(overrides=cluster.overrides(NEW))
    assert (again["result"], again["changes"]) == (True, {}), again["comment"]
    assert cluster.highstate() == NO_CHANGES
    assert fingerprints(cluster) == before
    assert not jobs.take("drain", "extract")


def kubectl_override(cluster, tag):
    image = images.Image([images.file("kubectl", calico_images.script("kubectl", tag))])
    return {"kubernetes_kubectl_image": cluster.registry.push(f"kubectl:{tag}", image)}


@contextlib.contextmanager
def held_after_install(cluster, node, settings):
    """Yields a rollout that has installed the node's files. It goes on to its end afterwards."""
    node.sh("mkdir /run/gate")
    command = cluster.master.orchestration("kube_upgrade", cluster.upgrade_pillar(**settings))
    with Process(command, cluster.folder / f"{unique('rollout')}.log") as rollout:
        rollout.wait_for(node.path("/run/gate/reached").exists, f"the install on {node.name}", timeout=600)
        yield rollout
        node.sh("rm -r /run/gate")
        wait_until(lambda: not rollout.running, "the rollout to end", timeout=600)


def test_a_rollout_that_is_killed_is_resumed_and_an_administrators_cordon_stays(cluster):
    first, second = (cluster.nodes[minion] for minion in COMPUTE)
    settings = {"update": "compute", "overrides": kubectl_override(cluster, "1"), "slots": GATED}
    settings["tolerate"] = first.name
    set_cordon(cluster.kubernetes, first.name, True)
    with held_after_install(cluster, second, settings) as rollout:
        rollout.kill()
    assert (cluster.cordoned(), list(saved(cluster)["nodes"])) == (COMPUTE, [first.name])
    before, jobs = fingerprints(cluster), Jobs(cluster)

    result = cluster.master.runner("rollout.resume")

    assert result["state"] == "done", result
    assert jobs.take("restart_kubelet", "uncordon") == [
        (second.name, "restart_kubelet", "kubelet"),
        (CONTROL, "uncordon", second.name),
    ]
    assert fingerprints(cluster)[first.name] == before[first.name]
    assert [node.sh("kubectl") for node in (first, second)] == ["kubectl 1"] * 2
    assert cluster.cordoned() == [first.name]
    # The control node was left out, and must not get the image from a highstate.
    assert "kubernetes_kubectl_image" not in saved(cluster)["fleet"]
    set_cordon(cluster.kubernetes, first.name, False)


def test_in_the_simple_mode_a_highstate_that_undoes_the_install_is_noticed(cluster):
    node, jobs = cluster.nodes["cmp1"], Jobs(cluster)
    settings = {"compute": node.name, "update": "compute", "simple": True, "slots": GATED}
    settings["overrides"] = kubectl_override(cluster, "2")
    with held_after_install(cluster, node, settings) as rollout:
        # It stands for one whose pillar was compiled before the node's turn.
        stale = 'pillar={"kube_upgrade": {"restoring": true}}'
        cluster.master.salt(node.name, "state.apply", "kube_node.binaries", "concurrent=True", stale)
    assert 'cmp1 failed at \\"confirm\\": /usr/bin/kubectl is not as the overrides say' in rollout.output()

    result = cluster.rollout("start", **settings)
    assert (result["state"], node.sh("kubectl")) == ("done", "kubectl 2"), result
    assert not jobs.take("drain", "cordon")


def test_a_detached_run_of_states_is_watched_fails_at_its_deadline_and_is_resumed(cluster):
    master, node = cluster.master, cluster.nodes["cmp2"]
    node.sh("mkdir /run/gate")
    halves = {
        half: {"function": "cmd.run", "args": [f"echo {half} {{node}} >>/run/hooks # hunter22"]}
        for half in ("before", "after")
    }
    words = ["compute=cmp*", "update=[compute]", "limit=cmp2", "sls=gate", f"hooks={json.dumps([halves])}"]
    assert "unknown key atonce" in master.runner("rollout.start", "states", *words, "atonce=2")["error"]

    started = master.runner("rollout.start", "states", *words, "slot_timeout=15", "detach=True")
    record = master.folder / f"root/var/cache/salt/master/rollout/{started['id']}.jsonl"
    wait_until(lambda: '"state": "failed", "reason"' in record.read_text(), "the deadline", timeout=300)
    table = run(master.command("salt-run", "rollout.status")).stdout
    assert re.search(r"^cmp2 +failed +apply", table, re.MULTILINE), table
    assert "had not ended after 15s" in table and "Still cordoned: cmp2." in table
    assert not node.sh("grep -ls 'gate/reache[d]' /proc/*/cmdline || true")
    assert not [path for path in record.parent.iterdir() if "hunter22" in path.read_text()]

    node.sh("rm -r /run/gate")
    resumed = master.runner("rollout.resume", "slot_timeout=5m")
    assert (resumed["id"], resumed["state"], cluster.cordoned()) == (started["id"], "done", []), resumed
    assert node.sh("cat /run/hooks").splitlines() == ["before cmp2", "after cmp2"] * 2


@pytest.mark.full
def test_a_run_outlasts_a_restart_of_the_master_and_is_resumed_after_a_longer_absence(cluster):
    master, jobs = cluster.master, Jobs(cluster)
    first, second = (cluster.nodes[minion] for minion in COMPUTE)
    for node in first, second:
        node.sh("mkdir /run/gate")
    words = [
        f"control={CONTROL}",
        "compute=cmp*",
        "update=[compute]",
        "sls=gate",
        "timeout=60",
        "detach=True",
    ]
    started = master.runner("rollout.start", "states", *words)
    record = master.folder / f"root/var/cache/salt/master/rollout/{started['id']}.jsonl"

    def has_failed():
        return '"state": "failed", "reason"' in record.read_text()

    def reach(node):
        wait_until(lambda: node.path("/run/gate/reached").exists() or has_failed(), node.name, timeout=600)
        assert not has_failed(), master.runner("rollout.status")

    def reboot_checks():
        loads = master.folder.glob("root/var/cache/salt/master/jobs/*/*/.load.p")
        return sum(b"saltbridge.reboot" in load.read_bytes() for load in loads)

    # The first node's states end while nobody can take their answer. Its next job
    # is published before it listens again, as when a minion is slow to reconnect.
    reach(first)
    master.process.stop()
    before, deaf = reboot_checks(), "OUTPUT -p tcp --dport 4505 -j REJECT --reject-with tcp-reset"
    first.sh(f"iptables -I {deaf}; rm -r /run/gate")
    master.restart()
    wait_until(lambda: reboot_checks() > before, "the next job")
    first.sh(f"iptables -D {deaf}")

    reach(second)
    master.process.stop()
    wait_until(has_failed, "the run to give the master up", timeout=300)
    second.sh("rm -r /run/gate")
    master.restart()
    status = master.runner("rollout.status")
    assert [status["nodes"][minion]["state"] for minion in COMPUTE] == ["done", "failed"]
    assert "salt-master is not running" in status["reason"] and status["cordoned"] == [second.name]
    resumed = master.runner("rollout.resume")
    assert (resumed["id"], resumed["state"], cluster.cordoned()) == (started["id"], "done", []), resumed
    assert [name for _, _, name in jobs.take("uncordon")] == COMPUTE


@pytest.fixture(scope="package")
def migration(cluster):
    control = cluster.nodes[CONTROL]
    # The stand-in for the upgrader is a Python script.
    control.path("/usr/local/bin/python3").symlink_to(
        Path(control.path("/usr/local/bin/salt-call").readlink()).with_name("python")
    )
    upgrader = images.Image([images.file("calico-upgrade", calico.UPGRADER)])
    new = calico_images.publish(cluster.registry, "v3.1.3")
    return {
        "at_once": "100%",
        "overrides": {f"kubernetes_calico_{key}": image for key, image in new.items()},
        "slots": {"calico_config": "calico_config"},
        "calico_migration": {"image": cluster.registry.push("calico/upgrade:v1.0.5", upgrader)},
    }


def calico_versions(cluster):
    """Those of each node's calicoctl, and of the image that its unit is running."""
    script = "calicoctl; cat /proc/$(systemctl show --value --property MainPID calico-node)/environ"
    found = [re.findall(r"v\d+\.\d+\.\d+", node.sh(script)) for node in cluster.nodes.values()]
    return {version for program, unit in found for version in (program, unit)}


def test_a_node_that_fails_in_the_migration_takes_all_back_to_calico_2(cluster, migration):
    refusal = cluster.nodes["cmp2"].path("/run/refuse-calico-3")
    refusal.touch()
    result = cluster.upgrade(**migration)
    refusal.unlink()

    assert result["comment"].startswith('cmp2 failed at "Calico migration: configuration"'), result["comment"]
    assert "Calico migration: restart calico-node" in result["changes"][CONTROL]
    assert calico_versions(cluster) == {"v2.6.12"}
    assert (cluster.datastore.phase, cluster.datastore.v2_ready) == ("aborted", True)
    assert "calico" not in json.dumps(saved(cluster))
    cluster.datastore.delete_v3("/calico/")


def test_conformance_and_the_migration_come_in_their_order(cluster, migration):
    jobs = Jobs(cluster)
    suite = {
        "before": True,
        "after": True,
        "image": cluster.registry.push("conformance:1", conformance.image()),
    }
    result = cluster.upgrade(**migration, conformance=suite)

    assert result["result"] is True, result["comment"]
    done = jobs.take("run_conformance", calico.START, calico.COMPLETE, "restart_service", "drain")
    assert distinct(function for _, function, _ in done) == [
        "run_conformance",
        calico.START,
        "restart_service",
        calico.COMPLETE,
        "run_conformance",
    ]
    restarts = {(minion, unit) for minion, function, unit in done if function == "restart_service"}
    assert restarts == set(itertools.product(MINIONS, ["calico-node", "kubelet"]))
    steps = [line.partition(": ")[2].rpartition(" (")[0] for line in result["comment"].splitlines()]
    assert steps.index("conformance before") < steps.index("stage") < steps.index("Calico migration: check")
    assert steps[steps.index("Calico migration: complete") :].count("Calico's health") == len(MINIONS)
    assert calico_versions(cluster) == {"v3.1.3"}
    assert (cluster.datastore.phase, cluster.datastore.v3_ready) == ("completed", True)
    assert migration["overrides"].keys() <= saved(cluster)["fleet"].keys()


def test_a_minion_outside_the_targets_keeps_the_overrides_from_the_fleet(cluster):
    result = cluster.rollout("start", compute=None, overrides=kubectl_override(cluster, "2"))
    assert result["state"] == "done", result
    assert cluster.nodes[CONTROL].sh("kubectl") == "kubectl 2"
    assert result["warnings"] == [
        "The overrides are not saved for the fleet, since cmp2 would get them undrained."
    ]


def test_a_dead_minion_stops_the_rollout(cluster):
    before = fingerprints(cluster)
    settings = {"update": "compute", "overrides": kubectl_override(cluster, "3"), "timeout": 10}

    midway = cluster.upgrade(**settings, slots={"runtime": "fatal"})
    assert midway["result"] is False
    assert midway["comment"].startswith('cmp1 failed at "runtime": the minion did not answer'), midway[
        "comment"
    ]

    beforehand = cluster.rollout("start", **settings, compute=[*COMPUTE, "cmp9"])["error"]
    assert beforehand.startswith('the rollout failed at "preflight: minions": no answer from cmp1, cmp9\n')
    assert (fingerprints(cluster), cluster.cordoned()) == (before, ["cmp1"])


def test_a_file_in_roots_folder_is_honoured_and_the_refusal_says_how_to_move_it(cluster):
    before = saved(cluster)
    cluster.saved.rename(cluster.master.pillar / "kube_upgrade_saved.sls")
    shutil.rmtree(cluster.saved.parent)
    refusal = cluster.master.orchestrate("kube_upgrade.clean", {}, test=True)["kube_upgrade saved overrides"]
    assert refusal["result"] is False and "the master runs as salt" in refusal["comment"]
    cluster.master.sh(refusal["comment"].partition("As root, run: ")[2])
    assert saved(cluster) == before


def test_clean_forgets_the_saved_overrides(cluster):
    assert saved(cluster)["fleet"]
    result = cluster.master.orchestrate("kube_upgrade.clean", {})["kube_upgrade saved overrides"]
    assert "kubernetes_version" in result["changes"]["forgotten"]["fleet"]
    assert (saved(cluster)["fleet"], saved(cluster)["nodes"]) == ({}, {})
