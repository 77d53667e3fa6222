import json

import pytest

from rig.daemon import Client
from rig.process import wait_until


def test_a_whole_cluster_passes_and_is_found_without_arguments(cluster):
    client = Client(cluster.controls[0].socket)
    data = client.ok("cluster_health", checks=["api", "etcd", "nodes", "control_plane"]).data
    assert (data["api"]["total"], len(data["etcd"]["members"]), data["control_plane"]["total"]) == (3, 3, 14)
    assert client.ok("snapshot_etcd", "/var/backups/etcd.db").data["member"] == "ctl1"
    assert (
        len(client.ok("check_certificates", "/etc/kubernetes", ports=[6443, 2379]).data["certificates"]) > 15
    )


@pytest.mark.full
def test_a_node_reboots_and_with_one_down_no_other_may(cluster, request):
    first, _, third = cluster.controls
    client, before = Client(first.socket), first.sh("cat /proc/sys/kernel/random/boot_id")
    # The first node's manifest names no other member, and its own is down when its daemon starts.
    first.sh("systemd-run sh -c 'saltbridge reboot --json >/root/answer'", check=False)
    first.wait_for_reboot(before)
    job = json.loads(first.path("/root/answer").read_text())["data"]["job"]
    wait_until(lambda: first.run(["saltbridge", "wait", job], check=False).returncode == 0, "the job")
    assert third.etcdctl("get", "/saltbridge/v1/member-turn").stdout == ""
    cluster.wait_until_whole()

    cluster.stop(third)
    request.addfinalizer(lambda: cluster.start(third))
    client.ok("etcd_health", without="ctl3", wait_for=60)
    assert client.call("reboot").code == "refused"
    args = {"checks": ["api", "etcd"], "kubeconfig": "/etc/kubernetes/admin.conf"}
    client.ok("cluster_health", tolerate="ctl3", **args)
    down = client.call("cluster_health", wait=False, **args).data["checks"]
    assert "ctl3 (https://" in down["api"]["detail"] and "ctl3 is not healthy" in down["etcd"]["detail"]


@pytest.mark.full
def test_the_first_node_names_its_own_dead_member(cluster, request):
    first = cluster.controls[0]
    client, manifest = Client(first.socket), "/etc/kubernetes/manifests/etcd.yaml"
    first.sh(f"mv {manifest} /root/etcd.yaml")
    request.addfinalizer(lambda: first.sh(f"mv /root/etcd.yaml {manifest}"))
    wait_until(lambda: first.run(["pgrep", "-x", "etcd"], check=False).returncode == 1, "the member to stop")
    wait_until(lambda: "ctl1 is not healthy" in client.call("etcd_health").comment, "the member to be named")
    client.ok("etcd_health", without="ctl1", wait_for=60)
    assert client.call("etcd_health", without="ctl2").code == "unhealthy"
