"""Reboots a node, and waits until its daemon has seen a new boot id."""

from __future__ import annotations

from typing import Any

from .calls import checked
from .cluster import Cluster, Node
from .errors import RefusalError, RolloutError
from .waiting import attempts


def reboot(cluster: Cluster, node: Node) -> None:
    settings = cluster.settings
    with cluster.report.step(node.minion, "reboot", "the minion to come back") as changes:
        # If the run was cut off meanwhile, and the reboot was all that the node needed, one is enough.
        earlier = cluster.run.nodes[node.minion].get("reboot_job") if settings.plan == "reboot" else None
        if earlier and (outcome := _outcome(cluster, node, earlier))["result"]:
            changes.update(outcome["changes"])
            _await_node(cluster, node, outcome)
            return
        alone = len(cluster.with_role("control")) == 1
        answer = cluster.calls.call(
            node.minion,
            "saltbridge.reboot",
            if_needed=settings.reboot == "if_needed",
            allow_downtime=alone or cluster.policy.allow_downtime,
            **(cluster.etcd_args if node.role == "control" else {}),
        )
        if job := answer["data"].get("job"):
            cluster.run.set_node(node.minion, reboot_job=job)
            outcome = _outcome(cluster, node, job)
            if not outcome["result"]:
                raise RefusalError(outcome)
            changes.update(outcome["changes"])
            _await_node(cluster, node, outcome)


def _await_node(cluster: Cluster, node: Node, outcome: dict[str, Any]) -> None:
    """Without a kubelet's unit to check, only the boot id tells the node's Ready from a stale one."""
    if node.kubelet:
        return
    timeout = cluster.settings.reboot_timeout
    for _ in attempts(timeout):
        try:
            status = cluster.operators.statuses([node.name]).get(node.name, {})
            if status.get("ready") and status["boot_id"] == outcome["data"]["boot_id"]:
                return
            last = "its kubelet has not reported Ready since the reboot"
        except RolloutError as error:
            # The only API server may be on this node.
            last = str(error)
    raise RolloutError(f"it is not back in the cluster after reboot_timeout ({timeout:g}s): {last}")


def _outcome(cluster: Cluster, node: Node, job: str) -> dict[str, Any]:
    timeout = cluster.settings.reboot_timeout
    for _ in attempts(timeout):
        try:
            replies = cluster.calls.send([node.minion], "saltbridge.job", {}, [job], until_restart=True)
            if outcome := checked(replies.get(node.minion))["data"].get("outcome"):
                return dict(outcome)
            last = "the host has not gone down"
        except RolloutError as error:
            if isinstance(error, RefusalError) and error.code == "not_found":
                return dict(error.answer)
            last = str(error)
    raise RolloutError(f"it is not back after reboot_timeout ({timeout:g}s): {last}")
