"""Where a pod's connections really go: open ones, and new ones that meet other programs' rules."""

import contextlib
import select
import shlex
import socket

import pytest

from rig.daemon import Daemon
from rig.netns import Namespace
from rig.process import needs

ORIGIN, HOST, POD = "198.51.100.254", "203.0.113.1", "203.0.113.2"
PROXY, OTHER = 8181, 8182


class Network:
    """A host that routes between a pod and the origin, with two proxies of its own."""

    def __init__(self, enter, folder):
        self._enter = enter
        self.host, self.pod, origin = (enter(Namespace()) for _ in range(3))
        self.host.connect(f"{HOST}/30", self.pod, f"{POD}/30", name="cali12ab")
        self.host.connect("198.51.100.1/24", origin, f"{ORIGIN}/24", name="eth0")
        self.pod.ip("route", "add", ORIGIN, "via", HOST)
        origin.ip("route", "add", POD, "via", "198.51.100.1")
        self.host.run(["sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"])
        # As on any node, something has turned connection tracking on.
        self.sh("iptables-nft -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT")
        self._servers = {}
        for name, side, address in (
            ("origin", origin, (ORIGIN, 80)),
            ("proxy", self.host, (HOST, PROXY)),
            ("other", self.host, (HOST, OTHER)),
        ):
            with side.entered():
                self._servers[enter(socket.create_server(address))] = name
        self.daemon = enter(Daemon(folder, prefix=self.host.prefix))

    def sh(self, line):
        return self.host.run(shlex.split(line)).stdout

    def add(self, name="proxy", **args):
        args = {"destination": ORIGIN, "to_address": HOST, "persist": False, **args}
        return self.daemon.call("add_redirect", name, **args)

    def connect(self, side=None):
        """Returns who answered, and both ends."""
        with (side or self.pod).entered():
            client = self._enter(socket.create_connection((ORIGIN, 80), timeout=60))
        (server,) = select.select(list(self._servers), [], [], 60)[0]
        return self._servers[server], client, self._enter(server.accept()[0])


@pytest.fixture
def network(short_tmp):
    with contextlib.ExitStack() as stack:
        yield Network(stack.enter_context, short_tmp / "daemon")


def delivers(client, server):
    """Sends, and waits until either the text has arrived or the client is reset."""
    client.sendall(b"request")
    ready = select.select([client, server], [], [], 60)[0]
    assert ready, "the connection hangs"
    with contextlib.suppress(ConnectionResetError):
        return ready[0].recv(100) != b""
    return False


@pytest.mark.parametrize(
    ("backend", "masquerade", "origin_first"),
    [("nft", False, False), ("nft", False, True), ("legacy", False, True), ("nft", True, True)],
)
def test_a_pods_open_connection_is_cut_and_the_hosts_is_not(network, backend, masquerade, origin_first):
    if masquerade:
        network.sh("iptables-nft -t nat -A POSTROUTING -o eth0 -j MASQUERADE")
    (_, client, server), (_, *own) = network.connect(), network.connect(network.host)
    assert network.add(backend=backend, test=True).changes["connections_cut"] == 1
    assert delivers(client, server)

    assert network.add(backend=backend).changes["connections_cut"] == 1
    if origin_first:
        assert not delivers(server, client)
    assert not delivers(client, client if origin_first else server)
    assert delivers(*own)
    answered, *redirected = network.connect()
    assert (answered, network.add(backend=backend).changes, delivers(*redirected)) == ("proxy", {}, True)


def test_a_change_and_a_removal_cut_what_went_to_the_old_target(network):
    network.add()
    _, *first = network.connect()
    assert "connections_cut" not in network.add(interface="cali12ab").changes
    assert delivers(*first)
    assert network.add(to_port=OTHER).changes["connections_cut"] == 1
    assert not delivers(*first)
    answered, *second = network.connect()
    assert network.daemon.ok("remove_redirect", "proxy", persist=False).changes["connections_cut"] == 1
    assert (answered, delivers(*second)) == ("other", False)


@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_ours_wins_again_over_a_wider_rule_and_only_then(network, backend):
    iptables = f"iptables-{backend} -t nat"
    network.add(backend=backend)
    for line in (
        "-N HARMLESS",
        "-A HARMLESS -d 192.0.2.50 -j DNAT --to 192.0.2.51",
        "-I PREROUTING -j HARMLESS",
        "-I PREROUTING -m addrtype --dst-type LOCAL -j ACCEPT",
        "-N WIDE",
        f"-A WIDE -p tcp -m multiport --dports 80,443 -j REDIRECT --to-ports {OTHER}",
    ):
        network.sh(f"{iptables} {line}")
    assert network.add(backend=backend).changes == {}
    for wider in (
        "-j ACCEPT",
        f"-d 198.51.100.0/24 -p tcp -j DNAT --to {HOST}:{OTHER}",
        "-j WIDE",
        "-j RETURN",
    ):
        network.sh(f"{iptables} -I PREROUTING {wider}")
        assert network.connect()[0] != "proxy"
        assert network.add(backend=backend).changes.keys() == {"rules", "connections_cut"}
        assert network.connect()[0] == "proxy"


NFT = "nft 'table inet theirs { chain pre { type nat hook prerouting priority %d; %s; }; }'"
NFT_RULE = f'iifname "cali*" ip daddr 198.51.100.0/24 tcp dport {{ 1-1024, 8080 }} redirect to :{OTHER}'


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        (
            f"iptables-legacy -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports {OTHER}",
            "iptables-legacy -t nat",
        ),
        ("iptables-nft -t raw -A PREROUTING -i cali+ -j CT --notrack", "-t raw -A PREROUTING -i cali+"),
        (NFT % (-110, NFT_RULE), "list chain inet theirs pre"),
        (NFT % (-110, "ct state new " + NFT_RULE), "list chain inet theirs pre"),
        (NFT.replace("nat", "filter") % (-300, f"ip daddr {ORIGIN} notrack"), "list chain inet theirs pre"),
        (NFT.replace("nat", "filter") % (-150, f"ip daddr {ORIGIN} notrack"), None),
        (
            "iptables-legacy -t nat -A PREROUTING -p tcp --syn -m conntrack --ctstate NEW "
            f"-j REDIRECT --to-ports {OTHER}",
            "iptables-legacy -t nat",
        ),
        (NFT % (-90, NFT_RULE), None),
        (NFT % (-110, NFT_RULE.replace("tcp", "udp")), None),
        ("iptables-legacy -t nat -A PREROUTING -j ACCEPT", None),
    ],
)
def test_a_rule_that_ours_cannot_get_ahead_of_is_named(network, rule, named):
    needs("nft", "apt-get install nftables")
    network.add(backend="nft")
    network.sh(rule)
    assert (network.connect()[0] == "proxy") == (named is None)
    for test in True, False:
        result = network.add(backend="nft", test=test)
        assert (result.result, result.changes) == (named is None, {}), result
        assert named is None or (result.code == "conflict" and named in result.comment), result


def test_two_labels_do_not_share_a_part_of_their_traffic(network):
    network.add()
    assert network.add("narrow", interface="cali12ab", to_port=OTHER).code == "conflict"
    assert network.add("apart", interface="eni+", to_port=OTHER).result is True
