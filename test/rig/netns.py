"""Network namespaces without a default route, so that no test traffic can leave the machine."""

import contextlib
import ctypes
import itertools
import os
import socket
import urllib.error
import urllib.request
from typing import NamedTuple

from rig.process import needs, needs_root, run, unique

CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


class Response(NamedTuple):
    status: int
    headers: object
    body: bytes


class Namespace:
    def __init__(self):
        self.name = unique("sb")
        self.path = f"/run/netns/{self.name}"
        # `ip netns exec` would hide the cgroup mounts.
        self.prefix = ["nsenter", f"--net={self.path}"]
        self._ports = itertools.count(20000)
        self._links = itertools.count()

    def __enter__(self):
        needs_root()
        needs("ip", "apt-get install iproute2")
        run(["ip", "netns", "add", self.name])
        self.ip("link", "set", "lo", "up")
        return self

    def __exit__(self, *_):
        run(["ip", "netns", "delete", self.name])

    def command(self, words):
        return [*self.prefix, *map(str, words)]

    def run(self, words, **options):
        return run(self.command(words), **options)

    def ip(self, *words):
        return self.run(["ip", *words]).stdout

    def port(self):
        """Returns a port that is below the ephemeral range and not yet handed out in this namespace."""
        return next(self._ports)

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread inside. Sockets, threads and processes made meanwhile stay there."""
        with open("/proc/thread-self/ns/net") as outside, open(self.path) as inside:
            _join(inside)
            try:
                yield
            finally:
                _join(outside)

    def accepts(self, port, host="127.0.0.1"):
        with self.entered(), socket.socket() as probe:
            probe.settimeout(5)
            return probe.connect_ex((host, port)) == 0

    def http(self, url, method="GET", data=None, headers=None, tls=None):
        """Makes a request from inside. An error status is returned like any other."""
        request = urllib.request.Request(url, data, headers or {}, method=method)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        with self.entered():
            try:
                reply = urllib.request.build_opener(*handlers).open(request, timeout=120)
            except urllib.error.HTTPError as error:
                reply = error
        with reply:
            return Response(reply.status, reply.headers, reply.read())

    def add_address(self, address, interface="lo"):
        self.ip("address", "add", address, "dev", interface)

    def connect(self, address, peer, peer_address, *, name=None, peer_name=None):
        """Joins two namespaces by a veth pair, and returns the two interface names.

        Addresses have a prefix length, as in "192.0.2.1/24"; None leaves that end without one.
        """
        name = name or f"veth{next(self._links)}"
        peer_name = peer_name or f"veth{next(peer._links)}"
        self.ip("link", "add", name, "type", "veth", "peer", "name", peer_name, "netns", peer.name)
        for side, interface, own in (self, name, address), (peer, peer_name, peer_address):
            if own:
                side.add_address(own, interface)
            side.ip("link", "set", interface, "up")
        return name, peer_name


class Lan(Namespace):
    """A namespace with a bridge for nodes. They reach the servers in it at `address`."""

    address = "192.0.2.1"

    def __enter__(self):
        super().__enter__()
        self._hosts = itertools.count(11)
        self.ip("link", "add", "lan", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        self.add_address(f"{self.address}/24", "lan")
        return self

    def lease(self):
        return f"192.0.2.{next(self._hosts)}"

    @contextlib.contextmanager
    def host(self, address):
        """Yields a new namespace whose eth0 is on the bridge."""
        with Namespace() as host:
            port, _ = self.connect(None, host, f"{address}/24", peer_name="eth0")
            self.ip("link", "set", port, "master", "lan")
            try:
                yield host
            finally:
                self.ip("link", "delete", port)
                self.ip("neighbour", "flush", "to", address)


def _join(namespace):
    if _libc.setns(namespace.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
