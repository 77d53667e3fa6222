"""Whether etcd and the API servers can spare a control node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Peer(NamedTuple):
    """A voting member of etcd, or an API server."""

    name: str
    # The control node that it runs on. If that is unknown it is empty, and may be any of them.
    node: str
    up: bool


class Service(NamedTuple):
    what: str
    peers: Sequence[Peer]
    # How many of the peers must be up.
    needed: int

    @property
    def too_small(self) -> bool:
        """Say whether losing a control node can stop it, even when all its peers are up."""
        elsewhere = len(self.peers) == 1 and not self.peers[0].node
        return len(self.peers) == self.needed and not elsewhere

    def objection(self, node: str, allow_downtime: bool) -> str:
        """Say why the node cannot be spared, or return nothing."""
        up = [peer for peer in self.peers if peer.up]
        own = [peer for peer in self.peers if peer.node == node]
        lost = sum(peer.up for peer in own) if own else int(any(not peer.node for peer in up))
        if not lost or len(up) - lost >= self.needed:
            return ""
        if down := [peer.name for peer in self.peers if not peer.up]:
            return f"{self.what} cannot spare {node} while {', '.join(down)} is down"
        if allow_downtime or not self.too_small:
            return ""
        return f"{self.what} are too few to spare {node}; allow_downtime accepts the outage"


def etcd(voters: Sequence[Peer]) -> Service:
    return Service("the members of etcd", voters, len(voters) // 2 + 1)


def api(servers: Sequence[Peer]) -> Service:
    return Service("the API servers", servers, 1)
