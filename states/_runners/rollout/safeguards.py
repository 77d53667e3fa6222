"""What comes before a new version of Kubernetes: a snapshot, and the checks of APIs, flags and skew."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import versions
from .cluster import Node
from .errors import RefusalError, RolloutError
from .report import FLEET

if TYPE_CHECKING:
    from .upgrade import Upgrade


def check_versions(plan: Upgrade) -> None:
    """Refuse a target that the skew policy forbids, or that removes an API which is still called."""
    cluster = plan.cluster
    control = [node.version for node in cluster.with_role("control") if node.version]
    upgrade_to = f"1.{max(map(versions.minor, control))}" if control else None
    answer = _ask_servers(plan, upgrade_to=upgrade_to, ignore_apis=plan.settings.ignore_apis)
    # A server that is down is a matter for the gates, since this run may be its cure.
    data = answer.get("data") or {}
    if data.get("removed_apis") or not data.get("oldest"):
        raise RefusalError(answer)
    if not answer["result"]:
        plan.report.warn(f"The check for removed APIs is not complete: {answer['comment']}")
    plan.oldest_server = data["oldest"]
    now = {
        node: node.status["kubelet_version"] for node in cluster.nodes if node.status.get("kubelet_version")
    }
    kubelets = {node.minion: (version, node.version or version) for node, version in now.items()}
    plan.target_minor = versions.check_skew(plan.oldest_server, control, kubelets)


def ahead_of_a_server(plan: Upgrade, nodes: list[Node]) -> list[Node]:
    oldest = versions.minor(plan.oldest_server)
    return [node for node in nodes if node.reasons and node.version and versions.minor(node.version) > oldest]


def check_api_servers(plan: Upgrade, nodes: list[Node]) -> None:
    """The kubelet's own guard would find this too, but only after a drain."""
    if not (ahead := ahead_of_a_server(plan, nodes)):
        return
    wanted = max((str(node.version) for node in ahead), key=versions.minor)
    with plan.report.step(FLEET, "check the API servers"):
        answer = _ask_servers(plan, kubelet_version=wanted)
        if not answer["result"]:
            raise RolloutError(
                f"{answer['comment']}\n"
                "The slots first_control and before_drain must upgrade every API server before any kubelet."
            )
        plan.oldest_server = answer["data"]["oldest"]


def check_flags(plan: Upgrade) -> None:
    """Only a new minor version drops flags."""
    calls, moving = plan.cluster.calls, _by_version(plan)
    for version, minions in moving.items():
        with plan.report.step(FLEET, "check the kubelet's flags"):
            args = {"overrides": plan.pinned, "version": version, "ignore": plan.settings.ignore_flags}
            answers = calls.call_all(minions, "kube_upgrade_node.check_flags", **args)
        unchecked = {
            minion: one["data"]["unchecked"] for minion, one in answers.items() if one["data"]["unchecked"]
        }
        if unchecked:
            cause = next(iter(unchecked.values()))
            plan.report.warn(f"The kubelet's flags are not checked on {', '.join(unchecked)}: {cause}")


def wants_snapshot(plan: Upgrade) -> bool:
    moves = any(
        (node.version and not versions.matches(node.status["kubelet_version"], node.version))
        or {"kubelet", "hyperkube"} & node.survey["pending"].keys()
        for node in plan.cluster.pending
        if node.role == "control"
    )
    return moves and plan.settings.snapshot is not None and not plan.cluster.run.fields.get("snapshot")


def take_snapshot(plan: Upgrade, test: bool = False) -> None:
    if not wants_snapshot(plan):
        return
    cluster, failures = plan.cluster, []
    args = {**cluster.etcd_args, **(plan.settings.snapshot or {}), "test": test}
    if plan.saved.unfinished:
        # Repeated attempts must not rotate away the snapshot from before the first.
        args["name"] += ".retry"
    with plan.report.step(FLEET, "preflight: etcd snapshot" if test else "etcd snapshot") as changes:
        for minion in cluster.operators.ranked():
            try:
                answer = cluster.calls.call(minion, "saltbridge.snapshot_etcd", **args)
            except RolloutError as error:
                failures.append((minion, error))
                continue
            if not test:
                changes.update(answer["changes"])
                cluster.run.set(snapshot={"minion": minion, "path": args["name"]})
            return
        if any(getattr(error, "code", None) != "not_found" for _, error in failures):
            causes = "\n".join(f"{minion}: {error}" for minion, error in failures)
            raise RolloutError(f"{causes}\nMend that, or set etcd_snapshot to false if you have one.")
    plan.report.warn(
        "No snapshot of etcd is taken: no control node's static pods name it. Set health:endpoints."
    )


def _by_version(plan: Upgrade) -> dict[str, list[str]]:
    moving: dict[str, list[str]] = {}
    for node in plan.cluster.pending:
        if node.version and versions.minor(node.version) != versions.minor(node.status["kubelet_version"]):
            moving.setdefault(node.version, []).append(node.minion)
    return moving


def _ask_servers(plan: Upgrade, **args: Any) -> Mapping[str, Any]:
    cluster = plan.cluster
    excused = [node.name for node in cluster.with_role("control") if cluster.tolerates(node)]
    tolerate = sorted({*cluster.policy.tolerate, *excused})
    servers = cluster.policy.health.get("api_servers")
    return cluster.query("check_api_servers", tolerate=tolerate, api_servers=servers, **args)
