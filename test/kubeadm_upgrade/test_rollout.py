"""The runner on real kubeadm, from 1.33 to 1.34. The tests are steps of one story."""

import json
import shlex

import pytest

from rig import kubeadm_packages
from rig.kubeadm import MANIFESTS
from rig.kubeadm_images import RELEASES
from rig.kubeadm_site import AFTER, BEFORE, cordoned, manual_step
from rig.kubernetes import NEW
from rig.process import Process, wait_until

pytestmark = pytest.mark.full

# It passes every check that does not start it.
BAD_KUBELET = f'#!/bin/sh\ncase "$1" in --version|--help) echo Kubernetes {AFTER};; *) exit 1;; esac\n'


def command(words):
    """Returns the arguments of the how-to's own salt-run command that has those words."""
    line = next(line for line in manual_step(words).splitlines() if words in line)
    return shlex.split(line, comments=True)[1:]


def states(run):
    return {minion: node["state"] for minion, node in run["nodes"].items()}


def kubelets(site):
    return {name: node["status"]["nodeInfo"]["kubeletVersion"] for name, node in site.nodes().items()}


def packaged(nodes, name):
    return {node.sh(f"dpkg-query -W -f 'v${{Version}} ${{db:Status-Want}}' {name}") for node in nodes}


def marks(site):
    """Returns what a rollout sets on the nodes, but for the label that kubeadm gives control nodes."""
    found = []
    for name, node in site.nodes().items():
        keys = [*node["metadata"]["annotations"], *(taint["key"] for taint in node["spec"].get("taints", []))]
        found += [
            (name, key) for key in keys if key.startswith(("saltbridge/", "karpenter", "cluster-autoscaler"))
        ]
        excluded = "node.kubernetes.io/exclude-from-external-load-balancers" in node["metadata"]["labels"]
        found += [(name, "load balancers")] if excluded != name.startswith("ctl") else []
    return found


def kill_when(site, evidence, *words):
    """Runs salt-run until there is the evidence, and kills it. Returns what rollout.status then says."""
    with Process(site.master.command("salt-run", *words), site.folder / "killed.log") as runner:
        runner.wait_for(evidence, "the moment for the kill", timeout=1800)
        runner.kill()
    status = site.salt_run("rollout.status")
    assert status["state"] == "failed" and "has died" in status["reason"], status
    return status


def test_the_plan_changes_nothing(site):
    site.salt_run(*command("sync_runners"))
    plan = site.salt_run(*command("rollout.plan"))
    assert (plan["exit"], list(plan["nodes"])) == (0, list(site.cluster.nodes)), plan
    assert {"etcd snapshot", "API servers"} <= set(plan["phases"])
    assert not any("downtime" in note for note in plan["notes"])
    assert packaged(site.cluster.nodes.values(), "kubeadm") == {f"{BEFORE}-1.1 hold"}


def test_no_control_node_goes_while_a_member_of_etcd_is_dead(site, tmp_path):
    cluster = site.cluster
    program = tmp_path / "kubelet"
    program.write_text(BAD_KUBELET)
    bad = kubeadm_packages.build(tmp_path, "kubelet", f"{AFTER.removeprefix('v')}-0.1", program)
    for node in cluster.nodes.values():
        kubeadm_packages.offer(node, {**kubeadm_packages.packages(NEW), "kubelet": bad}.values())
    # It is the node that a rollout would turn to first.
    victim = cluster.nodes["ctl1"]
    victim.sh(f"mv {MANIFESTS}/etcd.yaml /root")
    try:
        wait_until(lambda: not cluster.serves(victim), "the member to stop")
        upgrade = site.salt_run(*command("rollout.start"), "gate_timeout=10s")
        assert (upgrade["exit"], upgrade["state"]) == (1, "failed"), upgrade
        assert "gate_timeout" in upgrade["reason"] and "ctl1" in upgrade["reason"]
        assert site.salt_run("rollout.abort")["cordoned"] == []

        reboot = site.salt_run("rollout.start", "reboot", "limit=ctl2", "tolerate=ctl1", "gate_timeout=5s")
        assert "etcd cannot spare ctl2 while ctl1 is down" in reboot["reason"], reboot
        site.salt_run("rollout.abort")
    finally:
        victim.sh(f"mv /root/etcd.yaml {MANIFESTS}")
    assert not any(map(cordoned, site.history)) and marks(site) == []
    assert packaged(cluster.nodes.values(), "kubeadm") == {f"{BEFORE}-1.1 hold"}
    cluster.wait_until_whole()


