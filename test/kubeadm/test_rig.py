"""The kubeadm cluster is what the other tests of this suite take it for."""

import json

import pytest

from rig.node import KUBECONFIG
from rig.process import wait_until

FAREWELL = """[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=/usr/bin/touch /var/lib/stopped-in-order
"""


def test_three_members_vote_and_are_healthy(cluster):
    node = cluster.controls[0]
    members = json.loads(node.etcdctl("member", "list", "--write-out=json").stdout)["members"]
    assert sorted(m["name"] for m in members if not m.get("isLearner")) == ["ctl1", "ctl2", "ctl3"]
    health = json.loads(node.etcdctl("endpoint", "health", "--cluster", "--write-out=json").stdout)
    assert [member["health"] for member in health] == [True] * 3


def test_each_kubelet_has_its_own_credentials(cluster):
    for name, node in cluster.nodes.items():
        assert f"system:node:{name}" in node.sh(f"kubectl --kubeconfig {KUBECONFIG} auth whoami")


def test_a_node_that_reboots_itself_rejoins(cluster):
    node = cluster.controls[2]
    before = node.sh("cat /proc/sys/kernel/random/boot_id")
    node.add_unit("farewell.service", FAREWELL)
    node.sh("systemctl start farewell; systemd-run --no-block systemctl reboot", check=False)
    node.wait_for_reboot(before)
    assert node.path("/var/lib/stopped-in-order").exists()

    cluster.wait_until_whole()
    status = cluster.api(f"/api/v1/nodes/{node.name}")["status"]
    assert status["nodeInfo"]["bootID"] == node.sh("cat /proc/sys/kernel/random/boot_id") != before
    assert {"type": "InternalIP", "address": node.address} in status["addresses"]
    assert node.unit("saltbridge", "ActiveState") == "active"


@pytest.mark.full
def test_the_endpoint_outlasts_the_first_control_node(cluster):
    first = cluster.controls[0]
    cluster.stop(first)
    assert [fault for fault in cluster.faults() if first.name in fault]

    def write():
        return cluster.api(
            "/api/v1/namespaces/default/configmaps", "POST", {"metadata": {"generateName": "a"}}
        )

    # etcd may have to elect another leader.
    wait_until(write, "the first write", ignoring=(AssertionError, OSError))
    wait_until(lambda: all(map(cluster.serves, cluster.controls[1:])), "the other API servers")
    assert len({write()["metadata"]["name"] for _ in range(6)}) == 6
    cluster.start(first)
    cluster.wait_until_whole()
