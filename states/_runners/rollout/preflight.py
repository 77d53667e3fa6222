"""Finds out what an upgrade has to do, and refuses one that cannot end well."""

from __future__ import annotations

import secrets
from functools import partial
from typing import TYPE_CHECKING, Any

from . import safeguards, targets, versions
from .calls import together
from .cluster import Node
from .errors import RolloutError
from .report import FLEET
from .settings import INSTALLING_SLOTS
from .upgrade_node import JOURNAL

if TYPE_CHECKING:
    from .upgrade import Upgrade


def run(plan: Upgrade) -> None:
    with plan.report.step(FLEET, "preflight: images"):
        plan.pinned = _pin(plan)
        together(partial(_survey, plan), partial(_survey_the_others, plan))
        if not plan.test:
            _hold(plan)
        _check_tags(plan)
    with plan.report.step(FLEET, "preflight: nodes"):
        _assess(plan)


def check_versions(plan: Upgrade) -> None:
    with plan.report.step(FLEET, "preflight: versions"):
        safeguards.check_versions(plan)


def reassess(plan: Upgrade) -> None:
    together(partial(_survey, plan), partial(targets.refresh_statuses, plan.cluster))
    _assess(plan)


def check_staged_tags(plan: Upgrade) -> None:
    """A tag may have moved since preflight. Staging has fixed what it means on each node."""
    if any(node.survey["tags"] for node in plan.nodes):
        with plan.report.step(FLEET, "compare the staged images"):
            _survey(plan)
            _check_tags(plan)


def prove_pillar_is_read(plan: Upgrade) -> None:
    """Show that each node reads the file of saved overrides, and that no other pillar wins over it."""
    minions, saved = [node.minion for node in plan.nodes], plan.saved

    with plan.report.step(FLEET, "preflight: pillar"):
        # The probe repeats each node's own values with a space added. That shows which file
        # wins, and means the same to a highstate that runs meanwhile.
        probe = {
            node.minion: {
                key: f"{value or ''} "
                for key, value in node.survey["overrides"].items()
                if key in plan.pinned
            }
            for node in plan.nodes
        }
        token = secrets.token_hex(8)
        with saved.probing(token, probe):
            answers = plan.cluster.calls.call_all(minions, "kube_upgrade_node.saved_pillar")
        after = {minion: answer["data"] for minion, answer in answers.items()}
        if missed := [minion for minion in minions if after[minion]["saved"].get("token") != token]:
            raise RolloutError(
                f"{saved.path} does not reach {', '.join(missed)}; list it last in the pillar top file, "
                "and turn pillar_cache off"
            )
        for minion in minions:
            if beaten := [
                key for key, value in probe[minion].items() if after[minion]["overrides"][key] != value
            ]:
                raise RolloutError(
                    f"on {minion}, other pillar wins over {saved.path} for {', '.join(beaten)}; "
                    "list that file last in the pillar top file"
                )


def _pin(plan: Upgrade) -> dict[str, str]:
    run, settings = plan.cluster.run, plan.settings
    if "pinned" not in run.fields:
        minion, pinned = (plan.nodes or [plan.first])[0].minion, {}
        if settings.overrides:
            args = {"overrides": settings.overrides, "pull": settings.pull}
            pinned = plan.cluster.calls.call_all([minion], "kube_upgrade_node.pin", **args)[minion]["data"]
        run.set(pinned=pinned)
    return dict(run.fields["pinned"])


def _survey(plan: Upgrade) -> None:
    args = {"overrides": plan.pinned, "images": plan.settings.images, "exclude": plan.settings.not_installed}
    answers = plan.cluster.calls.call_all(
        [node.minion for node in plan.nodes], "kube_upgrade_node.survey", **args
    )
    for node in plan.nodes:
        node.survey = answers[node.minion]["data"]


def _survey_the_others(plan: Upgrade) -> None:
    others = {node.minion: node for node in plan.cluster.nodes if node.answers and not node.chosen}
    args = {"overrides": {}, "images": [], "exclude": plan.settings.not_installed}
    answers, failures = plan.cluster.calls.try_all(list(others), "kube_upgrade_node.survey", **args)
    for minion, answer in answers.items():
        others[minion].survey = answer["data"]
    plan.report.warn(*(f"{minion} is left out of the checks: {error}" for minion, error in failures.items()))


def _hold(plan: Upgrade) -> None:
    """Keep a highstate from giving an undrained node what pillar has begun to name."""
    # On a node that is half way, the present files are not the ones to go back to.
    whole = [
        node for node in plan.surveyed if not node.survey["journals"] and node.minion not in plan.saved.moved
    ]
    plan.saved.hold({node.minion: _present(node) for node in whole if node.status})


def _present(node: Node) -> dict[str, Any]:
    """Return what the node has, where its pillar names something else."""
    files, values = node.survey["outdated"]["files"], dict(node.survey["outdated"]["values"])
    running, named = node.status["kubelet_version"], node.survey["current"].get("kubernetes_version")
    if named and running and not versions.matches(running, named):
        values["kubernetes_version"] = running
    return {"files": files, "values": values} if files or values else {}


def _assess(plan: Upgrade) -> None:
    """Decide for each node whether it is done."""
    for node in plan.nodes:
        node.version = _version_for(node)
        node.reasons = _reasons(plan, node)
    if not plan.pinned:
        # Without overrides, only the states themselves can tell whether there is work.
        together(*(partial(_ask_the_slots, plan, node) for node in plan.nodes if not node.reasons))


def _check_tags(plan: Upgrade) -> None:
    """An image that is not in the overrides is resolved by each node, which may remember an older one."""
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    for node in plan.nodes:
        for image, digest in node.survey["tags"].items():
            # An image that was loaded from a file has another digest for each architecture.
            minion, first = seen.setdefault((image, node.survey["architecture"]), (node.minion, digest))
            if digest != first:
                raise RolloutError(
                    f"{image} is {first} on {minion}, but {digest} on {node.minion}; "
                    "name it in overrides, or with its digest in pillar"
                )


def _version_for(node: Node) -> str | None:
    survey = node.survey
    program = next((label for label in ("kubelet", "hyperkube") if label in survey["files"]), None)
    image = survey["target"].get(f"kubernetes_{program}_image")
    try:
        return versions.of_kubelet(survey["kubelet"].get("version"), image, program in survey["pending"])
    except RolloutError as error:
        raise RolloutError(f"{node.minion}: {error}") from None


def _reasons(plan: Upgrade, node: Node) -> list[str]:
    reasons = [f"{path} differs" for path in node.survey["pending"].values()]
    running = node.status["kubelet_version"]
    if node.version and not versions.matches(running, node.version):
        reasons.append(f"the kubelet is {running}, not {node.version}")
    reasons += plan.unfinished(node, JOURNAL in node.survey["journals"] or node.minion in plan.saved.moved)
    if not plan.saved.holds(node.minion, plan.pinned):
        reasons.append("the overrides are not saved for it")
    return reasons


def _ask_the_slots(plan: Upgrade, node: Node) -> None:
    slots = plan.settings.slots
    for name in filter(slots.__contains__, INSTALLING_SLOTS):
        if plan.cluster.calls.would_change(node.minion, slots[name], plan.pillar(node)):
            node.reasons.append(f"the slot {name} has changes")
