"""Finds out what a rollout has to do, and refuses one that cannot end well."""

from __future__ import annotations

import secrets
from concurrent.futures import ThreadPoolExecutor

from . import versions
from .cluster import FLEET, NODE_JOURNAL, Cluster, Node
from .report import UpgradeError
from .settings import INSTALLING_SLOTS


def run(cluster: Cluster) -> None:
    settings, fleet = cluster.settings, cluster.fleet
    with cluster.report.step(FLEET, "preflight: minions"):
        roles: dict[str, str] = {}
        with ThreadPoolExecutor() as pool:
            for role, minions in zip(settings.targets, pool.map(fleet.muster, settings.targets.values())):
                roles.update({minion: role for minion in minions if minion not in roles})
        cluster.nodes = [Node(minion, role) for minion, role in roles.items()]
        if not cluster.updated:
            raise UpgradeError(f"no minion has the role {' or '.join(settings.update)}")
    with cluster.report.step(FLEET, "preflight: images"):
        cluster.pinned = _pin(cluster)
        survey(cluster)
        _check_tags(cluster)
    with cluster.report.step(FLEET, "preflight: versions"):
        assess(cluster)
        _check_skew(cluster)


def survey(cluster: Cluster) -> None:
    others = [node for node in cluster.nodes if node not in cluster.updated]
    for nodes, overrides, images in (
        (cluster.updated, cluster.pinned, cluster.settings.images),
        (others, {}, []),
    ):
        if nodes:
            minions = [node.minion for node in nodes]
            args = {"overrides": overrides, "images": images, "exclude": cluster.settings.not_installed}
            answers = cluster.fleet.call_all(minions, "kube_upgrade_node.survey", **args)
            for node in nodes:
                node.survey = answers[node.minion]["data"]


def assess(cluster: Cluster) -> None:
    """Decide for each node whether it is done."""
    names = [node.name for node in cluster.nodes]
    if twins := [node.minion for node in cluster.nodes if names.count(node.name) > 1]:
        raise UpgradeError(f"{', '.join(twins)} share a node's name; set the pillar kube_node:kubelet:node")
    statuses = cluster.fleet.call(
        cluster.first.minion, "kube_upgrade_node.statuses", nodes=names, cluster=cluster.settings.cluster
    )
    for node in cluster.nodes:
        node.status = statuses["data"][node.name]
    for node in cluster.updated:
        node.version = _version_for(node)
        node.reasons = _reasons(cluster, node)


def check_staged_tags(cluster: Cluster) -> None:
    """A tag may have moved since preflight. Staging has fixed what it means on each node."""
    if any(node.survey["tags"] for node in cluster.updated):
        with cluster.report.step(FLEET, "compare the staged images"):
            survey(cluster)
            _check_tags(cluster)


def prove_pillar_is_read(cluster: Cluster) -> None:
    """Show that each node reads the file of saved overrides, and that no other pillar wins over it."""
    minions, saved = [node.minion for node in cluster.updated], cluster.saved

    with cluster.report.step(FLEET, "preflight: pillar"):
        # The probe repeats each node's own values with a space added. That shows which file
        # wins, and means the same to a highstate that runs meanwhile.
        probe = {
            node.minion: {
                key: f"{value or ''} "
                for key, value in node.survey["overrides"].items()
                if key in cluster.pinned
            }
            for node in cluster.updated
        }
        token = secrets.token_hex(8)
        saved.write(token, probe)
        try:
            answers = cluster.fleet.call_all(minions, "kube_upgrade_node.saved_pillar")
        finally:
            saved.write()
        after = {minion: answer["data"] for minion, answer in answers.items()}
        if deaf := [minion for minion in minions if after[minion]["saved"].get("token") != token]:
            raise UpgradeError(
                f"{saved.path} does not reach {', '.join(deaf)}; list it last in the pillar top file, "
                "and turn pillar_cache off"
            )
        for minion in minions:
            if beaten := [
                key for key, value in probe[minion].items() if after[minion]["overrides"][key] != value
            ]:
                raise UpgradeError(
                    f"on {minion}, other pillar wins over {saved.path} for {', '.join(beaten)}; "
                    "list that file last in the pillar top file"
                )


def _pin(cluster: Cluster) -> dict[str, str]:
    settings, minion = cluster.settings, cluster.updated[0].minion
    if not settings.overrides:
        return {}
    args = {"overrides": settings.overrides, "pull": settings.pull}
    return dict(cluster.fleet.call_all([minion], "kube_upgrade_node.pin", **args)[minion]["data"])


def _check_tags(cluster: Cluster) -> None:
    """An image that is not in the overrides is resolved by each node, which may remember an older one."""
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    for node in cluster.updated:
        for image, digest in node.survey["tags"].items():
            # An image that was loaded from a file has another digest for each architecture.
            minion, first = seen.setdefault((image, node.survey["architecture"]), (node.minion, digest))
            if digest != first:
                raise UpgradeError(
                    f"{image} is {first} on {minion}, but {digest} on {node.minion}; "
                    "name it in kube_upgrade:overrides, or with its digest in pillar"
                )


def _version_for(node: Node) -> str | None:
    survey = node.survey
    program = next((label for label in ("kubelet", "hyperkube") if label in survey["files"]), None)
    image = survey["target"].get(f"kubernetes_{program}_image")
    try:
        return versions.of_kubelet(survey["kubelet"].get("version"), image, program in survey["pending"])
    except UpgradeError as error:
        raise UpgradeError(f"{node.minion}: {error}") from None


def _reasons(cluster: Cluster, node: Node) -> list[str]:
    reasons = [f"{path} differs" for path in node.survey["pending"].values()]
    running = node.status["kubelet_version"]
    if node.version and not versions.matches(running, node.version):
        reasons.append(f"the kubelet is {running}, not {node.version}")
    if node.left_cordoned or NODE_JOURNAL in node.survey["journals"]:
        reasons.append("an earlier run did not finish it")
    if not cluster.saved.holds(node.minion, cluster.pinned):
        reasons.append("the overrides are not saved for it")
    if not reasons and not cluster.pinned:
        # Without overrides, only the states themselves can tell whether there is work.
        for name in filter(cluster.settings.slots.__contains__, INSTALLING_SLOTS):
            if cluster.fleet.would_change(
                node.minion, cluster.settings.slots[name], cluster.pillar(node, {})
            ):
                reasons.append(f"the slot {name} has changes")
    return reasons


def _check_skew(cluster: Cluster) -> None:
    now = {node.minion: node.status["kubelet_version"] for node in cluster.nodes}
    cluster.target_minor = versions.check_skew(
        cluster.first.status["server_version"],
        [node.version for node in cluster.with_role("control") if node.version],
        {node.minion: (now[node.minion], node.version or now[node.minion]) for node in cluster.nodes},
    )
