"""The upgrade of one node."""

from __future__ import annotations

from typing import Any

from .cluster import NODE_JOURNAL, OWNER, Cluster, Node
from .fleet import RefusalError
from .report import UpgradeError
from .settings import DEFAULT_INSTALL, INSTALLING_SLOTS


def steps(cluster: Cluster, node: Node) -> list[str]:
    """List what the rollout will do on the node."""
    settings = cluster.settings
    slots = {name: f"{name} ({', '.join(slot.sls)})" for name, slot in settings.slots.items()}
    admin_cordon = node.status["unschedulable"] and not node.left_cordoned
    planned = [
        node is cluster.first and slots.get("first_control"),
        slots.get("before_drain"),
        not settings.simple and f"drain (from {cluster.operator_of(node)})",
        *map(slots.get, INSTALLING_SLOTS),
        "restart the kubelet",
        node.role == "control" and slots.get("addon_manager"),
        node.survey["calico_health"] and "Calico's health",
        bool(cluster.pinned) and "save",
        "leave its cordon" if admin_cordon else _uncordons(cluster, node) and "uncordon",
    ]
    return [step for step in planned if isinstance(step, str)]


def upgrade(cluster: Cluster, node: Node) -> None:
    overrides = cluster.pinned
    cluster.apply_slot(node, "before_drain", overrides)
    # Reading the files takes a while, and is better done before the node is taken out of service.
    with cluster.report.step(node.minion, "prepare"):
        resume = node.left_cordoned or cluster.settings.simple or node.status["unschedulable"]
        note = {"journal": NODE_JOURNAL, "overrides": overrides, "version": node.status["kubelet_version"]}
        note["exclude"] = cluster.settings.not_installed
        cluster.fleet.call(node.minion, "kube_upgrade_node.begin", **note, resume=resume)
    if not cluster.settings.simple:
        _operate(cluster, node, "drain", **cluster.settings.drain)
    try:
        cluster.apply_slot(node, "certificates", overrides)
        cluster.apply_slot(node, "runtime", overrides)
        _install(cluster, node)
        if node.role == "control":
            cluster.apply_slot(node, "addon_manager", overrides)
        cluster.check_calico(node)
        _keep(cluster, node)
    except UpgradeError as error:
        raise UpgradeError(
            str(error) + ("" if cluster.settings.simple else f"\n{node.minion} stays cordoned.")
        ) from None
    if _uncordons(cluster, node):
        _operate(cluster, node, "uncordon")


def _uncordons(cluster: Cluster, node: Node) -> bool:
    return not cluster.settings.simple or node.left_cordoned


def _operate(cluster: Cluster, node: Node, function: str, **args: Any) -> None:
    with cluster.report.step(node.minion, function) as changes:
        args = {**cluster.settings.cluster, **args, "name": node.name, "owner": OWNER}
        try:
            answer = cluster.fleet.call(cluster.operator_of(node), f"saltbridge.{function}", **args)
        except RefusalError as error:
            if (function, error.code) != ("uncordon", "refused"):
                raise
            # The cordon is someone else's, so the node is left as it was found.
            answer = {"changes": {}, "warnings": [str(error)]}
        changes.update(answer["changes"])
        cluster.report.warnings += answer.get("warnings", [])


def _install(cluster: Cluster, node: Node) -> None:
    try:
        cluster.apply_slot(node, "calico_config", cluster.pinned)
        cluster.apply_slot(node, "install", cluster.pinned)
        _restart_kubelet(cluster, node, "restart the kubelet", node.version)
    except UpgradeError as error:
        try:
            version = _restore(cluster, node)
        except UpgradeError as second:
            raise UpgradeError(f"{error}\nThe node needs attention, because then {second}") from None
        raise UpgradeError(
            f"{error}\n{node.minion} has its old files again, and kubelet {version} is ready."
        ) from None


def _keep(cluster: Cluster, node: Node) -> None:
    before = cluster.saved.nodes.get(node.minion, {})
    if cluster.pinned:
        with cluster.report.step(node.minion, "save") as changes:
            cluster.saved.save([node.minion], cluster.pinned)
            changes.update(cluster.pinned)
    try:
        _confirm(cluster, node)
    except UpgradeError:
        # Or a highstate would install on it what was not verified.
        cluster.saved.reset(node.minion, before)
        raise


def _confirm(cluster: Cluster, node: Node) -> None:
    # A highstate that began before the save has the old images, and may have put them back.
    args = {"journal": NODE_JOURNAL, "kubelet": _kubelet_args(node, node.version)}
    if cluster.call(node, "confirm", "kube_upgrade_node.confirm", **args, idle=True)["data"]["busy"]:
        with cluster.report.step(node.minion, "wait for another state run"):
            cluster.fleet.await_state_runs(node.minion)
        cluster.call(node, "confirm", "kube_upgrade_node.confirm", **args, idle=False)


def _restore(cluster: Cluster, node: Node) -> str:
    answer = cluster.call(node, "restore the old files", "kube_upgrade_node.restore", journal=NODE_JOURNAL)
    version = str(answer["data"]["version"] or node.status["kubelet_version"])
    failures = []
    try:
        _undo_site_states(cluster, node)
    except UpgradeError as error:
        failures.append(str(error))
    # Whatever else cannot be taken back, the node needs a kubelet.
    try:
        _restart_kubelet(cluster, node, "restart the old kubelet", version)
    except UpgradeError as error:
        failures.append(str(error))
    if failures:
        raise UpgradeError("\nand ".join(failures))
    return version


def _undo_site_states(cluster: Cluster, node: Node) -> None:
    """Only the site's states know how to take back a package or a configuration."""
    slots = cluster.settings.slots
    if cluster.calico_overrides and "calico_config" in slots:
        cluster.apply_slot(node, "calico_config", {}, "calico_config without the overrides")
        if unit := node.survey["calico_node"]:
            cluster.call(node, "the old calico-node", "saltbridge.ensure_service", **unit)
    if cluster.pinned and "install" in slots and slots["install"].sls != DEFAULT_INSTALL:
        cluster.apply_slot(node, "install", {}, "install without the overrides")


def _restart_kubelet(cluster: Cluster, node: Node, step: str, version: str | None) -> None:
    cluster.call(node, step, "saltbridge.restart_kubelet", **_kubelet_args(node, version))


def _kubelet_args(node: Node, version: str | None) -> dict[str, Any]:
    files = node.survey["files"]
    # On a hyperkube control node, the new kubelet is what starts the new API server.
    moves = node.role == "control" and "hyperkube" in files and "kubelet" not in files
    return {"api_server_moves": moves, **node.survey["kubelet"], "node": node.name, "version": version}
