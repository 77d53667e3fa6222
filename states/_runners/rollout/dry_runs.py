"""Dry runs of an upgrade's later steps, so that a mistake in one shows before a node is drained."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from . import safeguards
from .calls import together
from .cluster import Node
from .errors import RefusalError, RolloutError
from .settings import DEFAULT_INSTALL, INSTALLING_SLOTS

if TYPE_CHECKING:
    from .upgrade import Upgrade

# These states of kube_node do nothing in a rollout, which makes their checks itself.
_DEFERRED = ("kube_node kubelet service", "kube_node calico health")


def run(plan: Upgrade) -> None:
    # Compiling is slow, so one node stands for all that have its role and its work.
    kinds: dict[object, list[Node]] = {}
    for node in plan.nodes:
        if node.reasons or plan.migration:
            kinds.setdefault((node.role, node.survey["only_files"], *node.survey["pending"]), []).append(node)
    tasks = [partial(_check_nodes, plan, nodes) for nodes in kinds.values()]
    if plan.test:
        tasks.append(partial(safeguards.take_snapshot, plan, test=True))
    together(*tasks, partial(_check_once, plan), plan.check_drains, partial(_check_conformance, plan))


def _check_once(plan: Upgrade) -> None:
    if plan.updates_control:
        plan.compile(plan.first, "first_control")
    if plan.updates_control or plan.saved.addons_due:
        plan.compile(plan.first, "addons")


def _check_nodes(plan: Upgrade, nodes: list[Node]) -> None:
    node = nodes[0]
    slots = [
        "stage",
        "before_drain",
        *INSTALLING_SLOTS,
        *(["addon_manager"] if node.role == "control" else []),
    ]
    states = {slot: plan.compile(node, slot) for slot in slots}
    with plan.report.step(node.minion, "preflight: files"):
        _check_coverage(node, [state for compiled in states.values() for state in compiled])
    if _installs_only_files(plan, node, states["install"]):
        plan.plain.update(node.minion for node in nodes)
    plan.hooks.check(node)
    if args := node.survey["calico_health"]:
        with plan.report.step(node.minion, "preflight: Calico's health"):
            answer = plan.cluster.calls.call(node.minion, "saltbridge.calico_health", **args, test=True)
        # No refusal, since the upgrade may be the remedy.
        if not answer["data"]["healthy"]:
            verdict = answer["comment"].replace("Would wait. ", "", 1)
            plan.report.warn(f"Before the upgrade, on {node.minion}: {verdict}")


def _check_coverage(node: Node, states: list[dict[str, Any]]) -> None:
    names = {str(state["name"]).rstrip("/") + "/" for state in states}
    for label, path in node.survey["pending"].items():
        if not any(name.startswith(path.rstrip("/") + "/") for name in names):
            raise RolloutError(
                f"the upgrade changes {path}, but no state in the slots has that name. Add kube_node to the "
                f"slot install, or leave the file out with exclude: [{{id: kube_node {label}}}]"
            )


def _installs_only_files(plan: Upgrade, node: Node, states: list[dict[str, Any]]) -> bool:
    """Such a slot needs no state run, whose compilation would add to the time that the node is cordoned."""
    slot = plan.settings.slots.get("install")
    known = {*_DEFERRED, *(f"kube_node {label}" for label in node.survey["files"])}
    is_default = slot is not None and slot.sls == DEFAULT_INSTALL
    return is_default and node.survey["only_files"] and all(state["id"] in known for state in states)


def _check_conformance(plan: Upgrade) -> None:
    """A mistake in its arguments would otherwise show only after the last node."""
    if plan.settings.conformance_at != ["after"]:
        return
    args = {**plan.settings.cluster, **plan.settings.conformance_args("after")}
    minion = plan.cluster.operators.ranked()[0]
    with plan.report.step(minion, "preflight: conformance"):
        try:
            plan.cluster.calls.call(minion, "saltbridge.run_conformance", **args, test=True)
        except RefusalError as error:
            # Unless it is named, the image follows the API server's version, which is about to change.
            if "image" in args or error.code == "bad_argument":
                raise
