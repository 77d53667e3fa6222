"""Asks the cluster and the blockers what the scheduler needs to know, and keeps the gates' time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol

from . import schedule
from .errors import GateError
from .observe import observed
from .policy import Policy
from .progress import Progress
from .schedule import Decision, Observed
from .waiting import attempts

# A function that has blocked a node is not asked again for so many seconds.
_OBJECTION_LASTS = 5
_ASKED_AT_ONCE = 8
# One wait for health ends after so many seconds, since what is excused changes as other nodes start.
_HEALTH_WAIT = 25


class Informant(Protocol):
    """Both methods raise an exception when there is no answer. Threads call them side by side."""

    def query(self, function: str, /, **args: Any) -> Mapping[str, Any]:
        """Call a function of saltbridge on a control node, and return its answer even if it failed."""

    def ask(self, minion: str, function: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call any Salt function. A return code other than 0 is no answer."""


class Gates:
    def __init__(
        self, policy: Policy, cluster: Informant, *, drains: bool = True, owner: str = "kube_upgrade"
    ) -> None:
        self._policy, self._cluster, self._drains, self._owner = policy, cluster, drains, owner
        self._seen = Observed()
        self._gated_since: float | None = None
        # For each node that a function blocks: why, and when it said so.
        self._objections: dict[str, tuple[str, float]] = {}

    def decide(self, progress: Progress, now: float) -> Decision:
        """Look at the cluster, unless no node could start anyway, and decide."""
        began = time.monotonic()
        decision = schedule.standstill(progress, self._policy, now) or self._look_and_decide(progress, now)
        if decision.start:
            # Asking takes time, in which a window may have closed.
            decision = schedule.standstill(progress, self._policy, now + time.monotonic() - began) or decision
        if not decision.gate:
            self._gated_since = None
        elif self._gated_since is None:
            self._gated_since = now
        elif now - self._gated_since >= self._policy.gate_timeout:
            decision.state = "failed"
            decision.reason = (
                f"no node could start within gate_timeout ({self._policy.gate_timeout:g}s): {decision.gate}. "
                "Mend that and resume; tolerate excuses what is known to be down from all but the quorum"
            )
        return decision

    def _look_and_decide(self, progress: Progress, now: float) -> Decision:
        policy, ask = self._policy, self._cluster.ask
        try:
            self._seen = seen = self._look(progress)
            # A node that has gone out since the last look is a candidate whose budgets are not yet known.
            if any(member.name not in seen.pods for member in schedule.pending_and_out(progress, seen)):
                self._seen = seen = self._look(progress)
        except GateError as error:
            return schedule.decide(progress, policy, Observed(error=str(error)), now)
        blocked = {name: why for name, (why, at) in self._objections.items() if now - at < _OBJECTION_LASTS}
        blocked.update(seen.blocked)
        seen = replace(seen, blocked=blocked)
        decision = schedule.decide(progress, policy, seen, now)
        if decision.start and (objection := policy.blockers.against_all(ask)):
            return Decision(reason=objection, skip=decision.skip)
        # A function is asked only about a node that would otherwise start.
        asked: set[str] = set()
        while policy.blockers.functions and (
            minions := [each for each in decision.start if each not in asked]
        ):
            with ThreadPoolExecutor(_ASKED_AT_ONCE) as pool:
                objections = list(pool.map(lambda minion: policy.blockers.against(ask, minion), minions))
            asked.update(minions)
            for minion, objection in zip(minions, objections):
                name = progress.members[minion].name
                self._objections.pop(name, None)
                if objection:
                    blocked[name], self._objections[name] = objection, (objection, now)
            decision = schedule.decide(progress, policy, seen, now)
        return decision

    def _look(self, progress: Progress, every_control: bool = False) -> Observed:
        policy = self._policy
        members = [*progress.running.values(), *schedule.pending_and_out(progress, self._seen)]
        members += schedule.next_in_line(progress, policy, {*self._seen.blocked, *self._objections})
        needs_quorum = every_control or bool(progress.control_queue)
        names = {member.name for member in members + progress.controls}
        survey_args = {
            "nodes": sorted(names),
            "metadata": False,
            "budgets": self._drains,
            "blocking_pods": policy.blockers.pods,
            "blocking_annotations": policy.blockers.annotations,
            "probe_api": needs_quorum,
            "api_servers": policy.health.get("api_servers", []),
        }
        health_args = {**policy.health, "tolerate": sorted(self._accounted_for(progress)), "wait": False}
        with ThreadPoolExecutor(1) as pool:
            health = pool.submit(self._data, "cluster_health", "checks", health_args)
            survey = self._data("survey_nodes", "nodes", survey_args)
            return observed(progress, survey, health.result(), self._owner)

    def _data(self, function: str, wanted: str, args: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            answer = self._cluster.query(function, **args)
        except Exception as error:
            raise GateError(f"the cluster cannot be asked: {error}") from None
        data: Mapping[str, Any] = answer.get("data") or {}
        if wanted not in data:
            raise GateError(f"the cluster cannot be asked: {answer.get('comment')}")
        return data

    def _accounted_for(self, progress: Progress) -> set[str]:
        """Return what is no news to the health gate. Copies keep this safe in any thread."""
        own = [*progress.running.copy().values(), *progress.failed.copy().values()]
        own += progress.interrupted.copy().values()
        return schedule.tolerated(progress, self._policy) | {member.name for member in own}

    def _excused(self, progress: Progress, minion: str) -> list[str]:
        """List what may be down when this node is to count as done: never the node itself."""
        others = self._accounted_for(progress) | set(self._seen.out)
        return sorted(others - {minion, progress.members[minion].name})

    def health_args(self, progress: Progress, minion: str) -> dict[str, Any]:
        tolerate = self._excused(progress, minion)
        return {**self._policy.health, "tolerate": tolerate, "timeout": self._policy.gate_timeout}

    def was_out(self, name: str) -> bool:
        return name in self._seen.out

    def await_health(self, progress: Progress, minion: str, without_it: bool = False) -> None:
        """Wait until the cluster is healthy, with this node back in it or without it, or raise GateError."""
        for left in attempts(self._policy.gate_timeout):
            args = self.health_args(progress, minion)
            args["timeout"] = round(max(1, min(_HEALTH_WAIT, left)), 3)
            if without_it:
                args["tolerate"].append(progress.members[minion].name)
            try:
                answer = self._cluster.query("cluster_health", **args)
            except Exception as error:
                answer = {"result": False, "comment": f"the cluster cannot be asked: {error}"}
            if answer.get("result") is True:
                return
        raise GateError(f"after gate_timeout ({self._policy.gate_timeout:g}s), {answer.get('comment')}")

    def notes(self, progress: Progress) -> list[str]:
        """Name for a plan the downtime to expect, the gates that do not apply, and those that are shut."""
        try:
            seen = self._look(progress, every_control=True)
        except GateError as error:
            return [f"The gates were not tried, since {error}."]
        notes = _quorum_notes(progress, self._policy, seen)
        notes += [f"The {check} gate does not apply: {why}." for check, why in seen.skipped_checks.items()]
        if not self._drains:
            notes.append("Disruption budgets do not apply: no node is drained.")
        if self._policy.zone_label and not any(member.zone for member in progress.members.values()):
            notes.append(f"Zones do not apply: no node has the label {self._policy.zone_label}.")
        if self._drains and self._policy.max_failures >= self._policy.at_once:
            notes.append(
                "A node that fails stays cordoned and counts against at_once, "
                "so the run may stop before max_failures is reached."
            )
        excused = schedule.tolerated(progress, self._policy)
        for name, outage in sorted(seen.out.items()):
            if name not in excused:
                notes.append(
                    f"{name} is out ({outage.reason}), and counts against at_once unless it is tolerated."
                )
        if seen.unhealthy:
            notes.append(f"No healthy node starts until the cluster is healthy: {seen.unhealthy}.")
        return notes + [f"{name} is blocked: {why}." for name, why in sorted(seen.blocked.items())]


def _quorum_notes(progress: Progress, policy: Policy, seen: Observed) -> list[str]:
    if not progress.control_queue:
        return ["The quorum gate does not apply: no control node is to be worked on."]
    if schedule.has_one_control_node(progress, seen):
        return [
            "There will be downtime: with one control node, the API is away whenever that node restarts it.",
            "The quorum gate does not apply: there is only one control node.",
        ]
    notes = []
    for service in seen.services:
        if service.too_small and policy.allow_downtime:
            notes.append(f"There will be downtime: {service.what} are too few to spare one.")
        elif service.too_small:
            notes.append(
                f"The run will stop unless allow_downtime is set: {service.what} are too few to spare one."
            )
        elif len(service.peers) == 1:
            notes.append(
                f"The quorum gate does not apply to {service.what}: the only one is on no control node."
            )
    return notes
