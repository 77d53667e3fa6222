"""
Decides which nodes start now, and what the others wait for.

Everything here is a pure function of the run's progress, its policy, what was observed and
the time. A decision visits the nodes that are out, those that are blocked, and a few of those
that come next, so its cost does not depend on the size of the cluster.
"""

from __future__ import annotations

import heapq
import statistics
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import NamedTuple

from .policy import Policy
from .progress import COMPUTE, CONTROL, Member, Progress
from .quorum import Service
from .windows import describe_opening, next_start

# How many nodes beyond those that could start are considered, to find some whose budgets do not clash.
_CHOICE = 32
_MOST_NAMED = 5


class Outage(NamedTuple):
    """Why a node is out."""

    reason: str
    # It is broken, or a rollout has left it half way. Work on it may be the cure.
    curable: bool
    ready: bool = True
    # Its member of etcd is down, and no rollout has left it so.
    lost_member: bool = False


class Budget(NamedTuple):
    allowed: int
    # None of its pods is missing.
    whole: bool


@dataclass
class Observed:
    """The cluster at one moment. Nodes go by their names in Kubernetes."""

    # If set, the rest is unknown.
    error: str = ""
    # What is wrong with the cluster, apart from what is excused.
    unhealthy: str = ""
    # These two cover the whole cluster.
    out: Mapping[str, Outage] = field(default_factory=dict)
    blocked: Mapping[str, str] = field(default_factory=dict)
    # For each node that was looked at, how many of its pods each budget covers.
    pods: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    budgets: Mapping[str, Budget] = field(default_factory=dict)
    # The nodes that were looked for, and are gone.
    missing: Collection[str] = ()
    services: Sequence[Service] = ()
    # If set, it could not be learned whether etcd can spare a member.
    quorum_unknown: str = ""
    # Why each check of the cluster's health that does not apply was skipped.
    skipped_checks: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Decision:
    """Nodes go by their minion ids."""

    # Anything but running comes only once no node is running.
    state: str = "running"
    # Why the run stops, or what the pending nodes that are not in waits wait for.
    reason: str = ""
    start: list[str] = field(default_factory=list)
    skip: dict[str, str] = field(default_factory=dict)
    waits: dict[str, str] = field(default_factory=dict)
    # Nothing can start before this.
    wake_at: float | None = None
    # Those of start that are not Ready.
    down: set[str] = field(default_factory=set)
    canary_pause: bool = False
    # What holds the whole run, if gate_timeout applies to it.
    gate: str = ""


def decide(progress: Progress, policy: Policy, seen: Observed, now: float) -> Decision:
    return standstill(progress, policy, now) or _Round(progress, policy, seen).decide()


def standstill(progress: Progress, policy: Policy, now: float) -> Decision | None:
    """Return the decision if no node can start, whatever the cluster is like."""

    def stop(state: str, reason: str) -> Decision:
        return Decision("running" if progress.running else state, reason)

    if failure := _failure(progress, policy):
        return stop("failed", failure)
    if not progress.has_pending:
        return stop("done", "")
    if progress.paused:
        return stop("paused", "the run is paused")
    if 0 < policy.canary <= len(progress.ends):
        if now < (soaked := progress.ends[policy.canary - 1] + policy.soak):
            until = datetime.fromtimestamp(soaked, timezone.utc)
            return Decision(reason=f"the canary soaks until {until:%Y-%m-%d %H:%M:%S} UTC", wake_at=soaked)
        if policy.pause_after_canary and not progress.canary_approved:
            decision = stop("paused", "the canary is done; resume the run to go on")
            decision.canary_pause = True
            return decision
    if (opening := next_start(policy.windows, now)) > now:
        return Decision(
            reason=f"the next window opens {describe_opening(policy.windows, opening)}", wake_at=opening
        )
    if full := _no_slot(progress, policy, list(progress.running.values())):
        return Decision(reason=full)
    return None


def _failure(progress: Progress, policy: Policy) -> str:
    if not progress.failed:
        return ""
    failed = f"{_some(list(progress.failed))} failed"
    if len(progress.ends) < policy.canary:
        return f"the canary {failed}"
    if len(progress.failed) > policy.max_failures:
        return f"{failed}, and max_failures is {policy.max_failures}"
    control_failed = any(member.role == CONTROL for member in progress.failed.values())
    if policy.control_leads and control_failed and progress.zone_queues and not progress.control_queue:
        return f"{failed}, and no compute node may get ahead of a control node"
    return "" if progress.has_pending else failed


