"""The move from Calico 2.6 to 3, which all nodes must make while the datastore is locked."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from .cluster import Node
from .errors import RolloutError, SilenceError, StepError
from .report import FLEET
from .settings import MIGRATION_ARGS, Slot

if TYPE_CHECKING:
    from .upgrade import Upgrade

_JOURNAL = "calico"
_FILES = frozenset({"calicoctl", "birdcl", "calico", "calico-ipam"})
_IMAGES = tuple(f"kubernetes_{name}_image" for name in ("calico", "calico_calicoctl", "calico_cni"))
_UPGRADER = "/usr/bin/calico-upgrade"
LOCKED = (
    "CALICO MAY STILL BE LOCKED, and new pods then get no network. Run this again when the minions answer, "
    "or put the nodes back on Calico 2 and call saltbridge.calico_abort_migration on a control node."
)


class Migration:
    def __init__(self, plan: Upgrade, settings: dict[str, Any]) -> None:
        self._plan, self._cluster, self._settings = plan, plan.cluster, settings
        self._overrides = plan.calico_overrides
        self._args = {
            "upgrader": _UPGRADER,
            **{key: settings[key] for key in MIGRATION_ARGS if key in settings},
        }
        self._conversion = {key: settings[key] for key in ("ignore_v3_data",) if key in settings}
        self._phase: str | None = None

    @property
    def has_begun(self) -> bool:
        """From then on the cluster is not healthy until the migration has ended."""
        return self._phase == "completed" or bool(self._half_way())

    def is_pending(self) -> bool:
        cluster = self._cluster
        with cluster.report.step(self._plan.first.minion, "preflight: Calico migration"):
            args = {**self._args, **self._conversion, "test": True}
            answer = cluster.calls.call(self._plan.first.minion, "saltbridge.calico_check_migration", **args)
            self._phase = answer["data"].get("phase")
            if self._phase != "completed":
                self._check_reach()
            if self._phase != "completed" and "image" in self._settings:
                cluster.calls.call(
                    self._plan.first.minion, "saltbridge.extract", **self._upgrader(), test=True
                )
        return self._phase != "completed" or bool(self._half_way())

    def _half_way(self) -> list[Node]:
        """List the nodes on which an earlier run has begun the migration, and not ended it."""
        return [node for node in self._plan.nodes if _JOURNAL in node.survey["journals"]]

    def _check_reach(self) -> None:
        """There is no way back from completion, so nothing may be left on Calico 2."""
        cluster = self._cluster
        in_use = {key for node in self._plan.nodes for key in _IMAGES if key in node.survey["current"]}
        if not self._overrides or not in_use <= self._overrides.keys():
            missing = ", ".join(sorted(in_use - self._overrides.keys()) or _IMAGES)
            raise RolloutError(f"overrides must name the Calico 3 images: {missing}")
        if "calico_config" not in cluster.settings.slots:
            raise RolloutError(
                "slots:calico_config must name the states that move "
                "calico/node and its configuration to Calico 3"
            )
        listed = cluster.operators.call("list_nodes")
        if others := sorted(listed["data"]["nodes"].keys() - {node.name for node in self._plan.nodes}):
            raise RolloutError(
                f"it must reach every node, and {', '.join(others)} would stay on Calico 2; "
                "target each, or delete a node that is gone"
            )

    def run(self) -> None:
        cluster = self._cluster
        self._plan.migrating = True
        if self._phase != "completed":
            self._fetch_upgrader()
            self._drive("check", **self._conversion)
            was_unfinished = self._plan.saved.unfinished
            self._plan.saved.mark(unfinished=True)
            cluster.run.set(calico_locked=True)
            try:
                self._drive("start", **self._conversion)
                self._convert_nodes(was_unfinished)
                self._drive("complete")
            except StepError as error:
                if isinstance(error.cause, SilenceError):
                    raise RolloutError(f"{error}\n{LOCKED}") from None
                raise
        else:
            self._plan.saved.mark(unfinished=True)
            # A highstate may have put the old files back before the overrides could be saved.
            behind = [node for node in self._plan.nodes if not _FILES.isdisjoint(node.survey["pending"])]
            self._each(behind, self._convert)
        self._plan.migrating = False
        cluster.run.set(calico_locked=False)
        minions = [node.minion for node in self._plan.nodes]
        with cluster.report.step(FLEET, "Calico migration: save") as changes:
            self._plan.saved.save(minions, self._overrides)
            changes.update(self._overrides)
        self._each(self._plan.nodes, self._plan.check_calico)
        # While a journal is left, the next run comes back to save and to check.
        cluster.calls.call_all(minions, "kube_upgrade_journal.commit", journal=_JOURNAL)

    def _each(self, nodes: list[Node], work: Callable[[Node], None], despite_failures: bool = False) -> None:
        """Take the control nodes one by one, and then at_once of the others at a time."""
        failures: list[str] = []

        def attempt(node: Node) -> None:
            try:
                if despite_failures or not failures:
                    work(node)
            except RolloutError as error:
                failures.append(str(error))

        for role, width in ("control", 1), ("compute", self._cluster.policy.at_once):
            with ThreadPoolExecutor(width) as pool:
                list(pool.map(attempt, [node for node in nodes if node.role == role]))
        if failures:
            raise RolloutError("\n".join(failures))

    def _drive(self, step: str, node: Node | None = None, **args: Any) -> None:
        function, node = f"saltbridge.calico_{step}_migration", node or self._plan.first
        self._cluster.call(node, f"Calico migration: {step}", function, **self._args, **args)

    def _fetch_upgrader(self) -> None:
        cluster, step = self._cluster, "Calico migration: fetch the upgrader"
        if "image" in self._settings:
            cluster.call(self._plan.first, step, "saltbridge.extract", **self._upgrader())
        elif "source" in self._settings:
            with cluster.report.step(self._plan.first.minion, step) as changes:
                args = {"fun": "file.managed", **self._upgrader()}
                cluster.calls.run_states(
                    self._plan.first.minion, "state.single", args, changes, cluster.settings.slot_timeout
                )

    def _upgrader(self) -> dict[str, Any]:
        given: dict[str, Any] = {
            key: self._settings[key] for key in ("image", "source", "source_hash") if key in self._settings
        }
        return {"name": self._args["upgrader"], "mode": "0755", "source": "/calico-upgrade", **given}

    def _convert_nodes(self, was_unfinished: bool) -> None:
        touched = self._half_way()

        def convert(node: Node) -> None:
            if node not in touched:
                touched.append(node)
            self._convert(node)

        try:
            self._each(self._plan.nodes, convert)
        except RolloutError as error:
            raise RolloutError("\n".join([str(error), *self._undo(touched, was_unfinished)])) from None

    def _undo(self, nodes: list[Node], was_unfinished: bool) -> list[str]:
        """Return how it went. Calico is unlocked even if a node cannot be restored."""
        restored, failures = [], []

        def restore(node: Node) -> None:
            self._restore(node)
            restored.append(f"{node.minion} is back on Calico 2.")

        try:
            self._each(nodes, restore, despite_failures=True)
        except RolloutError as error:
            failures.append(f"Then {error}")
        # An abort works without the upgrader, and so from any control node.
        for node in self._cluster.with_role("control"):
            try:
                self._drive("abort", node)
            except RolloutError as error:
                failures.append(f"Then {error}")
            else:
                self._cluster.run.set(calico_locked=False)
                restored.append("The migration is aborted, and Calico is unlocked.")
                break
        else:
            failures.insert(0, LOCKED)
        if not failures:
            self._plan.saved.mark(unfinished=was_unfinished)
        return failures + restored

    def _convert(self, node: Node) -> None:
        cluster = self._cluster
        pillar = self._plan.pillar(node, self._overrides)
        with cluster.report.step(node.minion, "Calico migration: files") as changes:
            note = {
                "journal": _JOURNAL,
                "overrides": self._overrides,
                "exclude": [],
                "version": "",
                "resume": True,
            }
            cluster.calls.call(node.minion, "kube_upgrade_journal.begin", **note)
            cluster.calls.apply(
                node.minion, Slot(["kube_node.calico"], [], cluster.settings.slot_timeout), pillar, changes
            )
        cluster.apply(node, "calico_config", pillar, "Calico migration: configuration")
        self._check_configuration(node)
        self._restart_units(node, "Calico migration: restart")

    def _check_configuration(self, node: Node) -> None:
        given = {key: value for key, value in (node.survey["calico_health"] or {}).items() if key == "config"}
        with self._cluster.report.step(node.minion, "Calico migration: check the configuration"):
            status = self._cluster.calls.call(
                node.minion, "saltbridge.calico_status", checks="datastore", **given
            )
            if (status["data"].get("datastore") or {}).get("type") == "etcdv2":
                raise RolloutError("calico_config has left calicoctl.cfg on etcd's v2 API")

    def _restore(self, node: Node) -> None:
        self._cluster.call(
            node, "Calico migration: restore files", "kube_upgrade_journal.restore", journal=_JOURNAL
        )
        self._cluster.apply(
            node,
            "calico_config",
            self._plan.pillar_as_before(node),
            "Calico migration: restore configuration",
        )
        self._restart_units(node, "Calico migration: restore")

    def _restart_units(self, node: Node, step: str) -> None:
        # With the datastore locked no probe could pass, so only the units are awaited.
        for unit in filter(None, (node.survey["calico_node"], node.survey["kubelet"])):
            args = {key: unit[key] for key in ("name", "restart_on", "stable_for", "timeout") if key in unit}
            self._cluster.call(node, f"{step} {unit['name']}", "saltbridge.restart_service", **args)
