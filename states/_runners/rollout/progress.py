"""How far a run has come, indexed so that a decision need not visit every node."""

from __future__ import annotations

import bisect
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

CONTROL, COMPUTE = "control", "compute"


@dataclass
class Member:
    minion: str
    # The name of its node in Kubernetes.
    name: str
    role: str
    state: str = "pending"
    zone: str = ""
    # A pending member that has started was interrupted, or has failed before.
    started: float | None = None
    ended: float | None = None


class Progress:
    """Only one thread may call move."""

    def __init__(
        self, members: Iterable[Member], *, paused: bool = False, canary_approved: bool = False
    ) -> None:
        self.paused, self.canary_approved = paused, canary_approved
        self.members = {member.minion: member for member in members}
        self.by_name = {member.name: member for member in self.members.values()}
        self.controls = [member for member in self.members.values() if member.role == CONTROL]
        self.running: dict[str, Member] = {}
        self.failed: dict[str, Member] = {}
        self.interrupted: dict[str, Member] = {}
        # When each node that is done ended, in order.
        self.ends: list[float] = []
        # The pending members. A plain dict grows slow to iterate as its first items are removed.
        self.control_queue: OrderedDict[str, Member] = OrderedDict()
        self.zone_queues: OrderedDict[str, OrderedDict[str, Member]] = OrderedDict()
        for member in sorted(self.members.values(), key=lambda member: member.started is None):
            self._enter(member)

    def move(self, minion: str, state: str, now: float) -> None:
        member = self.members[minion]
        self._leave(member)
        member.state = state
        if state == "running":
            member.started, member.ended = now, None
        elif state != "pending":
            member.ended = now
        self._enter(member)

    @property
    def has_pending(self) -> bool:
        return bool(self.control_queue or self.zone_queues)

    def order(self) -> list[Member]:
        """List the pending members in the order in which they start if nothing holds one back."""
        queues = [self.control_queue, *self.zone_queues.values()]
        return [member for queue in queues for member in queue.values()]

    def _enter(self, member: Member) -> None:
        if member.state == "pending":
            self._queue_of(member)[member.minion] = member
            if member.started is not None:
                self.interrupted[member.minion] = member
        elif member.state == "running":
            self.running[member.minion] = member
        elif member.state == "failed":
            self.failed[member.minion] = member
        elif member.state == "done":
            bisect.insort(self.ends, member.ended or 0)

    def _leave(self, member: Member) -> None:
        for index in (self.running, self.failed, self.interrupted):
            index.pop(member.minion, None)
        if member.state == "done":
            self.ends.remove(member.ended or 0)
        elif member.state == "pending":
            queue = self._queue_of(member)
            del queue[member.minion]
            if not queue and member.role != CONTROL:
                del self.zone_queues[member.zone]

    def _queue_of(self, member: Member) -> OrderedDict[str, Member]:
        if member.role == CONTROL:
            return self.control_queue
        return self.zone_queues.setdefault(member.zone, OrderedDict())
