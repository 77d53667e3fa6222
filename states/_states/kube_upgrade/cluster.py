"""The nodes of one rollout, and the steps that its phases share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .fleet import Fleet
from .report import Report, UpgradeError
from .saved import SavedOverrides
from .settings import Settings

OWNER = "kube_upgrade"
NODE_JOURNAL = "node"
# Stands in the place of a minion, for a step that concerns them all.
FLEET = "the rollout"


class Node:
    def __init__(self, minion: str, role: str) -> None:
        self.minion, self.role = minion, role
        # What the minion and the API server say of it.
        self.survey: dict[str, Any] = {}
        self.status: dict[str, Any] = {}
        # The version that its kubelet must come back with, unless it keeps its own.
        self.version: str | None = None
        # Why it needs the upgrade. A node without a reason is done.
        self.reasons: list[str] = []

    @property
    def name(self) -> str:
        return str(self.survey["node"])

    @property
    def left_cordoned(self) -> bool:
        return bool(self.status["cordon_owner"] == OWNER)


class Cluster:
    def __init__(self, settings: Settings, fleet: Fleet, saved: SavedOverrides, report: Report) -> None:
        self.settings, self.fleet, self.saved, self.report = settings, fleet, saved, report
        self.nodes: list[Node] = []
        # The overrides, each image with its digest.
        self.pinned: dict[str, str] = {}
        self.target_minor = 0
        # True while nodes are moved between Calico 2 and 3, when no probe of Calico could pass.
        self.migrating = False

    @property
    def calico_overrides(self) -> dict[str, str]:
        return {key: value for key, value in self.pinned.items() if "calico" in key}

    def with_role(self, role: str) -> list[Node]:
        return [node for node in self.nodes if node.role == role]

    @property
    def updated(self) -> list[Node]:
        return [node for node in self.nodes if node.role in self.settings.update]

    @property
    def first(self) -> Node:
        return self.nodes[0]

    def operator_of(self, node: Node) -> str:
        """Return the minion that drains a node: another control node, if there is one."""
        return next((other for other in self.with_role("control") if other is not node), node).minion

    def waves(self, nodes: list[Node]) -> list[list[Node]]:
        size = self.settings.wave_size(len(self.with_role("compute")))
        # A node that an earlier run left cordoned goes first, so that no more are out than asked for.
        nodes = sorted(nodes, key=lambda node: not node.left_cordoned)
        compute = [node for node in nodes if node.role == "compute"]
        control = [[node] for node in nodes if node.role == "control"]
        return control + [compute[start : start + size] for start in range(0, len(compute), size)]

    def call(self, node: Node, step: str, function: str, /, **args: Any) -> dict[str, Any]:
        with self.report.step(node.minion, step) as changes:
            answer = self.fleet.call(node.minion, function, **args)
            changes.update(answer["changes"])
        return answer

    def apply_slot(
        self, node: Node, name: str, overrides: Mapping[str, str], step: str | None = None
    ) -> None:
        if name in self.settings.slots:
            with self.report.step(node.minion, step or name) as changes:
                self.fleet.apply(
                    node.minion, self.settings.slots[name], self.pillar(node, overrides), changes
                )

    def pillar(self, node: Node, overrides: Mapping[str, str]) -> dict[str, Any]:
        # The rollout restarts the kubelet and checks Calico itself, once all states have run.
        deferred = ["kubelet", "calico_health", *(["calico_node"] if self.migrating else [])]
        return {
            "saltbridge": {"overrides": dict(overrides)},
            "kube_upgrade": {"role": node.role, "first_control": node is self.first, "deferred": deferred},
        }

    def check_calico(self, node: Node) -> None:
        """calicoctl is ahead of the cluster's version until the add-ons have run, or all nodes are done."""
        if args := node.survey["calico_health"]:
            skip = args.get("skip") or []
            skip = [*(skip.split(",") if isinstance(skip, str) else skip), "client"]
            self.call(node, "Calico's health", "saltbridge.calico_health", **{**args, "skip": skip})


def together(nodes: list[Node], work: Callable[[Node], None]) -> None:
    """Work on all the nodes at once. A failure lets the others finish."""

    def attempt(node: Node) -> str:
        try:
            work(node)
        except UpgradeError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(len(nodes)) as pool:
        failures = list(filter(None, pool.map(attempt, nodes)))
    if failures:
        raise UpgradeError("\n".join(failures))
