"""Dry runs of later steps, so that a mistake in one shows before a node is drained."""

from __future__ import annotations

from .cluster import OWNER, Cluster, Node, together
from .fleet import RefusalError
from .settings import DEFAULT_INSTALL, INSTALLING_SLOTS


def run(cluster: Cluster, migrates: bool) -> None:
    # Nodes of one role seldom differ, and compiling is slow.
    samples = {node.role: node for node in reversed(cluster.updated) if node.reasons or migrates}
    if "control" in cluster.settings.update:
        samples["control"] = cluster.first
    if samples:
        together(list(samples.values()), lambda node: _rehearse_node(cluster, node))
    if not cluster.settings.simple:
        _rehearse_drains(cluster)
    if cluster.settings.conformance_at == ["after"]:
        _rehearse_conformance(cluster)


def _rehearse_node(cluster: Cluster, node: Node) -> None:
    slots = cluster.settings.slots
    own = ["first_control", "addon_manager", "addons"] if node.role == "control" else []
    for name in filter(slots.__contains__, ["before_drain", *INSTALLING_SLOTS, *own]):
        # The survey has been through all that kube_node is made from.
        if slots[name].sls != DEFAULT_INSTALL or slots[name].exclude:
            with cluster.report.step(node.minion, f"preflight: {name}"):
                cluster.fleet.compile(node.minion, slots[name], cluster.pillar(node, cluster.pinned))
    if args := node.survey["calico_health"]:
        with cluster.report.step(node.minion, "preflight: Calico's health"):
            answer = cluster.fleet.call(node.minion, "saltbridge.calico_health", **args, test=True)
        # No refusal, since the upgrade may be the remedy.
        if not answer["data"]["healthy"]:
            verdict = answer["comment"].replace("Would wait. ", "", 1)
            cluster.report.warnings.append(f"Before the upgrade, on {node.minion}: {verdict}")


def _rehearse_drains(cluster: Cluster) -> None:
    settings = cluster.settings
    by_operator: dict[str, list[str]] = {}
    for node in filter(lambda node: node.reasons, cluster.updated):
        by_operator.setdefault(cluster.operator_of(node), []).append(node.name)
    for operator, names in by_operator.items():
        with cluster.report.step(operator, "preflight: drains"):
            args = {**settings.cluster, **settings.drain, "owner": OWNER}
            cluster.fleet.call(operator, "kube_upgrade_node.rehearse_drains", nodes=names, drain=args)


def _rehearse_conformance(cluster: Cluster) -> None:
    """A mistake in its arguments would otherwise show only after the last node."""
    args = cluster.settings.conformance_args("after")
    with cluster.report.step(cluster.first.minion, "preflight: conformance"):
        try:
            cluster.fleet.call(cluster.first.minion, "saltbridge.run_conformance", **args, test=True)
        except RefusalError as error:
            # Unless it is named, the image follows the API server's version, which is about to change.
            if "image" in args or error.code == "bad_argument":
                raise
