"""What every plan does around its work on a node: taking it out of service, and returning it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

from .cluster import Cluster, Node
from .errors import RefusalError, RolloutError
from .gates import GateError, Gates
from .hooks import Hooks
from .progress import Progress

# The pods of a node that is down never report that they have ended.
_DEAD_PODS = {"skip_wait_for_delete_timeout": "10s"}
_RETRY_SECONDS = 1


class Turn:
    def __init__(self, cluster: Cluster, node: Node, gates: Gates, progress: Progress) -> None:
        self.cluster, self.node = cluster, node
        self._gates, self._progress = gates, progress

    def out_of_service(self, hooks: Hooks, work: Callable[[], None]) -> None:
        """Do the work on the drained node. A failure leaves it cordoned."""
        try:
            hooks.enter(self.node)
            if not self.cluster.settings.simple:
                self._drain()
            work()
            workloads = self._uncordon() if uncordons(self.cluster, self.node) else []
        except RolloutError as error:
            raise RolloutError("\n".join([str(error), *hooks.leave(self.node)])) from None
        if failures := hooks.leave(self.node):
            raise RolloutError("\n".join(failures))
        if workloads:
            self._await_workloads()
        self.await_health()

    def await_health(self) -> None:
        with self.cluster.report.step(self.node.minion, "health", "the cluster to be healthy"):
            try:
                self._gates.await_health(self._progress, self.node.minion)
            except GateError as error:
                raise RolloutError(error) from None

    def _drain(self) -> None:
        cluster, node = self.cluster, self.node
        args = {**(_DEAD_PODS if node.is_down else {}), **cluster.settings.drain}
        cluster.run.set_node(node.minion, cordoned=True)
        with cluster.report.step(
            node.minion, "drain", "its pods to leave and its volumes to detach"
        ) as changes:
            self._note(self._operate("drain", **args), changes)

    def _uncordon(self) -> list[Any]:
        """Return the workloads that the drain disturbed."""
        cluster = self.cluster
        deadline = time.monotonic() + cluster.policy.gate_timeout
        with cluster.report.step(self.node.minion, "uncordon") as changes:
            while not (answer := self._try_to_uncordon(deadline)):
                time.sleep(_RETRY_SECONDS)
            self._note(answer, changes)
        cluster.run.set_node(self.node.minion, cordoned=False)
        return list(answer["data"].get("workloads") or [])

    def _try_to_uncordon(self, deadline: float) -> dict[str, Any] | None:
        try:
            return self._operate("uncordon")
        except RefusalError as error:
            if error.code == "refused":
                # The cordon is someone else's, so the node is left as it was found.
                return {"changes": {}, "data": error.answer.get("data") or {}, "warnings": [str(error)]}
            # The only API server may still be starting.
            if error.code not in ("unavailable", "timeout") or time.monotonic() >= deadline:
                raise
        return None

    def _await_workloads(self) -> None:
        cluster, node = self.cluster, self.node
        args = {"tolerate": sorted(cluster.policy.tolerate), "timeout": cluster.policy.gate_timeout}
        with cluster.report.step(node.minion, "workloads", "the evicted workloads to be available"):
            cluster.operators.call("wait_evicted", name=node.name, **args)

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


def what_is_left(cluster: Cluster, node: Node) -> str:
    """After a failure, say `vanished`, `cordoned` or nothing. What cannot be asked is as last noted."""
    cordoned = cluster.run.nodes[node.minion].get("cordoned")
    with contextlib.suppress(RolloutError):
        data = cluster.operators.call("survey_nodes", nodes=[node.name], budgets=False)["data"]
        if node.name not in data["nodes"]:
            return "vanished"
        cordoned = data["nodes"][node.name]["cordon_owner"] == cluster.owner
    return "cordoned" if cordoned else ""
