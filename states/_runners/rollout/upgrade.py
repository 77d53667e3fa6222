"""The plan `kubernetes`: the phases of an upgrade, in their order."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from . import dry_runs, preflight, safeguards, upgrade_node
from .calls import together
from .cluster import Cluster, Node
from .engine import Engine
from .errors import RefusalError, RolloutError
from .migration import Migration
from .plans import Plan
from .report import FLEET
from .saved import SavedOverrides
from .turn import Turn, steps_around


class Upgrade(Plan):
    def __init__(self, cluster: Cluster, nodes: list[Node], test: bool, opts: Mapping[str, Any]) -> None:
        super().__init__(cluster, nodes, test)
        self.saved = SavedOverrides(self.settings.pillar_file, opts)
        self._cleanup = contextlib.ExitStack()
        # The overrides, each image with its digest.
        self.pinned: dict[str, str] = {}
        self.oldest_server, self.target_minor = "", 0
        self.migration: Migration | None = None
        # True while nodes are moved between Calico 2 and 3, when no probe of Calico could pass.
        self.migrating = False
        # The minions whose install slot does nothing but install kube_node's files.
        self.plain: set[str] = set()
        self.first = self._first_of(cluster.with_role("control"))
        self._prepared: set[str] = set()

    @property
    def calico_overrides(self) -> dict[str, str]:
        return {key: value for key, value in self.pinned.items() if "calico" in key}

    @property
    def surveyed(self) -> list[Node]:
        return [node for node in self.cluster.nodes if node.survey]

    @property
    def updates_control(self) -> bool:
        return any(node["role"] == "control" for node in self.cluster.run.nodes.values())

    def pillar(self, node: Node, overrides: Mapping[str, str] | None = None) -> dict[str, Any]:
        # The rollout restarts the kubelet and checks Calico itself, once all states have run.
        deferred = ["kubelet", "calico_health", *(["calico_node"] if self.migrating else [])]
        return {
            **super().pillar(node),
            "saltbridge": {
                **self.settings.pillar.get("saltbridge", {}),
                "overrides": dict(self.pinned if overrides is None else overrides),
            },
            "kube_upgrade": {"role": node.role, "first_control": node is self.first, "deferred": deferred},
        }

    def pillar_as_before(self, node: Node) -> dict[str, Any]:
        pillar = self.pillar(node, {})
        pillar["kube_upgrade"]["restoring"] = True
        return pillar

    def check_calico(self, node: Node) -> None:
        if steps := upgrade_node.calico_check(node):
            self.cluster.do(node, steps)

    def assess(self) -> bool:
        if self.test:
            self.saved.read()
        else:
            self._cleanup.enter_context(self.saved)
        preflight.run(self)
        self._choose_first_within_limit()
        if self.settings.migration is not None:
            migration = Migration(self, self.settings.migration)
            self.migration = migration if migration.is_pending() else None
        if self.migration or self.saved.unfinished or self.saved.addons_due or self.cluster.pending:
            return True
        if not self.test:
            self._save_for_fleet()
        return False

    def check(self) -> None:
        self.saved.check_writable()
        proof = [] if self.test else [partial(preflight.prove_pillar_is_read, self)]
        together(partial(preflight.check_versions, self), partial(dry_runs.run, self), *proof)
        if self.test and not all(node.survey["saved"] for node in self.nodes):
            self.report.warn(f"Only a real run can prove that every node reads {self.saved.path}.")
        self.notes.append(f"The control plane ends at 1.{self.target_minor}.")

    def phases(self) -> list[str]:
        return [
            *(["conformance"] if self._tests_first() else []),
            "stage",
            *(["etcd snapshot"] if safeguards.wants_snapshot(self) else []),
            *(["Calico migration"] if self.migration else []),
            *(["API servers"] if self._servers_go_first() else []),
            *(["control nodes"] if self.updates_control else []),
            *(["add-ons"] if self.updates_control or self.saved.addons_due else []),
            *(["compute nodes"] if "compute" in self.settings.update else []),
            *(["conformance"] if "after" in self.settings.conformance_at else []),
        ]

    def describe(self, node: Node) -> dict[str, Any]:
        current, target = node.survey["current"], node.survey["target"]
        early = self.named(*(["first_control"] if node is self.first else []), "before_drain")
        return {
            "steps": [*early, *steps_around(self.cluster, self.hooks, node, upgrade_node.steps(self, node))],
            "images": {
                key: {"old": current.get(key), "new": new}
                for key, new in target.items()
                if new != current.get(key)
            },
        }

    def carry_out(self, engine: Engine) -> None:
        cluster = self.cluster
        self._cleanup.callback(self._refresh_pillar)
        if self._tests_first():
            self._run_conformance("before")
        together(self._stage_files, self.stage, self.avoid_pending_nodes)
        safeguards.check_flags(self)
        engine = self._return_compute_nodes(engine)
        if safeguards.wants_snapshot(self):
            # A window may be days away, and the snapshot should be fresh.
            engine.await_gates(node for node in cluster.pending if node.role == "control")
            safeguards.take_snapshot(self)
        if self.migration:
            engine = self._migrate(engine, self.migration)
        self.saved.mark(unfinished=True)
        self._upgrade_control_nodes(engine)
        engine.check_for_pause()
        ran_addons = self._apply_addons()
        compute = [node for node in cluster.pending if node.role == "compute"]
        safeguards.check_api_servers(self, compute)
        if self.updates_control or ran_addons:
            # The add-ons may be waiting for a node that an earlier run left out of service.
            engine.roll([node for node in compute if node.left_cordoned], self._take_turn)
            self._await_rollouts()
        if ran_addons:
            self.saved.set_addons_due(None)
            cluster.run.set(addons_applied=True)
        engine.roll(compute, self._take_turn)
        engine.check_for_failures()
        self._check_calicoctl()
        if "after" in self.settings.conformance_at:
            self._run_conformance("after")
        self._save_for_fleet()
        self.saved.mark(unfinished=False)
        self.report.changes.setdefault(FLEET, {})["finished"] = True

    def close(self) -> None:
        if held := sorted(self.saved.held.keys() & {node.minion for node in self.cluster.nodes}):
            self.report.warn(
                f"Pillar names other images than {', '.join(held)} have. "
                "A highstate leaves those files alone until a rollout has taken the node."
            )
        self._cleanup.close()

    def _first_of(self, controls: list[Node]) -> Node:
        noted = self.cluster.run.fields.get("first_control")

        def rank(node: Node) -> tuple[bool, bool, bool]:
            return not node.answers, node.minion != noted, self.cluster.tolerates(node)

        return min(controls, key=rank)

    def _choose_first_within_limit(self) -> None:
        """A control node that this run leaves out cannot go first, unless an earlier run has taken it."""
        left_out = [node for node in self.cluster.with_role("control") if not node.chosen]
        has_begun = self.pinned and any(self.saved.holds(node.minion, self.pinned) for node in left_out)
        pending = [node for node in self.cluster.pending if node.role == "control"]
        if pending and self.first in left_out and not has_begun:
            self.first = self._first_of(pending)

    def _tests_first(self) -> bool:
        """A cluster that is half way through an upgrade may well fail, and must still be finished."""
        asked = "before" in self.settings.conformance_at
        if asked and self.saved.unfinished:
            self.report.warn("Conformance is not run first, since an earlier rollout is unfinished.")
        return asked and not self.saved.unfinished

    def _stage_files(self) -> None:
        if minions := [node.minion for node in self.nodes if node.reasons or self.migration]:
            with self.report.step(FLEET, "stage") as changes:
                # The migration installs Calico's files whatever the install slot leaves out.
                exclude = [] if self.migration else self.settings.not_installed
                args = {"overrides": self.pinned, "images": self.settings.images, "exclude": exclude}
                answers = self.cluster.calls.call_all(minions, "kube_upgrade_node.stage", **args)
                changes.update({minion: one["changes"] for minion, one in answers.items() if one["changes"]})
            preflight.check_staged_tags(self)

    def _return_compute_nodes(self, engine: Engine) -> Engine:
        """One that is out would bar the control nodes, so it goes before them if the skew allows that."""
        cluster = self.cluster
        if self.migration or not any(node.role == "control" for node in cluster.pending):
            return engine
        compute = [node for node in cluster.pending if node.role == "compute" and not cluster.tolerates(node)]
        out = [node for node in compute if node.left_cordoned or node.is_down]
        ahead = safeguards.ahead_of_a_server(self, out)
        if not (first := [node for node in out if node not in ahead]):
            return engine
        self.saved.mark(unfinished=True)
        engine = Engine(cluster, first)
        engine.roll(first, self._take_turn)
        engine.check_for_failures()
        for node in first:
            node.reasons, node.left_cordoned = [], False
        return Engine(cluster)

    def _migrate(self, engine: Engine, migration: Migration) -> Engine:
        """Return an engine for the nodes that still need work afterwards."""
        if not migration.has_begun:
            engine.await_gates([self.first])
        with self.cluster.calls.uninterrupted():
            migration.run()
        with self.report.step(FLEET, "survey"):
            preflight.reassess(self)
        self.note_nodes()
        return Engine(self.cluster)

    def _servers_go_first(self) -> bool:
        """A kubelet may reach any API server, so all of them are upgraded before the first kubelet."""
        controls = self.cluster.with_role("control")
        ahead = safeguards.ahead_of_a_server(self, controls)
        return len(controls) > 1 and bool(ahead) and not any(map(upgrade_node.moves_api_server, ahead))

    def _upgrade_control_nodes(self, engine: Engine) -> None:
        if not self.updates_control:
            return
        if not self.cluster.run.fields.get("addons_applied"):
            self.saved.set_addons_due(self.pinned if "addons" in self.settings.slots else None)
        controls = [node for node in self.cluster.pending if node.role == "control"]
        if self._servers_go_first():
            engine.visit(controls, self._upgrade_server)
            safeguards.check_api_servers(self, controls)
        engine.roll(controls, self._take_turn)
        engine.check_for_failures()

    def _upgrade_server(self, turn: Turn) -> None:
        self._prepare(turn.node)
        turn.await_health()

    def _take_turn(self, turn: Turn) -> None:
        node = turn.node
        is_prepared = node.minion in self._prepared
        self._prepare(node)
        if not is_prepared and self.named("before_drain", *(["first_control"] if node is self.first else [])):
            turn.look_again()
        begin, work = partial(upgrade_node.begin, self, node), partial(upgrade_node.upgrade, self, node)
        if upgrade_node.JOURNAL in node.survey["journals"]:
            # What an earlier run has left may not be usable, which should show before the drain.
            begin()
            turn.out_of_service(self.hooks, work)
        else:
            turn.out_of_service(self.hooks, work, during_drain=begin)

    def _prepare(self, node: Node) -> None:
        if node.minion in self._prepared:
            return
        run = self.cluster.run
        if node.role == "control" and self.first.reasons and not run.fields.get("first_control_applied"):
            # The gates have chosen this node, perhaps because it is out of service already.
            self.first = node
            run.set(first_control=node.minion)
            upgrade_node.move_on(self, node, "first_control")
            run.set(first_control_applied=True)
        upgrade_node.move_on(self, node, "before_drain")
        self._prepared.add(node.minion)

    def _apply_addons(self) -> bool:
        """They stay due, whatever later runs update, until they have succeeded and rolled out."""
        saved = self.saved
        if not saved.addons_due:
            return False
        controls = [node for node in self.cluster.with_role("control") if not self.cluster.tolerates(node)]
        behind = [node.minion for node in controls if not saved.holds(node.minion, saved.addons_overrides)]
        if behind or "addons" not in self.settings.slots:
            cause = f"{', '.join(behind)} must be upgraded first" if behind else "slots:addons is not set"
            self.report.warn(f"The add-ons are still due, since {cause}.")
            return False
        self.cluster.apply(self.first, "addons", self.pillar(self.first, saved.addons_overrides))
        return True

    def _await_rollouts(self) -> None:
        asked = self.settings.rollouts
        # By default nothing is expected there, so an empty namespace is not waited for.
        for args in [{"namespace": "kube-system", "change_timeout": 0}] if asked is None else asked:
            with self.report.step(FLEET, "rollout_finished", "the add-ons to roll out"):
                try:
                    self.cluster.operators.call("wait_rollout", **args)
                except RefusalError as error:
                    if asked is not None or error.code != "not_found":
                        raise

    def _check_calicoctl(self) -> None:
        """Make the check that each node's own had to leave out."""
        changed = self.calico_overrides or any("calicoctl" in node.survey["pending"] for node in self.nodes)
        for node in self.nodes[:1] if changed else []:
            if (args := node.survey["calico_health"]) and not args.get("checks"):
                self.cluster.call(node, "Calico's health, with calicoctl", "saltbridge.calico_health", **args)

    def _run_conformance(self, moment: str) -> None:
        minion = self.cluster.operators.ranked()[0]
        with self.report.step(minion, f"conformance {moment}") as changes:
            args = {**self.settings.cluster, **self.settings.conformance_args(moment)}
            changes.update(self.cluster.calls.call(minion, "saltbridge.run_conformance", **args)["changes"])

    def _save_for_fleet(self) -> None:
        saved, overrides, calls = self.saved, self.pinned, self.cluster.calls
        if overrides.items() <= saved.fleet.items():
            return
        targeted = {node.minion for node in self.cluster.nodes}
        known = sorted(targeted | calls.fleet.possible_nodes())
        lacking = [minion for minion in known if not saved.holds(minion, overrides)]
        if not (behind := [minion for minion in lacking if minion in targeted]):
            # The master's cache cannot say who reads the file, so all but a clear no counts as a reader.
            answers, _ = calls.try_all(lacking, "kube_upgrade_node.saved_pillar")
            behind = [
                minion for minion in lacking if minion not in answers or answers[minion]["data"]["saved"]
            ]
        if behind:
            self.report.warn(
                "The overrides are not saved for the fleet, "
                f"since {', '.join(behind)} would get them undrained."
            )
            return
        with self.report.step(FLEET, "save") as changes:
            saved.save_for_fleet(overrides)
            changes.update(overrides)

    def _refresh_pillar(self) -> None:
        """Functions outside a state run read the copy of pillar that the minion holds."""
        with contextlib.suppress(RolloutError):
            self.cluster.calls.fleet.notify(
                [node.minion for node in self.surveyed], "saltutil.refresh_pillar"
            )
