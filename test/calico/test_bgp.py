"""The bgp check, against real BIRDs in two namespaces."""

import contextlib

import pytest

from rig.bird import Bird
from rig.calico import write_config
from rig.netns import Namespace
from rig.process import wait_until

A4, B4, A6, B6 = "192.0.2.10", "192.0.2.11", "2001:db8::10", "2001:db8::11"
MESH = [f"192.0.2.{host}" for host in range(21, 31)]


@pytest.fixture(scope="module")
def link():
    with Namespace() as a, Namespace() as b:
        names = a.connect(f"{A4}/24", b, f"{B4}/24")
        for side, name, address in zip((a, b), names, (A6, B6), strict=True):
            side.ip("address", "add", f"{address}/64", "dev", name, "nodad")
        for address in MESH:
            b.ip("address", "add", f"{address}/24", "dev", names[1])
        yield a, b


def peers(node, family="ipv4", **args):
    return node.ok("calico_status", checks="bgp", **args).data["bgp"][family]["peers"]


def test_peers_of_both_families_go_down_and_come_up(node, link):
    a, b = link
    with Bird(a, A4, B4) as four, Bird(a, A6, B6) as six, Bird(b, B4, A4) as far, Bird(b, B6, A6):
        sockets = {"bird_socket": four.socket, "bird6_socket": six.socket}
        healthy = node.ok("calico_health", checks="bgp", min_peers=2, **sockets)
        assert "2 of 2 peers are established" in healthy.comment
        assert healthy.changes == {}
        [peer] = peers(node, "ipv6", **sockets)
        assert (peer["address"], peer["type"], peer["info"]) == (B6, "node-to-node mesh", "Established")

        few = node.ok("calico_status", checks="bgp", min_peers=3, **sockets)
        assert (few.data["healthy"], "want at least 3" in few.comment) == (False, True)

        far.control("disable")
        wait_until(lambda: not peers(node, **sockets)[0]["established"], "the session to end")
        waiting = node.begin("calico_health", checks=["bgp"], **sockets)
        waiting.wait_for_progress("bgp did not pass")
        far.control("enable")
        assert waiting.result().result is True
        assert peers(node, **sockets)[0]["established"]

        six.process.kill()
        (four.folder / "bird6.ctl").symlink_to(six.socket)
        crashed = node.ok("calico_status", checks="bgp", bird_socket=four.socket)
        assert (crashed.data["healthy"], "connection refused" in crashed.comment) == (False, True)


def test_a_passive_peer_is_unhealthy_and_named(node, link):
    with Bird(link[0], A4, B4, passive=True) as bird:
        wait_until(lambda: peers(node, bird_socket=bird.socket)[0]["info"] == "Passive", "the protocol")
        failed = node.fails_late(
            "calico_health", checks="bgp", bird_socket=bird.socket, saying=f"{B4} is Passive"
        )
    assert (failed.result, failed.code) == (False, "timeout")
    assert "bgp failed: 0 of 1 peers are established" in failed.comment


def test_one_machine_that_is_off_fails_no_other_node(node, link):
    a, b = link
    *running, off = MESH
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(Bird(b, address, A4, passive=True)) for address in running]
        args = {"checks": "bgp", "bird_socket": stack.enter_context(Bird(a, A4, *MESH)).socket}
        node.ok("calico_health", min_peers=9, **args)
        for asked in {}, {"min_peers": 5}:
            healthy = node.ok("calico_health", **args, **asked)
            assert f"9 of 10 peers are established; {off} is" in healthy.comment
            assert off in healthy.warnings[0]
        assert not node.ok("calico_status", min_peers=10, **args).data["healthy"]

        for other in others[:5]:
            other.control("disable")
        wait_until(lambda: "4 of 10" in node.ok("calico_status", **args).comment, "the sessions to end")
        assert not node.ok("calico_status", **args).data["healthy"]


def test_a_bird_without_peers_is_judged_by_the_mesh(node, link, store, short_tmp):
    resources = "/calico/resources/v3/projectcalico.org/"
    store.put_v3(resources + "clusterinformations/default", {"spec": {"datastoreReady": True}})
    with Bird(link[0], A4) as bird:
        args = {"config": write_config(short_tmp / "calicoctl.cfg", **store.spec), "bird_socket": bird.socket}
        for key, spec, healthy in (
            ("nodes/a", {"bgp": {"ipv4Address": f"{A4}/24"}}, True),
            ("nodes/b", {"bgp": {"ipv4Address": f"{B4}/24"}}, False),
            ("bgpconfigurations/default", {"nodeToNodeMeshEnabled": False}, True),
        ):
            store.put_v3(resources + key, {"spec": spec})
            status = node.ok("calico_status", checks=["bgp", "datastore"], **args)
            assert status.data["healthy"] == healthy, status.comment
