"""Starts the nodes that the gates let through, each in a thread, and records how they end."""

from __future__ import annotations

import dataclasses
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from .cluster import Cluster, Node
from .errors import Interrupted, Paused, RolloutError
from .gates import Gates
from .policy import Policy
from .progress import CONTROL, Member, Progress
from .schedule import Decision
from .turn import Aftermath, Turn, aftermath_of

# How long a shut gate is left alone. The wait grows, since each look is a job or two.
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.5, 5
_TICK = 0.2

Work = Callable[[Turn], None]


class _Ended(NamedTuple):
    node: Node
    error: BaseException | None = None
    # It is known only after a RolloutError.
    aftermath: Aftermath | None = None


class Engine:
    def __init__(self, cluster: Cluster, only: Collection[Node] | None = None) -> None:
        """With `only`, no other node has to go first."""
        self._cluster, self._run = cluster, cluster.run
        self._nodes = {node.minion: node for node in cluster.nodes}
        self._progress = progress_of(cluster, cluster.pending if only is None else only)
        self._gates = gates_of(cluster, cluster.policy)
        self._ended: queue.Queue[_Ended] = queue.Queue()
        self._failures: list[str] = []
        self._waits: dict[str, str] = {}
        self._was_cut_off = False

    def roll(self, nodes: Iterable[Node], work: Work) -> None:
        """Take these nodes through their turns."""
        self._schedule(self._progress, self._gates, nodes, work, "done")

    def visit(self, nodes: Collection[Node], work: Work) -> None:
        """Work on each node behind the gates, ahead of its turn. Any failure stops the run."""
        # A node that a rollout left cordoned can return only after this, so it must not bar the others.
        waiting = {node.name for node in self._cluster.nodes if node.left_cordoned and not node.is_down}
        policy = self._cluster.policy
        policy = dataclasses.replace(policy, max_failures=0, canary=0, tolerate=policy.tolerate | waiting)
        progress = progress_of(self._cluster, nodes)
        self._schedule(progress, gates_of(self._cluster, policy), nodes, work, "pending")
        self.check_for_failures()

    def await_gates(self, nodes: Iterable[Node]) -> None:
        """Return when the gates would let one of these nodes go, for work that concerns the whole cluster."""
        policy = dataclasses.replace(self._cluster.policy, canary=0)
        progress, gates = progress_of(self._cluster, nodes), gates_of(self._cluster, policy)
        while True:
            progress.paused = self._run.requested() == "pause"
            decision = gates.decide(progress, time.time())
            self._follow(decision, progress, set())
            if decision.start or not progress.has_pending:
                return
            self._await_change(progress, "pending", decision.wake_at or time.time() + _LAST_LOOK_SECONDS)

    def check_for_failures(self) -> None:
        if self._failures:
            raise self._stopped("")

    def check_for_pause(self) -> None:
        if self._run.requested() == "pause" and self._progress.has_pending:
            raise Paused("the run is paused")

    def _schedule(
        self, progress: Progress, gates: Gates, nodes: Iterable[Node], work: Work, goal: str
    ) -> None:
        """`goal` is the state that is stored for a node whose work has succeeded."""
        left = {node.minion for node in nodes if progress.members[node.minion].state == "pending"}
        interval = _FIRST_LOOK_SECONDS
        try:
            while left or progress.running:
                control_failed = any(member.role == CONTROL for member in progress.failed.values())
                if control_failed and self._cluster.policy.control_leads:
                    raise self._stopped("no upgrade goes on past a control node that has failed")
                progress.paused = self._run.requested() == "pause"
                decision = gates.decide(progress, time.time())
                self._follow(decision, progress, left)
                starting = [minion for minion in decision.start if minion in left]
                if decision.start and not starting and not progress.running:
                    return  # The gates want others first, so these come in a later call.
                # The look took time, in which a pause may have been asked for.
                for minion in starting if self._run.requested() is None else []:
                    left.remove(minion)
                    node = self._nodes[minion]
                    node.is_down = minion in decision.down
                    self._start(Turn(self._cluster, node, gates, progress), progress, work)
                if not decision.skip:
                    wake_at = decision.wake_at or time.time() + interval
                    has_ended = self._await_change(progress, goal, wake_at)
                    interval = _FIRST_LOOK_SECONDS if has_ended else min(interval * 1.5, _LAST_LOOK_SECONDS)
        finally:
            while progress.running:
                self._record(progress, goal, self._ended.get())
        if self._was_cut_off:
            raise Interrupted

    def _follow(self, decision: Decision, progress: Progress, left: set[str]) -> None:
        if decision.state == "paused":
            self._run.set(canary_paused=decision.canary_pause)
            raise Paused(decision.reason)
        if decision.state == "failed":
            raise self._stopped(decision.reason)
        for minion, why in decision.skip.items():
            left.discard(minion)
            self._skip(progress, minion, why)
        if decision.reason != self._run.fields.get("waiting_for") or self._run.fields.get("step"):
            self._run.set(sync=False, waiting_for=decision.reason, step="", step_started=None)
            if decision.reason and not decision.start and not progress.running:
                self._cluster.report.show(f"Waiting: {decision.reason}")
        waits = {minion: wait for minion, wait in decision.waits.items() if wait != decision.reason}
        for minion in {*self._waits, *waits}:
            wait = waits.get(minion, "")
            if wait != self._waits.get(minion, "") and minion in self._run.nodes:
                self._run.set_node(minion, sync=False, waiting_for=wait)
        self._waits = waits

    def _start(self, turn: Turn, progress: Progress, work: Work) -> None:
        node, now = turn.node, time.time()
        fresh = {"ended": None, "error": None, "reason": "", "waiting_for": "", "step": ""}
        self._run.set_node(node.minion, sync=True, state="running", started=now, **fresh)
        progress.move(node.minion, "running", now)
        self._cluster.operators.avoided.add(node.minion)

        threading.Thread(target=self._take_turn, args=(turn, work), name=node.minion, daemon=True).start()

    def _take_turn(self, turn: Turn, work: Work) -> None:
        """Whatever happens, the scheduling thread must hear that the turn has ended."""
        try:
            try:
                work(turn)
                ended = _Ended(turn.node)
            except RolloutError as error:
                ended = _Ended(turn.node, error, aftermath_of(self._cluster, turn.node))
        except BaseException as error:
            ended = _Ended(turn.node, error)
        self._ended.put(ended)

    def _await_change(self, progress: Progress, goal: str, wake_at: float) -> bool:
        """Return at once when a node ends, and say whether one did."""
        wish = "pause" if progress.paused else None
        while not self._cluster.calls.interrupted():
            try:
                ended = self._ended.get(timeout=max(0, min(_TICK, wake_at - time.time())))
            except queue.Empty:
                if time.time() >= wake_at or self._run.requested() not in (wish, "abort"):
                    return False
                continue
            self._record(progress, goal, ended)
            while not self._ended.empty():
                self._record(progress, goal, self._ended.get())
            return True
        raise Interrupted

    def _record(self, progress: Progress, goal: str, ended: _Ended) -> None:
        node, error, aftermath = ended
        cluster, minion, now = self._cluster, node.minion, time.time()
        progress.move(minion, "failed" if error else "done", now)
        if error is None:
            cluster.operators.avoided.discard(minion)
            times = {"ended": now} if goal == "done" else {"started": None}
            self._run.set_node(
                minion, sync=True, state=goal, step="", step_started=None, waiting_for="", **times
            )
        elif aftermath is Aftermath.VANISHED:
            self._skip(progress, minion, f"the cluster has no node {node.name} any more")
        elif isinstance(error, RolloutError):
            cordoned = aftermath is Aftermath.CORDONED
            text = str(error) + (f"\n{minion} stays cordoned." if cordoned else "")
            self._failures.append(text)
            encrypted = cluster.calls.fleet.encrypt(text)
            self._run.set_node(
                minion, state="failed", ended=now, waiting_for="", error=encrypted, cordoned=cordoned
            )
        else:
            self._run.set_node(minion, state="failed", ended=now, waiting_for="", reason="it was interrupted")
            cut_off = {**self._run.fields.get("cut_off", {}), minion: self._run.nodes[minion]["step"]}
            self._run.set(cut_off=cut_off)
            self._was_cut_off = True
            if not isinstance(error, Interrupted):
                raise error

    def _skip(self, progress: Progress, minion: str, why: str) -> None:
        for each in {progress, self._progress}:
            each.move(minion, "skipped", time.time())
        self._nodes[minion].reasons = []
        gone = {"cordoned": False, "marked": False}
        self._run.set_node(minion, state="skipped", reason=why, ended=time.time(), waiting_for="", **gone)
        self._cluster.report.warn(f"{minion} is skipped: {why}.")

    def _stopped(self, reason: str) -> RolloutError:
        return RolloutError("\n".join([*self._failures, *([f"The run stops: {reason}."] if reason else [])]))


def gates_of(cluster: Cluster, policy: Policy) -> Gates:
    return Gates(policy, cluster, drains=not cluster.settings.simple, owner=cluster.owner)


def progress_of(cluster: Cluster, pending: Iterable[Node]) -> Progress:
    """Every targeted node is a member, so that the gates know each by its minion's id too."""
    minions, members = {node.minion for node in pending}, []
    for node in cluster.nodes:
        stored = cluster.run.nodes.get(node.minion, {})
        if node.minion in minions:
            state = "pending"
        else:
            state = "done" if stored.get("state") == "done" else "skipped"
        zone = cluster.zone_of(node)
        # One that has started before goes first.
        started = stored.get("started") or (time.time() if node.left_cordoned else None)
        members.append(Member(node.minion, node.name, node.role, state, zone, started, stored.get("ended")))
    return Progress(members, canary_approved=bool(cluster.run.fields.get("canary_approved")))
