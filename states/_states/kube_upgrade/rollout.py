"""The phases of a rollout, in their order."""

from __future__ import annotations

import contextlib

from . import node as one_node
from . import preflight, rehearsals, versions
from .cluster import FLEET, Cluster, Node, together
from .fleet import Fleet, RefusalError
from .migration import Migration
from .report import Report, UpgradeError
from .saved import SavedOverrides
from .settings import Settings


def run(settings: Settings, fleet: Fleet, saved: SavedOverrides, report: Report, test: bool) -> None:
    cluster = Cluster(settings, fleet, saved, report)
    preflight.run(cluster)
    migration = None if settings.migration is None else Migration(cluster, settings.migration)
    if migration and not migration.is_pending():
        migration = None
    if not (migration or saved.unfinished or any(node.reasons for node in cluster.updated)):
        report.lines.append("Every node is up to date.")
        if not test:
            _save_for_fleet(cluster)
        return
    saved.check_writable()
    rehearsals.run(cluster, migration is not None)
    if test:
        _describe(cluster, migration is not None)
    else:
        preflight.prove_pillar_is_read(cluster)
        try:
            _carry_out(cluster, migration)
        finally:
            # Functions outside a state run read the copy of pillar that the minion holds.
            with contextlib.suppress(UpgradeError):
                fleet.refresh([node.minion for node in cluster.updated])


def _carry_out(cluster: Cluster, migration: Migration | None) -> None:
    settings, report = cluster.settings, cluster.report
    if _tests_first(cluster):
        _run_conformance(cluster, "before")
    if minions := [node.minion for node in cluster.updated if node.reasons or migration]:
        with report.step(FLEET, "stage") as changes:
            # The migration installs Calico's files whatever the install slot leaves out.
            exclude = [] if migration else settings.not_installed
            args = {"overrides": cluster.pinned, "images": settings.images, "exclude": exclude}
            answers = cluster.fleet.call_all(minions, "kube_upgrade_node.stage", **args)
            changes.update(
                {minion: answer["changes"] for minion, answer in answers.items() if answer["changes"]}
            )
        preflight.check_staged_tags(cluster)
    if migration:
        migration.run()
        with report.step(FLEET, "survey"):
            preflight.survey(cluster)
            preflight.assess(cluster)
    cluster.saved.mark(unfinished=True)
    if "control" in settings.update:
        # It also comes before another control node that goes first because it was left cordoned.
        if cluster.first.reasons:
            cluster.apply_slot(cluster.first, "first_control", cluster.pinned)
        _upgrade(cluster, cluster.with_role("control"))
        cluster.apply_slot(cluster.first, "addons", cluster.pinned)
    compute = [node for node in cluster.updated if node.role == "compute"]
    if "control" in settings.update:
        # The add-ons may be waiting for a node that an earlier run left out of service.
        _upgrade_compute(cluster, [node for node in compute if node.left_cordoned])
        compute = [node for node in compute if not node.left_cordoned]
        _await_rollouts(cluster)
    _upgrade_compute(cluster, compute)
    _check_calicoctl(cluster)
    if "after" in settings.conformance_at:
        _run_conformance(cluster, "after")
    _save_for_fleet(cluster)
    cluster.saved.mark(unfinished=False)
    report.changes.setdefault(FLEET, {})["finished"] = True


def _tests_first(cluster: Cluster) -> bool:
    """A cluster that is half way through an upgrade may well fail, and must still be finished."""
    asked = "before" in cluster.settings.conformance_at
    if asked and cluster.saved.unfinished:
        cluster.report.warnings.append(
            "Conformance is not run first, since an earlier rollout is unfinished."
        )
    return asked and not cluster.saved.unfinished


def _upgrade(cluster: Cluster, nodes: list[Node]) -> None:
    for wave in cluster.waves([node for node in nodes if node.reasons]):
        together(wave, lambda node: one_node.upgrade(cluster, node))


def _upgrade_compute(cluster: Cluster, nodes: list[Node]) -> None:
    _check_api_server(cluster, nodes)
    _upgrade(cluster, nodes)


