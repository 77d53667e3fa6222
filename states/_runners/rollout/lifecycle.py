"""Takes a run from its first check to its end, however that comes."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import hooks
from .calls import Calls
from .cluster import Cluster
from .ending import finish
from .engine import Engine, gates_of, progress_of
from .errors import Interrupted, Paused, RolloutError
from .plans import Maintenance, Plan
from .progress import Member
from .report import Report
from .upgrade import Upgrade
from .values import PolicyError

log = logging.getLogger(__name__)

_TICK = 0.2


def note_nodes(cluster: Cluster, skipped: Mapping[str, str]) -> None:
    """Store whom the run is for. On a resume, those that failed are pending again."""
    silent = {node.minion for node in cluster.with_role("control") if not node.answers}
    minions = {node.minion: {"role": node.role, "name": node.name} for node in cluster.nodes}
    cluster.run.set(minions=minions, avoided=sorted(cluster.operators.avoided | silent))
    cluster.run.set_nodes(
        {
            node.minion: {
                "node": node.name,
                "role": node.role,
                "zone": cluster.zone_of(node),
                "state": "skipped" if node.minion in skipped else "pending",
                "reason": skipped.get(node.minion, ""),
                "cordoned": node.left_cordoned,
                **dict.fromkeys(("error", "ended", "step_started")),
                **dict.fromkeys(("step", "waiting_for"), ""),
            }
            for node in cluster.chosen
        }
    )
    cluster.report.warn(*(f"{minion} is skipped: {why}." for minion, why in skipped.items()))
    if others := [node.minion for node in cluster.nodes if node.left_cordoned and not node.chosen]:
        cluster.report.warn(f"A rollout has left {', '.join(others)} cordoned, which this run does not take.")


def dry_run(cluster: Cluster, opts: Mapping[str, Any]) -> dict[str, Any]:
    """Make every check that changes nothing, and return what a run would do."""
    with _planned(cluster, opts, test=True) as (plan, has_work):
        nodes: dict[str, Any] = {}
        if has_work:
            progress = progress_of(cluster, cluster.pending)
            plan.notes += gates_of(cluster, cluster.policy).notes(progress)
            by_minion = {node.minion: node for node in cluster.pending}
            for member, wave in zip(progress.order(), _waves(cluster, progress.order())):
                node = by_minion[member.minion]
                nodes[node.minion] = {"wave": wave, "because": node.reasons, **plan.describe(node)}
        skipped = {
            minion: node["reason"] for minion, node in cluster.run.nodes.items() if minion not in nodes
        }
        return {
            "phases": plan.phases() if has_work else [],
            "nodes": nodes,
            "skipped": skipped,
            "notes": plan.notes,
        }


def carry_out(cluster: Cluster, opts: Mapping[str, Any]) -> None:
    cluster.report.warn(*hooks.run_pending(cluster.calls, cluster.report))
    with _planned(cluster, opts, test=False) as (plan, has_work):
        if has_work:
            plan.carry_out(Engine(cluster))
        else:
            cluster.report.say("Every node is up to date.")
    if left := [minion for minion, node in cluster.run.nodes.items() if node["state"] == "pending"]:
        raise RolloutError(f"the run has not taken {', '.join(left)}; resume it")


def supervise(calls: Calls, report: Report, work: Callable[[], None]) -> None:
    """Do the work in a thread, so that this one can end it for an abort or a signal. Store the outcome."""
    run, errors, finished = report.run, [], threading.Event()

    def attempt() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        finished.set()

    calls.is_supervised = True
    threading.Thread(target=attempt, name="rollout", daemon=True).start()
    try:
        while not finished.wait(_TICK):
            if run.requested() == "abort":
                calls.ending.set()
    finally:
        calls.ending.set()
        finished.wait()
        calls.is_supervised = False
        calls.ending.clear()
        finish(calls, report, **_outcome(calls, run.requested(), errors[0] if errors else None))


def _outcome(calls: Calls, request: str | None, error: BaseException | None) -> dict[str, Any]:
    if error is None:
        return {"state": "done"}
    if isinstance(error, Interrupted):
        if request == "abort":
            return {"state": "aborted"}
        return {"state": "failed", "reason": str(calls.master_gone or "it was interrupted")}
    if isinstance(error, Paused):
        return {"state": "paused", "reason": str(error)}
    text = str(error)
    if not isinstance(error, (RolloutError, PolicyError)):
        log.error("the rollout has met a fault of its own", exc_info=error)
        text = f"saltbridge has met a fault of its own ({type(error).__name__}); the master's log has more"
    return {"state": "aborted" if request == "abort" else "failed", "error": calls.fleet.encrypt(text)}


@contextlib.contextmanager
def _planned(cluster: Cluster, opts: Mapping[str, Any], test: bool) -> Iterator[tuple[Plan, bool]]:
    nodes = [node for node in cluster.chosen if cluster.run.nodes[node.minion]["state"] == "pending"]
    is_upgrade = cluster.settings.plan == "kubernetes"
    plan = Upgrade(cluster, nodes, test, opts) if is_upgrade else Maintenance(cluster, nodes, test)
    with contextlib.closing(plan):
        has_work = plan.assess()
        plan.note_nodes()
        if has_work:
            plan.check()
        yield plan, has_work


def _waves(cluster: Cluster, members: list[Member]) -> Iterator[int]:
    """Number the groups that would start together if every node took equally long."""
    policy, wave, size, previous = cluster.policy, 0, 0, None
    for number, member in enumerate(members):
        kind = (member.role, member.zone)
        if kind != previous or member.role == "control" or size == policy.at_once or number == policy.canary:
            wave, size = wave + 1, 0
        size, previous = size + 1, kind
        yield wave