def _no_slot(progress: Progress, policy: Policy, active: Sequence[Member]) -> str:
    if active and active[0].role == CONTROL:
        return f"the control node {active[0].minion} is in progress"
    if len(progress.ends) < policy.canary <= len(progress.ends) + len(active):
        return "the canary is in progress"
    if len(active) >= policy.at_once:
        return f"a free slot: at_once is {policy.at_once}"
    return ""


def next_in_line(progress: Progress, policy: Policy, blocked: Container[str]) -> Iterator[Member]:
    """Yield the pending nodes that a decision chooses from. Blocked ones do not use up the choice."""
    if progress.control_queue:
        queues = [progress.control_queue]
    elif progress.running:
        zone = next(iter(progress.running.values())).zone
        queues = [progress.zone_queues[zone]] if zone in progress.zone_queues else []
    else:
        queues = list(progress.zone_queues.values())
    left = policy.at_once - len(progress.running) + _CHOICE
    for queue in queues:
        for member in queue.values():
            yield member
            left -= member.name not in blocked
            if left <= 0:
                return


def pending_and_out(progress: Progress, seen: Observed) -> list[Member]:
    """List the control nodes first, and then those that were interrupted."""
    out = [progress.by_name[name] for name in seen.out if name in progress.by_name]
    pending = [member for member in out if member.state == "pending"]
    return sorted(pending, key=lambda member: (member.role != CONTROL, member.started is None))


def tolerated(progress: Progress, policy: Policy) -> set[str]:
    """Return what tolerate names, with nodes by their names in Kubernetes."""
    members = progress.members
    return {*policy.tolerate, *(members[word].name for word in policy.tolerate if word in members)}


def has_one_control_node(progress: Progress, seen: Observed) -> bool:
    """The targets may name only one of several, which the other nodes' members and servers give away."""
    hosts = {peer.node for service in seen.services for peer in service.peers if peer.node}
    return len(hosts | {member.name for member in progress.controls}) == 1


