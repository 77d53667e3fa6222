"""Finds a run's minions, their nodes, and which of them the run is for. It changes nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from .calls import SILENT, Reply, checked, together
from .cluster import Cluster, Node, Operators
from .errors import RolloutError, SilenceError
from .report import FLEET

_CONTROL_LABEL = "node-role.kubernetes.io/control-plane"


def find_nodes(cluster: Cluster) -> dict[str, str]:
    """Fill in the cluster's nodes, and return why each chosen one that cannot be worked on is skipped."""
    with cluster.report.step(FLEET, "preflight: minions"):
        faults = _find_minions(cluster)
        controls = cluster.with_role("control")
        usable = [node.minion for node in controls if node.answers]
        if not usable:
            raise _unusable(controls, faults)
        cluster.operators = Operators(cluster.calls, usable, cluster.settings.cluster)
        cluster.operators.avoided |= cluster.policy.tolerate
        listed, selected = together(partial(_survey, cluster, None), partial(_selected, cluster))
        cluster.uid = listed.get("cluster")
        _match(cluster, listed["nodes"])
        _choose(cluster, selected.get("nodes"))
        return _excuse(cluster, faults)


def refresh_statuses(cluster: Cluster) -> None:
    _match(cluster, _survey(cluster, None)["nodes"])


def _find_minions(cluster: Cluster) -> dict[str, RolloutError]:
    """Return what is wrong with each minion that answers, but cannot say which node it is."""
    settings, known = cluster.settings, cluster.run.fields.get("minions", {})
    targets: Mapping[str, str | list[str]] = settings.targets
    if known:
        # A run that is resumed is for the minions that it began with.
        targets = {role: [minion for minion in known if known[minion]["role"] == role] for role in targets}
    nodes: dict[str, Node] = {}
    faults = {}
    for role, replies in zip(
        targets, together(*(partial(_identify, cluster, each) for each in targets.values()))
    ):
        if not replies and not known:
            raise RolloutError(f"no minion matches {targets[role]}")
        for minion in sorted(replies.keys() - nodes.keys()):
            node = nodes[minion] = Node(minion, role, known.get(minion, {}).get("name", minion.lower()))
            try:
                data = checked(replies[minion])["data"]
                node.name, node.kubelet, node.answers = data["node"], data["kubelet"], True
            except SilenceError:
                continue
            except RolloutError as error:
                faults[minion] = error
    cluster.nodes = list(nodes.values())
    cluster.policy = settings.policy(len(cluster.with_role("compute")))
    return faults


def _identify(cluster: Cluster, target: str | list[str]) -> dict[str, Reply | None]:
    """A minion that had to refresh its pillar is asked again, since only its next job has the new one."""
    replies = cluster.calls.send(target, "rollout_node.identify", {"refresh": True})
    refreshed = [
        minion
        for minion, reply in replies.items()
        if reply and isinstance(reply.value, dict) and reply.value.get("refreshed")
    ]
    return {**replies, **cluster.calls.send(refreshed, "rollout_node.identify", {})}


def _survey(cluster: Cluster, selector: object) -> dict[str, Any]:
    return dict(cluster.operators.call("survey_nodes", selector=selector, budgets=False)["data"])


def _selected(cluster: Cluster) -> dict[str, Any]:
    return _survey(cluster, cluster.settings.selector) if cluster.settings.selector else {}


def _match(cluster: Cluster, statuses: Mapping[str, Any]) -> None:
    for node in cluster.nodes:
        # A minion's id often has a domain that its node's name lacks.
        if not node.answers and node.name not in statuses and node.name.partition(".")[0] in statuses:
            node.name = node.name.partition(".")[0]
        node.status = statuses.get(node.name, {})
        node.left_cordoned = node.status.get("cordon_owner") == cluster.owner
        node.is_down = not node.status.get("ready")
        if node.role == "control" and (node.is_down or cluster.tolerates(node)):
            cluster.operators.avoided.add(node.minion)
    names = Counter(node.name for node in cluster.nodes if node.answers)
    if twins := [node.minion for node in cluster.nodes if node.answers and names[node.name] > 1]:
        raise RolloutError(f"{', '.join(twins)} share a node's name; set the pillar kube_node:kubelet:node")


def _choose(cluster: Cluster, selected: Mapping[str, Any] | None) -> None:
    settings = cluster.settings
    if cluster.run.nodes:
        for node in cluster.nodes:
            node.chosen = cluster.run.nodes.get(node.minion, {"state": "done"})["state"] != "done"
        return
    nodes = [node for node in cluster.nodes if node.role in settings.update]
    if not nodes:
        raise RolloutError(f"no minion has the role {' or '.join(settings.update)}")
    if settings.limit is not None:
        named: set[Node] = set()
        for pattern in settings.limit:
            matches = {n for n in nodes if fnmatchcase(n.minion, pattern) or fnmatchcase(n.name, pattern)}
            if not matches:
                raise RolloutError(f"limit names {pattern}, which is none of the nodes to be updated")
            named |= matches
        nodes = [node for node in nodes if node in named]
    if selected is not None:
        # The labels of a silent minion's node are unknown if its name is.
        nodes = [node for node in nodes if node.name in selected or not (node.answers or node.status)]
    if not nodes:
        raise RolloutError("selector and limit leave none of the nodes to be updated")
    for node in nodes:
        node.chosen = True
    computes = [node for node in nodes if node.role == "compute"]
    if misplaced := [node.minion for node in computes if _CONTROL_LABEL in node.labels]:
        raise RolloutError(
            f"compute targets {', '.join(misplaced)}, whose node has the label {_CONTROL_LABEL}; "
            "add it to control, so that the quorum is kept"
        )


def _excuse(cluster: Cluster, faults: Mapping[str, Any]) -> dict[str, str]:
    skipped, unusable = {}, []
    for node in cluster.nodes:
        fault = faults.get(node.minion, SILENT)
        if not node.chosen:
            if not node.answers:
                cluster.report.warn(f"{node.minion} is left out of the checks: {fault}")
        elif not node.status and (node.answers or node.minion in cluster.run.nodes):
            skipped[node.minion] = f"the cluster has no node {node.name}"
        elif node.answers:
            continue
        elif cluster.tolerates(node):
            skipped[node.minion] = "it is tolerated, and its minion cannot be used"
        else:
            unusable.append(node)
    if unusable:
        raise _unusable(unusable, faults)
    # On the first look, a node that is not there is more likely a wrong name than one that has gone.
    unknown = [node for node in cluster.chosen if not node.status and node.answers]
    unknown = [node for node in unknown if not cluster.run.nodes and not cluster.tolerates(node)]
    if unknown:
        raise RolloutError(
            f"the cluster has no node {', '.join(node.name for node in unknown)}; correct the targets or "
            "the pillar kube_node:kubelet:node, or name the minion in tolerate to skip it"
        )
    return skipped


def _unusable(nodes: list[Node], faults: Mapping[str, Any]) -> RolloutError:
    silent = [node.minion for node in nodes if node.minion not in faults]
    lines = [f"no answer from {', '.join(silent)}"] if silent else []
    lines += [f"{node.minion}: {faults[node.minion]}" for node in nodes if node.minion in faults]
    remedy = "Mend that, or name a minion in tolerate to skip it. A run needs at least one control node."
    return RolloutError("\n".join([*lines, remedy]))