def test_a_runner_that_is_killed_while_kubeadm_runs_is_never_shown_as_running(site):
    etcd = site.cluster.nodes["ctl2"].path(f"{MANIFESTS}/etcd.yaml")
    status = kill_when(
        site, lambda: f"etcd:{RELEASES[NEW].etcd}" in etcd.read_text(), *command("rollout.start")
    )
    assert states(status) == {"ctl1": "pending", "ctl2": "failed", "ctl3": "pending", "cmp1": "pending"}
    snapshot = status["snapshot"]
    assert site.cluster.nodes[snapshot["minion"]].path(snapshot["path"]).stat().st_size


def test_a_bad_kubelet_is_taken_back_and_stops_the_run(site):
    run = site.salt_run("rollout.resume")
    assert (run["exit"], run["state"]) == (1, "failed"), run
    (failed,) = run["cordoned"]
    assert run["reason"].startswith(f'{failed} failed at "restart the kubelet"'), run["reason"]
    assert f"kubelet {BEFORE} is ready" in run["reason"]
    assert cordoned(site.nodes()) == [failed]
    assert packaged(site.cluster.nodes.values(), "kubelet") == {f"{BEFORE}-1.1 hold"}
    # No kubelet was tried before every API server was new.
    assert site.server_versions() == {AFTER}


def test_the_upgrade_ends_after_another_kill_and_repeats_no_node(site):
    cluster = site.cluster
    for node in cluster.nodes.values():
        kubeadm_packages.offer(node, kubeadm_packages.packages(NEW).values())
    flags = cluster.workers[0].path("/var/lib/kubelet/kubeadm-flags.env")
    assert "--container-runtime-endpoint" in flags.read_text()
    (first,) = cordoned(site.nodes())

    status = kill_when(site, lambda: cordoned(site.history[-1]) not in ([], [first]), "rollout.resume")
    assert states(status)[first] == "done" and status["cordoned"] == cordoned(site.nodes())
    kubelet = cluster.nodes[first].unit("kubelet", "InvocationID")

    run = site.salt_run("rollout.resume")
    assert (run["exit"], set(states(run).values())) == (0, {"done"}), run
    assert cluster.nodes[first].unit("kubelet", "InvocationID") == kubelet
    assert (set(kubelets(site).values()), cordoned(site.nodes()), marks(site)) == ({AFTER}, [], [])
    for control in cluster.controls:
        assert f"kube-scheduler:{AFTER}" in control.path(f"{MANIFESTS}/kube-scheduler.yaml").read_text()
        (member,) = json.loads(control.etcdctl("endpoint", "status", "--write-out=json").stdout)
        assert member["Status"]["version"] == RELEASES[NEW].etcd
    for name in "kubeadm", "kubelet", "kubectl":
        assert packaged(cluster.nodes.values(), name) == {f"{AFTER}-1.1 hold"}
    # `kubeadm upgrade node` moves this flag into the kubelet's configuration.
    assert "--container-runtime-endpoint" not in flags.read_text()
    assert site.master.orchestrate("kube_upgrade", {})["kube_upgrade"]["changes"] == {}


def test_the_reboot_plan_takes_each_node_in_turn(site):
    cluster = site.cluster
    boots = {name: node.boot_id for name, node in cluster.nodes.items()}
    run = site.salt_run("rollout.start", "reboot")
    assert (run["exit"], states(run)) == (0, dict.fromkeys(cluster.nodes, "done")), run
    for name, node in site.nodes().items():
        assert boots[name] != cluster.nodes[name].boot_id == node["status"]["nodeInfo"]["bootID"]
        assert {moment[name]["status"]["nodeInfo"]["bootID"] for moment in site.history} == {
            boots[name],
            cluster.nodes[name].boot_id,
        }
    assert list(dict.fromkeys(name for moment in site.history for name in cordoned(moment))) == list(boots)
    assert (cordoned(site.nodes()), marks(site)) == ([], [])
    assert all(map(cluster.serves, cluster.controls))
