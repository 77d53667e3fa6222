"""What every plan does around its work on a node: taking it out of service, and returning it."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from typing import Any

from .calls import together
from .cluster import Cluster, Node, Step
from .errors import RefusalError, RolloutError
from .gates import Gates
from .hooks import Hooks
from .progress import Progress
from .waiting import attempts

# The pods of a node that is down never report that they have ended.
_DEAD_PODS = {"skip_wait_for_delete_timeout": "10s"}
# How long the job that returns a node may wait, before each step gets a job of its own.
_QUICK_SECONDS = 5


class Aftermath(enum.Enum):
    """How a failed turn has left its node."""

    IN_SERVICE = enum.auto()
    CORDONED = enum.auto()
    VANISHED = enum.auto()


class Turn:
    def __init__(self, cluster: Cluster, node: Node, gates: Gates, progress: Progress) -> None:
        self.cluster, self.node = cluster, node
        self._gates, self._progress = gates, progress
        self._is_a_cure = gates.was_out(node.name)

    def out_of_service(
        self, hooks: Hooks, work: Callable[[], None], during_drain: Callable[[], None] = lambda: None
    ) -> None:
        """Do the work on the drained node. A failure leaves it cordoned."""
        cluster, node = self.cluster, self.node
        try:
            hooks.enter(node)
            together(during_drain, *([] if cluster.settings.simple else [self._drain]))
            work()
            # The second halves of hooks come between the uncordon and the waits.
            in_one_job = not cluster.settings.simple and not hooks.names(node, "after")
            passed = self._return_in_one_job() if in_one_job else []
            has_workloads = bool(passed) or (uncordons(cluster, node) and self._uncordon())
        except RolloutError as error:
            # The status must name the step that failed, and not the hooks that followed it.
            failed = {key: cluster.run.nodes[node.minion].get(key) for key in ("step", "step_started")}
            failures = hooks.leave(node)
            cluster.run.set_node(node.minion, sync=False, **failed)
            raise RolloutError("\n".join([str(error), *failures])) from None
        if failures := hooks.leave(node):
            raise RolloutError("\n".join(failures))
        if has_workloads and "workloads" not in passed:
            self._await_workloads()
        if "health" not in passed:
            self.await_health()

    def look_again(self) -> None:
        """Another node may have gone down while slots ran, between the gates and the drain."""
        if not self._is_a_cure:
            self.await_health("health before the drain", without_it=True)

    def await_health(self, step: str = "health", without_it: bool = False) -> None:
        with self.cluster.report.step(self.node.minion, step, "the cluster to be healthy"):
            self._gates.await_health(self._progress, self.node.minion, without_it)

    def _drain(self) -> None:
        cluster, node = self.cluster, self.node
        args = {**(_DEAD_PODS if node.is_down else {}), **cluster.settings.drain}
        cluster.run.set_node(node.minion, cordoned=True, marked=True)
        with cluster.report.step(
            node.minion, "drain", "its pods to leave and its volumes to detach"
        ) as changes:
            self._note(self._operate("drain", **args), changes)

    def _return_in_one_job(self) -> list[str]:
        """Try the last three steps together, and name those that passed. The others get a job each."""
        cluster, node = self.cluster, self.node
        timeout = min(_QUICK_SECONDS, cluster.policy.gate_timeout)
        steps = [
            Step("uncordon", "uncordon", {"name": node.name, "owner": cluster.owner}),
            Step("workloads", "wait_evicted", {**self._workloads_args(), "timeout": timeout}),
            Step(
                "health",
                "cluster_health",
                {**self._gates.health_args(self._progress, node.minion), "timeout": timeout},
            ),
        ]
        cluster.report.begin(
            node.minion, [step.name for step in steps], "the evicted workloads to be available"
        )
        answers = cluster.operators.try_steps(steps)
        for step, answer in zip(steps, answers):
            cluster.report.ended(node.minion, step.name, answer["seconds"], answer["changes"])
        if answers:
            cluster.report.warn(*answers[0].get("warnings", []))
            cluster.run.set_node(node.minion, cordoned=False, marked=False)
        return [step.name for step in steps[: len(answers)]]

    def _uncordon(self) -> bool:
        """Say whether the drain has disturbed any workloads."""
        with self.cluster.report.step(self.node.minion, "uncordon") as changes:
            answer = self._uncordon_when_possible()
            self._note(answer, changes)
        self.cluster.run.set_node(self.node.minion, cordoned=False, marked=False)
        return bool(answer["data"].get("workloads"))

    def _uncordon_when_possible(self) -> dict[str, Any]:
        for _ in attempts(self.cluster.policy.gate_timeout):
            try:
                return self._operate("uncordon")
            except RefusalError as error:
                if error.code == "refused":
                    # The cordon is someone else's, so the node is left as it was found.
                    return {"changes": {}, "data": error.answer.get("data") or {}, "warnings": [str(error)]}
                # The only API server may still be starting.
                if error.code not in ("unavailable", "timeout"):
                    raise
                last = error
        raise last

    def _await_workloads(self) -> None:
        cluster, node = self.cluster, self.node
        with cluster.report.step(node.minion, "workloads", "the evicted workloads to be available"):
            cluster.operators.call(
                "wait_evicted", **self._workloads_args(), timeout=cluster.policy.gate_timeout
            )

    def _workloads_args(self) -> dict[str, Any]:
        return {"name": self.node.name, "tolerate": sorted(self.cluster.policy.tolerate)}

    def _operate(self, function: str, **args: Any) -> dict[str, Any]:
        return self.cluster.operators.call(
            function, **{**args, "name": self.node.name, "owner": self.cluster.owner}
        )

    def _note(self, answer: dict[str, Any], changes: dict[str, Any]) -> None:
        changes.update(answer["changes"])
        self.cluster.report.warn(*answer.get("warnings", []))


def uncordons(cluster: Cluster, node: Node) -> bool:
    return not cluster.settings.simple or node.left_cordoned


def steps_around(cluster: Cluster, hooks: Hooks, node: Node, work: list[str]) -> list[str]:
    """List a node's steps for a plan."""
    drains = not cluster.settings.simple
    steps = hooks.names(node, "before")
    if drains:
        steps.append(f"drain (from {cluster.operators.ranked(avoiding=node.minion)[0]})")
    steps += work
    if node.status["unschedulable"] and not node.left_cordoned:
        steps.append("leave its cordon")
    elif uncordons(cluster, node):
        steps.append("uncordon")
    return [*steps, *hooks.names(node, "after"), *(["workloads"] if drains else []), "health"]


def aftermath_of(cluster: Cluster, node: Node) -> Aftermath:
    """If the cluster cannot be asked, the node is as last noted."""
    cordoned = cluster.run.nodes[node.minion].get("cordoned")
    with contextlib.suppress(RolloutError):
        status = cluster.operators.statuses([node.name]).get(node.name)
        if status is None:
            return Aftermath.VANISHED
        cordoned = status["cordon_owner"] == cluster.owner
    return Aftermath.CORDONED if cordoned else Aftermath.IN_SERVICE
