"""Only ever on a node of the rig."""

import json

import pytest

from rig.daemon import Client
from rig.etcd import Etcd
from rig.etcd_cluster import EtcdCluster
from rig.node import Node
from rig.process import wait_until

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def host(lan):
    with Node(lan) as booted:
        booted.start_saltbridge()
        yield booted


def outcome(host, job):
    """Asks on the node, where the socket has the same path in every boot."""
    wait_until(lambda: host.run(["saltbridge", "ping"], check=False).returncode == 0, "the daemon")
    return json.loads(host.run(["saltbridge", "wait", job, "--json"], check=False).stdout)


def test_it_reboots_when_needed_and_the_next_daemon_settles_the_job(host):
    client, before = Client(host.socket), host.sh(BOOT_ID)
    assert client.ok("reboot", if_needed=True).changes == {}
    host.sh("touch /run/reboot-required")
    assert client.ok("reboot_needed").data["reasons"] == ["/run/reboot-required exists"]
    assert client.ok("reboot", if_needed=True, test=True).result is None
    assert host.run(["saltbridge", "reboot", "--local"], check=False).returncode == 2

    host.sh("systemd-run sh -c 'saltbridge reboot if_needed=true --json >/root/answer'", check=False)
    host.wait_for_reboot(before)
    job = json.loads(host.path("/root/answer").read_text())["data"]["job"]
    done = outcome(host, job)
    assert (done["result"], done["changes"]) == (True, {"boot_id": {"old": before, "new": host.sh(BOOT_ID)}})


def test_a_member_of_etcd_that_is_no_static_pod_counts_too(host, lan):
    def rehearse(etcd, **args):
        return Client(host.socket).call("reboot", test=True, endpoints=etcd.url, **args)

    with Etcd(host.netns, host=host.address) as own:
        assert (rehearse(own).code, "can spare no member" in rehearse(own).comment) == ("refused", True)
        assert rehearse(own, allow_downtime=True).result is None
    assert rehearse(own).result is None
    with Etcd(lan, host=lan.address) as other:
        assert rehearse(other).result is None


def test_it_waits_while_another_node_has_its_turn(host):
    client, before = Client(host.socket), host.sh(BOOT_ID)
    with Etcd(host.netns, host=host.address) as etcd:
        etcd.etcdctl("put", "/saltbridge/v1/member-turn", "etcd.yaml on another")
        job = client.ok("reboot", endpoints=etcd.url, allow_downtime=True, max_delay=1).data["job"]
        watcher = client.begin("wait", job)
        watcher.wait_for_progress("it is the turn of etcd.yaml on another")
        client.call("cancel", job)
        assert (watcher.result().code, host.sh(BOOT_ID)) == ("canceled", before)


def test_it_is_refused_while_nodes_cannot_take_turns(host):
    client, before = Client(host.socket), host.sh(BOOT_ID)
    with EtcdCluster(host.netns) as etcd:
        for _ in range(20):
            if etcd.etcdctl("put", "key", input="x" * (1 << 20), check=False).returncode:
                break
        for key, path in etcd.tls.items():
            host.write(f"/root/{key}", path.read_bytes())
        args = {**etcd.args, **{key: f"/root/{key}" for key in etcd.tls}}
        done = client.call("wait", client.ok("reboot", max_delay=1, **args).data["job"])
    assert (done.code, "takes no writes" in done.comment, host.sh(BOOT_ID)) == ("refused", True, before), done


def test_it_waits_for_its_caller_and_a_restart_of_the_daemon_is_no_reboot(host):
    client, before = Client(host.socket), host.sh(BOOT_ID)
    # This caller keeps its connection open.
    caller = client.begin("reboot")
    watcher = wait_until(lambda: client.call("job", caller.id).result and client.begin("wait", caller.id))
    watcher.wait_for_progress("waiting for the caller")
    watcher.close()
    host.sh("systemctl kill --signal=KILL saltbridge")
    caller.close()
    assert (outcome(host, caller.id)["code"], host.sh(BOOT_ID)) == ("interrupted", before)
