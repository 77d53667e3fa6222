"""The nodes of one run, and the ways to do a step on one of them or on the cluster."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .calls import Calls
from .errors import RefusalError, RolloutError
from .policy import Policy
from .report import Report
from .settings import Settings
from .store import Run

# For these a timeout is the cluster's answer. For the others it means that the API is out of reach.
_WAITS = ("drain", "wait_evicted", "wait_rollout", "run_conformance", "cluster_health")
_ETCD_ARGS = ("endpoints", "ca_file", "cert_file", "key_file", "manifest_dir")


class Node:
    def __init__(self, minion: str, role: str, name: str) -> None:
        self.minion, self.role, self.name = minion, role, name
        self.answers = False
        # It is one of the nodes that the run is for.
        self.chosen = False
        # What the API server says of it, which is nothing if it has no such node.
        self.status: dict[str, Any] = {}
        # What its minion says: the arguments that find its kubelet, and what an upgrade would do.
        self.kubelet: dict[str, Any] | None = None
        self.survey: dict[str, Any] = {}
        # The version that its kubelet must come back with, unless it keeps its own.
        self.version: str | None = None
        # Why it needs work. A chosen node without a reason is skipped.
        self.reasons: list[str] = []
        self.left_cordoned = False
        self.is_down = False

    @property
    def labels(self) -> Mapping[str, str]:
        return self.status.get("labels") or {}

    @property
    def pillar(self) -> dict[str, str]:
        """What its slots and hooks get as the pillar `rollout`."""
        return {"minion": self.minion, "node": self.name, "role": self.role}


class Step(NamedTuple):
    name: str
    function: str
    args: Mapping[str, Any]


class Operators:
    """Makes the calls for the cluster, each on a control node that can."""

    def __init__(self, calls: Calls, minions: list[str], args: Mapping[str, Any]) -> None:
        self._calls, self._minions, self._args = calls, minions, args
        # When each last failed at it. Those that never did come first.
        self._failures: dict[str, float] = {}
        # These are in progress or known to be down, and so come last.
        self.avoided: set[str] = set()

    def ranked(self, avoiding: str = "") -> list[str]:
        def rank(minion: str) -> tuple[bool, float]:
            return minion == avoiding or minion in self.avoided, self._failures.get(minion, 0)

        return sorted(self._minions, key=rank)

    def note_failure(self, minion: str) -> None:
        self._failures[minion] = time.time()

    def call(self, function: str, /, **args: Any) -> dict[str, Any]:
        failures: dict[str, RolloutError] = {}
        for minion in self.ranked():
            try:
                return self._calls.call(minion, f"saltbridge.{function}", **{**self._args, **args})
            except RolloutError as error:
                failures[minion] = error
                elsewhere = ("unavailable", "denied", *(() if function in _WAITS else ("timeout",)))
                is_verdict = isinstance(error, RefusalError) and error.code not in elsewhere
                # An unhealthy cluster may be only this node's view, so the next look is another's.
                if not is_verdict or function == "cluster_health":
                    self.note_failure(minion)
                if is_verdict and not _saw_no_etcd(error):
                    raise
        # If no node reaches etcd, that is the answer.
        if blind := [failure for failure in failures.values() if _saw_no_etcd(failure)]:
            raise blind[0]
        if len(failures) == 1:
            raise failures.popitem()[1]
        causes = "".join(f"\n{minion}: {error}" for minion, error in failures.items())
        raise RolloutError(f"no control node can reach the cluster{causes}")

    def statuses(self, names: list[str]) -> dict[str, Any]:
        """Return what the API server says of each of these nodes that it has."""
        return dict(self.call("survey_nodes", nodes=names, budgets=False)["data"]["nodes"])

    def try_steps(self, steps: Sequence[Step]) -> list[dict[str, Any]]:
        """Call functions of saltbridge in one job, and return the answers up to the first failure."""
        minion = self.ranked()[0]
        calls = [[f"saltbridge.{step.function}", {**self._args, **step.args}] for step in steps]
        try:
            answers = self._calls.call(minion, "rollout_node.steps", calls=calls)["data"]
        except RolloutError:
            self.note_failure(minion)
            return []
        return [answer for answer in answers if answer["result"] is True]


def _saw_no_etcd(error: RolloutError) -> bool:
    """A control node may know only its own member, so another must say what is wrong when that is down."""
    data = (error.answer.get("data") if isinstance(error, RefusalError) else None) or {}
    failed = ((data.get("checks") or {}).get("etcd") or {}).get("status") == "failed"
    return failed and not (data.get("etcd") or {}).get("members")


class Cluster:
    def __init__(self, settings: Settings, calls: Calls, report: Report) -> None:
        self.settings, self.calls, self.report = settings, calls, report
        self.owner = owner_of(settings.plan)
        self.nodes: list[Node] = []
        self.operators = Operators(calls, [], settings.cluster)
        self.policy: Policy = settings.policy(compute_nodes=1)
        # The UID that tells this cluster from others, if it can be read.
        self.uid: str | None = None

    @property
    def run(self) -> Run:
        return self.report.run

    @property
    def chosen(self) -> list[Node]:
        return [node for node in self.nodes if node.chosen]

    @property
    def pending(self) -> list[Node]:
        return [node for node in self.nodes if node.reasons]

    @property
    def etcd_args(self) -> dict[str, Any]:
        return {key: value for key, value in self.policy.health.items() if key in _ETCD_ARGS}

    def with_role(self, role: str) -> list[Node]:
        return [node for node in self.nodes if node.role == role]

    def zone_of(self, node: Node) -> str:
        return node.labels.get(self.policy.zone_label, "")

    def tolerates(self, node: Node) -> bool:
        return not self.policy.tolerate.isdisjoint((node.minion, node.name))

    def call(self, node: Node, step: str, function: str, /, **args: Any) -> dict[str, Any]:
        with self.report.step(node.minion, step) as changes:
            answer = self.calls.call(node.minion, function, **args)
            changes.update(answer["changes"])
        return answer

    def do(self, node: Node, steps: Sequence[Step], waits_for: str = "") -> list[dict[str, Any]]:
        """Do several steps in one job, since Salt takes longer to start one than most steps take."""
        report = self.report
        report.begin(node.minion, [step.name for step in steps], waits_for)
        calls = [[step.function, dict(step.args)] for step in steps]
        try:
            answers = list(self.calls.call(node.minion, "rollout_node.steps", calls=calls)["data"])
        except RolloutError as error:
            raise report.failed(node.minion, ", ".join(step.name for step in steps), error, {}) from None
        for step, answer in zip(steps, answers):
            if answer["result"] is not True:
                raise report.failed(node.minion, step.name, RefusalError(answer), answer["changes"])
            report.ended(node.minion, step.name, answer["seconds"], answer["changes"])
        return answers

    def apply(self, node: Node, slot: str, pillar: dict[str, Any], step: str | None = None) -> set[str]:
        """Apply a slot if it is set, and return the SLS files that had states in it."""
        if slot not in self.settings.slots:
            return set()
        with self.report.step(node.minion, step or slot) as changes:
            return self.calls.apply(node.minion, self.settings.slots[slot], pillar, changes)

    # The gates ask through these two.

    def query(self, function: str, /, **args: Any) -> Mapping[str, Any]:
        try:
            return self.operators.call(function, **args)
        except RefusalError as error:
            return error.answer

    def ask(self, minion: str, function: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self.calls.ask(minion, function, args, kwargs, self.policy.gate_timeout, quietly=True)


def owner_of(plan: str) -> str:
    """An upgrade has cordons of its own, so that no other plan returns a half upgraded node to service."""
    return "kube_upgrade" if plan == "kubernetes" else "rollout"
