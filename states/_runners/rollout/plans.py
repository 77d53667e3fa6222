"""What the plans share, and the plans `states` and `reboot`."""

from __future__ import annotations

from functools import partial
from typing import Any

from . import reboots
from .calls import together
from .cluster import Cluster, Node, Step
from .engine import Engine
from .errors import RolloutError
from .hooks import Hooks
from .report import FLEET
from .turn import Turn, steps_around

# The states whose downloads can be made ahead.
_DOWNLOADING = ("pkg", "saltbridge")


class Plan:
    """A run calls `assess`, and then `check` and `carry_out` if there is work."""

    def __init__(self, cluster: Cluster, nodes: list[Node], test: bool) -> None:
        self.cluster, self.settings, self.report = cluster, cluster.settings, cluster.report
        # The chosen nodes that can be worked on.
        self.nodes, self.test = nodes, test
        self.hooks = Hooks(cluster)
        self.notes: list[str] = []
        # For each role, the slots that have something to download.
        self.downloads: dict[str, set[str]] = {}

    def assess(self) -> bool:
        """Give each node that needs work its reasons, and say whether there is any work."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse a run that cannot end well."""
        raise NotImplementedError

    def carry_out(self, engine: Engine) -> None:
        raise NotImplementedError

    def phases(self) -> list[str]:
        return [
            "stage",
            *(f"{role} nodes" for role in ("control", "compute") if role in self.settings.update),
        ]

    def describe(self, node: Node) -> dict[str, Any]:
        raise NotImplementedError

    def pillar(self, node: Node) -> dict[str, Any]:
        return {**self.settings.pillar, "rollout": node.pillar}

    def close(self) -> None:
        pass

    def note_nodes(self) -> None:
        """Store which nodes need work."""
        pending, skipped = (
            {"state": "pending", "reason": ""},
            {"state": "skipped", "reason": "it is up to date"},
        )
        self.cluster.run.set_nodes({node.minion: pending if node.reasons else skipped for node in self.nodes})

    def unfinished(self, node: Node, has_traces: bool = False) -> list[str]:
        began = self.cluster.run.nodes[node.minion].get("started")
        return ["an earlier run did not finish it"] if has_traces or node.left_cordoned or began else []

    def named(self, *slots: str) -> list[str]:
        given = self.settings.slots
        return [f"{name} ({', '.join(given[name].sls)})" for name in slots if name in given]

    def compile(self, node: Node, slot: str) -> list[dict[str, Any]]:
        if slot not in self.settings.slots:
            return []
        with self.report.step(node.minion, f"preflight: {slot}"):
            states = self.cluster.calls.compile(node.minion, self.settings.slots[slot], self.pillar(node))
        # The files of kube_node are staged without its states.
        own = [state for state in states if not str(state.get("__sls__")).startswith("kube_node.")]
        if slot != "stage" and any(state["module"] in _DOWNLOADING for state in own):
            self.downloads.setdefault(node.role, set()).add(slot)
        return states

    def check_drains(self) -> None:
        if self.cluster.pending and not self.settings.simple:
            with self.report.step(FLEET, "preflight: drains"):
                names = [node.name for node in self.cluster.pending]
                self.cluster.operators.call("check_drains", **{**self.settings.drain, "nodes": names})

    def stage(self) -> None:
        """Do on all nodes at once what needs no cordon."""
        nodes = [
            node
            for node in self.cluster.pending
            if "stage" in self.settings.slots or node.role in self.downloads
        ]
        together(*(partial(self._stage, node) for node in nodes))

    def avoid_pending_nodes(self) -> None:
        """Have evicted pods prefer the nodes that are finished, so that few move twice."""
        cluster = self.cluster
        if len(cluster.pending) > 1 and not self.settings.simple:
            cluster.run.set(tainted=True)
            names = [node.name for node in cluster.pending]
            try:
                cluster.operators.call("avoid_nodes", nodes=names, owner=cluster.owner)
            except RolloutError as error:
                self.report.warn(f"Evicted pods may land on nodes that are yet to be drained: {error}")

    def _stage(self, node: Node) -> None:
        self.cluster.apply(node, "stage", self.pillar(node))
        if names := sorted(self.downloads.get(node.role, ())):
            slots = [self.settings.slots[name].arguments(self.pillar(node)) for name in names]
            with self.report.step(node.minion, "download"):
                calls, deadline = self.cluster.calls, self.settings.slot_timeout
                answer = calls.ask(node.minion, "rollout_node.download", [], {"slots": slots}, deadline)
            if missed := answer["data"]:
                self.report.warn(f"Some nodes will download {', '.join(missed)} only when they are drained.")


class Maintenance(Plan):
    """Applies `sls`, if the plan has any, and reboots."""

    def assess(self) -> bool:
        reasons = {node.minion: [f"the plan {self.settings.plan} is for every node"] for node in self.nodes}
        if (self.settings.plan, self.settings.reboot) == ("reboot", "if_needed"):
            with self.report.step(FLEET, "preflight: reboots"):
                answers = self.cluster.calls.call_all(list(reasons), "saltbridge.reboot_needed")
            reasons = {minion: answer["data"]["reasons"] or [] for minion, answer in answers.items()}
        for node in self.nodes:
            node.reasons = reasons[node.minion] + self.unfinished(node)
        if lacking := [node.minion for node in self.cluster.pending if not node.kubelet]:
            self.notes.append(
                f"The kubelet's check does not apply to {', '.join(lacking)}: there is no such unit."
            )
        return bool(self.cluster.pending)

    def check(self) -> None:
        # Nodes of one role seldom differ, and compiling is slow.
        samples = {node.role: node for node in reversed(self.cluster.pending)}
        together(self.check_drains, *(partial(self._check_slots, node) for node in samples.values()))

    def carry_out(self, engine: Engine) -> None:
        together(self.stage, self.avoid_pending_nodes)
        engine.roll(self.cluster.pending, self._take_turn)
        engine.check_for_failures()

    def describe(self, node: Node) -> dict[str, Any]:
        reboot = {"always": ["reboot"], "if_needed": ["reboot if needed"], "never": []}[self.settings.reboot]
        work = [*self.named("sls"), *reboot, *(["check the kubelet"] if node.kubelet else [])]
        return {"steps": [*self.named("before_drain"), *steps_around(self.cluster, self.hooks, node, work)]}

    def _check_slots(self, node: Node) -> None:
        for slot in self.settings.slots:
            self.compile(node, slot)
        self.hooks.check(node)

    def _take_turn(self, turn: Turn) -> None:
        if "before_drain" in self.settings.slots:
            self.cluster.apply(turn.node, "before_drain", self.pillar(turn.node))
            turn.look_again()
        turn.out_of_service(self.hooks, partial(self._work, turn.node))

    def _work(self, node: Node) -> None:
        self.cluster.apply(node, "sls", self.pillar(node), "apply")
        if self.settings.reboot != "never":
            reboots.reboot(self.cluster, node)
        if node.kubelet:
            # The node's Ready may be from before, so the proof is a heartbeat from this very kubelet.
            step = Step("check the kubelet", "saltbridge.ensure_kubelet", {**node.kubelet, "node": node.name})
            self.cluster.do(node, [step], "a heartbeat from its kubelet")
