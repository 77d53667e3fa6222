"""The bgp check, against real BIRDs in two namespaces."""

import pytest

from rig.bird import Bird
from rig.netns import Namespace
from rig.process import wait_until

A4, B4, A6, B6 = "192.0.2.10", "192.0.2.11", "2001:db8::10", "2001:db8::11"


@pytest.fixture(scope="module")
def link():
    with Namespace() as a, Namespace() as b:
        names = a.connect(f"{A4}/24", b, f"{B4}/24")
        for side, name, address in zip((a, b), names, (A6, B6), strict=True):
            side.ip("address", "add", f"{address}/64", "dev", name, "nodad")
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
        failed = node.call("calico_health", checks="bgp", bird_socket=bird.socket, timeout=2)
    assert (failed.result, failed.code) == (False, "timeout")
    assert f"bgp failed: 0 of 1 peers are established; {B4} is Passive" in failed.comment
