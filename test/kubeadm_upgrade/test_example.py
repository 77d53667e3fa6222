"""The kubeadm example, from 1.33 to 1.34, with the real kubeadm and apt and the oldest Salt.

The tests are steps of one story, on a cluster of their own.
"""

import json
import shutil

import pytest
import yaml

from rig import kubeadm_packages
from rig.cluster import NODES, cordoned, kubelet_versions
from rig.kubeadm import MANIFESTS, KubeadmCluster
from rig.kubeadm_images import RELEASES
from rig.kubernetes import NEW, OLD
from rig.master import Master, by_id
from rig.process import REPOSITORY
from rig.salt import SERIES

pytestmark = pytest.mark.full

EXAMPLE = yaml.safe_load((REPOSITORY / "formulas/kube_upgrade/kubeadm/pillar.example").read_text())
BEFORE, AFTER = RELEASES[OLD].kubernetes, RELEASES[NEW].kubernetes


@pytest.fixture(scope="module")
def cluster():
    with KubeadmCluster(controls=1, workers=1, saltbridge=False, salt=SERIES[-1]) as started:
        for node in started.nodes.values():
            kubeadm_packages.install(node, OLD)
        started.wait_until_whole()
        yield started


@pytest.fixture(scope="module")
def master(cluster):
    with Master(cluster.lan, SERIES[-1]) as started:
        (started.files / "saltbridge/files").mkdir(parents=True)
        shutil.copy(REPOSITORY / "bin/saltbridge", started.files / "saltbridge/files")
        manual = (REPOSITORY / "docs/upgrade-a-cluster.md").read_text()
        first_step = manual.partition("```sh")[2].partition("```")[0]
        started.sh(first_step.replace("/srv/pillar", str(started.pillar)))
        pillar = {
            "top": {"base": {"*_master": ["upgrade"], "c*": ["site", "kube_upgrade_saved"]}},
            "upgrade": EXAMPLE,
            "site": {"saltbridge": {"overrides": {"kubernetes_version": BEFORE}}},
        }
        for name, content in pillar.items():
            (started.pillar / f"{name}.sls").write_text("#!json\n" + json.dumps(content))
        started.enrol(*cluster.nodes.values())
        for states in started.salt(",".join(cluster.nodes), "state.apply", "saltbridge").values():
            assert all(state["result"] for state in by_id(states).values()), states
        yield started


def upgrade(master):
    return master.orchestrate("kube_upgrade", {"kube_upgrade": {"timeout": 120}})["kube_upgrade"]


def packaged(cluster, name):
    query = f"dpkg-query -W -f 'v${{Version}} ${{db:Status-Want}}' {name}"
    return {node.sh(query) for node in cluster.nodes.values()}


def test_a_broken_kubelet_package_is_taken_back(cluster, master, tmp_path):
    program = tmp_path / "kubelet"
    program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo Kubernetes {AFTER}\n')
    broken = kubeadm_packages.build(tmp_path, "kubelet", f"{AFTER.removeprefix('v')}-0.1", program)
    for node in cluster.nodes.values():
        kubeadm_packages.offer(node, {**kubeadm_packages.packages(NEW), "kubelet": broken}.values())

    result = upgrade(master)
    assert result["comment"].startswith('ctl1 failed at "restart the kubelet"'), result["comment"]
    assert f"kubelet {BEFORE} is ready" in result["comment"]
    assert packaged(cluster, "kubelet") == {f"{BEFORE}-1.1 hold"}


def test_the_cluster_is_upgraded_and_its_packages_are_held(cluster, master):
    for node in cluster.nodes.values():
        kubeadm_packages.offer(node, kubeadm_packages.packages(NEW).values())
    flags = cluster.workers[0].path("/var/lib/kubelet/kubeadm-flags.env")
    assert "--container-runtime-endpoint" in flags.read_text()

    result = upgrade(master)
    assert result["result"] is True, result["comment"]
    nodes = {node["metadata"]["name"]: node for node in cluster.api(NODES)["items"]}
    assert (kubelet_versions(nodes), cordoned(nodes)) == (dict.fromkeys(cluster.nodes, AFTER), [])
    assert cluster.api("/version")["gitVersion"] == AFTER
    control = cluster.controls[0]
    assert f"kube-scheduler:{AFTER}" in control.path(f"{MANIFESTS}/kube-scheduler.yaml").read_text()
    (member,) = json.loads(control.etcdctl("endpoint", "status", "--write-out=json").stdout)
    assert member["Status"]["version"] == RELEASES[NEW].etcd
    for name in "kubeadm", "kubelet", "kubectl":
        assert packaged(cluster, name) == {f"{AFTER}-1.1 hold"}
    # `kubeadm upgrade node` moves this flag into the kubelet's configuration.
    assert "--container-runtime-endpoint" not in flags.read_text()
    cluster.wait_until_whole()

    assert upgrade(master)["changes"] == {}