class _Round:
    """One decision, which fills the free slots one by one."""

    def __init__(self, progress: Progress, policy: Policy, seen: Observed) -> None:
        self.progress, self.policy, self.seen = progress, policy, seen
        self.decision = Decision()
        self.active: list[Member] = []
        # What counts against at_once.
        excused = tolerated(progress, policy)
        self.out = {name: outage.reason for name, outage in seen.out.items() if name not in excused}
        # The evictions that the active nodes have yet to make, by budget.
        self.claims: Counter[str] = Counter()
        for member in progress.running.values():
            self._count(member)

    def decide(self) -> Decision:
        decision = self.decision
        if self.seen.error:
            decision.reason = self.seen.error
            decision.gate = "" if self.active else self.seen.error
            return decision
        candidates = list(self._candidates())
        # Those that fit their budgets come first. With nothing in progress, a budget holds nobody
        # back: some open only after a cordon, and the drain names one that never does.
        for member in candidates:
            self._consider(member, mind_budgets=True)
        for member in candidates:
            if not self.active:
                self._consider(member, mind_budgets=False)
        if self.active or decision.skip:
            decision.gate = ""
        decision.reason = decision.gate or self._rest_wait_for()
        return decision

    def _candidates(self) -> Iterator[Member]:
        """Nodes that are out come first, since they take nothing more from the cluster."""
        progress, seen = self.progress, self.seen
        may_pass_control = not (self.policy.control_leads and progress.control_queue)
        for member in pending_and_out(progress, seen):
            if member.name in seen.pods and (member.role == CONTROL or may_pass_control):
                yield member
        for member in next_in_line(progress, self.policy, seen.blocked):
            if member.name in seen.missing:
                self.decision.skip[member.minion] = f"the cluster has no node {member.name} any more"
            elif member.name in seen.pods and member.name not in seen.out:
                yield member

    def _consider(self, member: Member, mind_budgets: bool) -> None:
        decision = self.decision
        wait = _no_slot(self.progress, self.policy, self.active) or self._turn(member)
        wait = wait or self.seen.blocked.get(member.name, "")
        if not wait and (wait := self._gate(member)):
            # The cure of a blocked node is yet to come, so its outage is no reason to give up.
            if not self._cure_is_blocked():
                decision.gate = decision.gate or wait
        elif not wait and mind_budgets:
            wait = self._budget(member)
        if wait:
            decision.waits[member.minion] = wait
            return
        decision.waits.pop(member.minion, None)
        decision.start.append(member.minion)
        if member.name in self.seen.out and not self.seen.out[member.name].ready:
            decision.down.add(member.minion)
        self._count(member)

    def _count(self, member: Member) -> None:
        self.active.append(member)
        self.out[member.name] = "in progress"
        self.claims.update(self.seen.pods.get(member.name, {}))

    def _turn(self, member: Member) -> str:
        if self.active and member.role == CONTROL:
            return "a control node goes alone"
        if self.active and member.zone != self.active[0].zone:
            return _zone_in_progress(self.active[0])
        return ""

    def _gate(self, member: Member) -> str:
        outage = self.seen.out.get(member.name)
        if member.role == CONTROL and (objection := self._quorum(member)):
            return objection
        if not outage and len(self.out) >= self.policy.at_once:
            return f"at_once is {self.policy.at_once}, and {self._describe(list(self.out))}"
        if not outage and member.role == CONTROL:
            others = [other.name for other in self.progress.controls if other.name in self.out]
            if others:
                return f"control nodes go one at a time, and {self._describe(others)}"
        if self.seen.unhealthy and not (outage and self._may_cure(member, outage)):
            return f"the cluster is not healthy: {self.seen.unhealthy}"
        return ""

    def _may_cure(self, member: Member, outage: Outage) -> bool:
        # An upgrade that has yet to touch the node is no cure for a dead member, and moves etcd for good.
        upgrades_dead_member = self.policy.control_leads and outage.lost_member and member.started is None
        return outage.curable and not upgrades_dead_member

    def _quorum(self, member: Member) -> str:
        if has_one_control_node(self.progress, self.seen):
            return ""
        objections = [each.objection(member.name, self.policy.allow_downtime) for each in self.seen.services]
        return "; ".join(filter(None, [self.seen.quorum_unknown, *objections]))

    def _cure_is_blocked(self) -> bool:
        by_name = self.progress.by_name
        held = (by_name.get(name) for name in self.out if name in self.seen.blocked)
        return any(member and member.state == "pending" for member in held)

    def _budget(self, member: Member) -> str:
        for name, pods in self.seen.pods.get(member.name, {}).items():
            budget = self.seen.budgets[name]
            in_use = self.claims[name] or not budget.whole
            if in_use and self.claims[name] + pods > budget.allowed:
                return f"the disruption budget {name} has no room for its pods"
        return ""

    def _describe(self, names: list[str]) -> str:
        return "these are out: " + _some([f"{name} ({self.out[name]})" for name in names])

    def _rest_wait_for(self) -> str:
        if full := _no_slot(self.progress, self.policy, self.active):
            return full
        if self.progress.control_queue:
            return "the control nodes go first"
        if self.active and self.active[0].zone not in self.progress.zone_queues:
            return _zone_in_progress(self.active[0])
        return "its turn"


def _zone_in_progress(member: Member) -> str:
    return f"zone {member.zone} is in progress" if member.zone else "the nodes without a zone are in progress"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def time_left(progress: Progress, policy: Policy, now: float) -> float | None:
    """Estimate the seconds to the end from the nodes that are done. This visits every node."""
    taken: dict[str, list[float]] = {CONTROL: [], COMPUTE: []}
    for member in progress.members.values():
        if member.state == "done" and member.started is not None and member.ended is not None:
            taken[member.role].append(member.ended - member.started)
    if not any(taken.values()):
        return None
    usual = {role: statistics.fmean(taken[role] or taken[CONTROL] + taken[COMPUTE]) for role in taken}
    running = list(progress.running.values())
    ends = sorted(max(now, (member.started or now) + usual[member.role]) for member in running)
    clock, begun = now, len(progress.ends) + len(running)
    previous = running[0] if running else None
    if 0 < policy.canary <= len(progress.ends) and progress.has_pending:
        clock = max(now, progress.ends[policy.canary - 1] + policy.soak)
    for member in progress.order():
        after_canary = begun == policy.canary > len(progress.ends)
        alone = previous and (CONTROL in (member.role, previous.role) or member.zone != previous.zone)
        if after_canary or alone:
            clock, ends = max([clock, *ends]) + (policy.soak if after_canary else 0), []
        elif len(ends) >= policy.at_once:
            clock = max(clock, heapq.heappop(ends))
        clock = next_start(policy.windows, clock)
        heapq.heappush(ends, clock + usual[member.role])
        previous, begun = member, begun + 1
    return max([clock, *ends]) - now