def _check_calicoctl(cluster: Cluster) -> None:
    """Make the check that each node's own had to leave out."""
    node = cluster.updated[0]
    args = node.survey["calico_health"]
    changed = cluster.calico_overrides or any("calicoctl" in one.survey["pending"] for one in cluster.updated)
    if changed and args and not args.get("checks"):
        cluster.call(node, "Calico's health, with calicoctl", "saltbridge.calico_health", **args)


def _run_conformance(cluster: Cluster, moment: str) -> None:
    args = cluster.settings.conformance_args(moment)
    cluster.call(cluster.first, f"conformance {moment}", "saltbridge.run_conformance", **args)


def _await_rollouts(cluster: Cluster) -> None:
    asked = cluster.settings.rollouts
    # By default nothing is expected there, so an empty namespace is not waited for.
    for args in [{"namespace": "kube-system", "change_timeout": 0}] if asked is None else asked:
        with cluster.report.step(cluster.first.minion, "rollout_finished"):
            try:
                cluster.fleet.call(
                    cluster.first.minion, "saltbridge.wait_rollout", **{**cluster.settings.cluster, **args}
                )
            except RefusalError as error:
                if asked is not None or error.code != "not_found":
                    raise


def _check_api_server(cluster: Cluster, nodes: list[Node]) -> None:
    """The kubelet's own guard would find this too, but only after a drain."""
    wanted = [node.version for node in nodes if node.reasons and node.version]
    if not wanted:
        return
    with cluster.report.step(cluster.first.minion, "check the API server"):
        args = {**cluster.settings.cluster, "name": cluster.first.name}
        server = cluster.fleet.call(cluster.first.minion, "saltbridge.node_status", **args)["data"][
            "server_version"
        ]
        if versions.minor(server) < max(map(versions.minor, wanted)):
            raise UpgradeError(f"it is still {server}; a slot such as first_control must upgrade it")


def _save_for_fleet(cluster: Cluster) -> None:
    saved, overrides = cluster.saved, cluster.pinned
    if overrides.items() <= saved.fleet.items():
        return
    targeted = {node.minion for node in cluster.nodes}
    known = sorted(targeted | cluster.fleet.possible_nodes())
    lacking = [minion for minion in known if not saved.holds(minion, overrides)]
    # The master's cache cannot say who reads the file: until this run, it may have been empty.
    behind = [minion for minion in lacking if minion in targeted]
    if behind := behind or cluster.fleet.readers_of_saved_overrides(lacking):
        cluster.report.warnings.append(
            f"The overrides are not saved for the fleet, since {', '.join(behind)} would get them undrained."
        )
        return
    with cluster.report.step(FLEET, "save") as changes:
        saved.save_for_fleet(overrides)
        changes.update(overrides)


def _describe(cluster: Cluster, migrates: bool) -> None:
    settings, report = cluster.settings, cluster.report
    if not all(node.survey["saved"] for node in cluster.updated):
        report.warnings.append(f"Only a real run can prove that every node reads {cluster.saved.path}.")
    phases = [
        *(["conformance"] if _tests_first(cluster) else []),
        "stage",
        *(["Calico migration"] if migrates else []),
        *(["control nodes", "add-ons"] if "control" in settings.update else []),
        *(["compute nodes"] if "compute" in settings.update else []),
        *(["conformance"] if "after" in settings.conformance_at else []),
    ]
    report.changes[FLEET] = {"phases": phases}
    report.lines.append(
        f"Would run: {', '.join(phases)}. The control plane ends at 1.{cluster.target_minor}."
    )
    report.lines += [f"{node.minion} is done." for node in cluster.updated if not node.reasons]
    for number, wave in enumerate(cluster.waves([node for node in cluster.updated if node.reasons]), 1):
        for node in wave:
            current, target = node.survey["current"], node.survey["target"]
            report.changes[node.minion] = {
                "wave": number,
                "because": node.reasons,
                "steps": one_node.steps(cluster, node),
                "images": {
                    key: {"old": current.get(key), "new": new}
                    for key, new in target.items()
                    if new != current.get(key)
                },
            }
