"""The upgrade of one node, and what takes it back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .cluster import Node, Step
from .errors import MasterGoneError, RefusalError, RolloutError, SilenceError, StepError
from .settings import DEFAULT_INSTALL, INSTALLING_SLOTS

if TYPE_CHECKING:
    from .upgrade import Upgrade

JOURNAL = "node"
_RESTART = "restart the kubelet"
_CALICO = "Calico's health"


def steps(plan: Upgrade, node: Node) -> list[str]:
    """List what is done on the drained node."""
    return [
        *plan.named(*INSTALLING_SLOTS),
        _RESTART,
        *(plan.named("addon_manager") if node.role == "control" else []),
        *(step.name for step in calico_check(node)),
        *(["save"] if plan.pinned else []),
    ]


def begin(plan: Upgrade, node: Node) -> None:
    """Note which files are to be replaced. It is no step of its own, so that the status shows the drain."""
    note = {
        "journal": JOURNAL,
        "overrides": plan.pinned,
        "exclude": plan.settings.not_installed,
        "version": node.status["kubelet_version"],
        "resume": node.left_cordoned or plan.settings.simple or node.status["unschedulable"],
    }
    try:
        plan.cluster.calls.call(node.minion, "kube_upgrade_journal.begin", **note)
    except RolloutError as error:
        raise plan.report.failed(node.minion, "prepare", error, {}) from None


def upgrade(plan: Upgrade, node: Node) -> None:
    move_on(plan, node, "certificates")
    move_on(plan, node, "runtime")
    confirmed = _install(plan, node)
    if not confirmed:
        if node.role == "control":
            move_on(plan, node, "addon_manager")
        confirmed = plan.cluster.do(node, _checks(node))[-1]
    if confirmed["data"]["busy"]:
        # A highstate that began earlier has the old images, and may yet put them back.
        wait = Step("wait for another state run", "rollout_node.await_state_runs", {})
        plan.cluster.do(node, [wait, _confirmation(node, idle=False)], "another state run to end")
    with plan.report.step(node.minion, "save") as changes:
        plan.saved.save([node.minion], plan.pinned, finished=True)
        changes.update(plan.pinned)


def move_on(plan: Upgrade, node: Node, slot: str) -> None:
    """Apply a slot, whose states from then on get the new version from a highstate too."""
    if slot in plan.settings.slots:
        _note_move(plan, node, slot)
        files = plan.cluster.apply(node, slot, plan.pillar(node))
        plan.saved.move(node.minion, slot, files, plan.pinned)


def calico_check(node: Node) -> list[Step]:
    """calicoctl is ahead of the cluster's version until the add-ons have run, or all nodes are done."""
    if not (args := node.survey["calico_health"]):
        return []
    skip = args.get("skip") or []
    skip = [*(skip.split(",") if isinstance(skip, str) else skip), "client"]
    return [Step(_CALICO, "saltbridge.calico_health", {**args, "skip": skip})]


def moves_api_server(node: Node) -> bool:
    return bool(_kubelet_args(node, None)["api_server_moves"])


def _note_move(plan: Upgrade, node: Node, slot: str) -> None:
    own = ["kube_node", "kube_node.*"] if slot == "install" else []
    plan.saved.move(node.minion, slot, [*plan.settings.slots[slot].sls, *own], plan.pinned)


def _install(plan: Upgrade, node: Node) -> dict[str, Any] | None:
    """Install and restart. Unless a slot comes between, also confirm, and return that answer."""
    slot_follows = node.role == "control" and "addon_manager" in plan.settings.slots
    checks = [] if slot_follows else _checks(node)
    restart = _kubelet_args(node, node.version)
    if len(checks) == 1:
        # The confirmation comes next, and waits out stable_for once it has read the files.
        restart["stable_for"] = 0
    batch = [Step(_RESTART, "saltbridge.restart_kubelet", restart)]
    try:
        move_on(plan, node, "calico_config")
        if node.minion in plan.plain:
            _note_move(plan, node, "install")
            batch.insert(0, Step("install", "kube_upgrade_journal.install", {"journal": JOURNAL}))
        else:
            move_on(plan, node, "install")
        answers = plan.cluster.do(node, [*batch, *checks], "a heartbeat from the new kubelet")
    except RolloutError as error:
        if _leaves_the_new_files(error, checks):
            raise
        try:
            with plan.cluster.calls.uninterrupted():
                outcome = (
                    f"{node.minion} has its old files again, and kubelet {_restore(plan, node)} is ready."
                )
        except RolloutError as second:
            outcome = f"The node needs attention, because then {second}"
        raise RolloutError(f"{error}\n{outcome}") from None
    return answers[-1] if checks else None


def _leaves_the_new_files(error: RolloutError, checks: list[Step]) -> bool:
    """A check that fails takes nothing back, unless the kubelet is at fault. Nor does a lost answer."""
    if isinstance(error, StepError) and isinstance(error.cause, (SilenceError, MasterGoneError)):
        return True  # The job may have succeeded, or may yet.
    if not isinstance(error, StepError) or all(error.step != check.name for check in checks):
        return False
    return not (isinstance(error.cause, RefusalError) and error.cause.answer.get("kubelet_failed"))


def _checks(node: Node) -> list[Step]:
    return [*calico_check(node), _confirmation(node, idle=True)]


def _confirmation(node: Node, idle: bool) -> Step:
    args = {"journal": JOURNAL, "kubelet": _kubelet_args(node, node.version), "idle": idle}
    return Step("confirm", "kube_upgrade_journal.confirm", args)


def _restore(plan: Upgrade, node: Node) -> str:
    cluster = plan.cluster
    plan.saved.move_back(node.minion, ["install", *(["calico_config"] if plan.calico_overrides else [])])
    answer = cluster.call(node, "restore the old files", "kube_upgrade_journal.restore", journal=JOURNAL)
    version = str(answer["data"]["version"] or node.status["kubelet_version"])
    failures = []
    try:
        _undo_site_states(plan, node)
    except RolloutError as error:
        failures.append(str(error))
    # Whatever else cannot be taken back, the node needs a kubelet.
    try:
        cluster.call(
            node, "restart the old kubelet", "saltbridge.restart_kubelet", **_kubelet_args(node, version)
        )
    except RolloutError as error:
        failures.append(str(error))
    if failures:
        raise RolloutError("\nand ".join(failures))
    return version


def _undo_site_states(plan: Upgrade, node: Node) -> None:
    """Only the site's states know how to take back a package or a configuration."""
    cluster, slots, pillar = plan.cluster, plan.settings.slots, plan.pillar_as_before(node)
    if plan.calico_overrides and "calico_config" in slots:
        cluster.apply(node, "calico_config", pillar, "calico_config without the overrides")
        if unit := node.survey["calico_node"]:
            cluster.call(node, "the old calico-node", "saltbridge.ensure_service", **unit)
    has_a_past = plan.pinned or node.minion in plan.saved.held
    if has_a_past and "install" in slots and slots["install"].sls != DEFAULT_INSTALL:
        cluster.apply(node, "install", pillar, "install without the overrides")


def _kubelet_args(node: Node, version: str | None) -> dict[str, Any]:
    files = node.survey["files"]
    # On a hyperkube control node, the new kubelet is what starts the new API server.
    moves = node.role == "control" and "hyperkube" in files and "kubelet" not in files
    return {"api_server_moves": moves, **node.survey["kubelet"], "node": node.name, "version": version}
