"""The runner's functions, apart from how Salt calls them and shows their answers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import background, ending, lifecycle, values, view
from .calls import Calls, Fleet
from .cluster import Cluster, owner_of
from .errors import RolloutError
from .hooks import read_hooks
from .report import Report
from .saved import SavedOverrides
from .settings import FIXED_KEYS, Settings, check_plan, merge, overlay
from .store import Run, Store
from .targets import find_nodes
from .values import PolicyError
from .waiting import attempts

_ABORT_SECONDS = 600
# What the estimate of the time left needs. None of these can hold a secret.
_PACE_KEYS = ("at_once", "canary", "soak", "windows", "timezone")

Begun = Callable[[Mapping[str, Any]], None]


class Commands:
    def __init__(
        self, opts: Mapping[str, Any], connect: Callable[[], Fleet], show: Callable[[str], None]
    ) -> None:
        self._opts, self._connect, self._show = opts, connect, show
        self._store = Store(opts["cachedir"])

    def plan(self, name: object, arguments: Mapping[str, Any]) -> dict[str, Any]:
        with self._fleet() as fleet:
            cluster = self._cluster(fleet, check_plan(name), fleet.pillar(), arguments)
            planned = self._dry_run(cluster)
            return {"plan": name, **planned, "warnings": cluster.report.warnings}

    def start(
        self, name: object, arguments: Mapping[str, Any], detach: object, test: object
    ) -> dict[str, Any]:
        plan, detached = check_plan(name), values.switch(detach, "detach")
        if values.switch(test, "test"):
            return self.plan(plan, arguments)

        def begin(begun: Begun) -> dict[str, Any]:
            with self._fleet() as fleet:
                cluster = self._cluster(fleet, plan, fleet.pillar(), arguments)
                self._start(cluster, arguments, begun)
                return view.status(cluster.run, fleet)

        return background.detach(begin) if detached else begin(lambda _: None)

    def resume(self, id: object, arguments: Mapping[str, Any], detach: object) -> dict[str, Any]:
        detached = values.switch(detach, "detach")
        run = self._open_run(id, "resume")
        if fixed := [key for key in FIXED_KEYS if key in arguments]:
            raise RolloutError(f"a run keeps its {', '.join(fixed)}; abort {run.id}, and start another")
        if run.state == "running" and run.requested() == "pause" and not arguments:
            run.request(None)
            return self.status(run.id)

        def begin(begun: Begun) -> dict[str, Any]:
            with self._fleet() as fleet, self._taken(run):
                self._resume(run, fleet, arguments, begun)
                return view.status(run, fleet)

        return background.detach(begin) if detached else begin(lambda _: None)

    def status(self, id: object) -> dict[str, Any]:
        if id is None and not self._store.ids():
            raise RolloutError("no run has been started")
        with self._fleet() as fleet:
            return view.status(self._store.get(id or self._store.ids()[0]), fleet)

    def list(self) -> dict[str, Any]:
        return {"runs": [view.summary(self._store.get(id)) for id in self._store.ids()]}

    def pause(self, id: object) -> dict[str, Any]:
        run = self._open_run(id, "pause")
        if run.state == "failed":
            raise RolloutError(f"{run.id} has failed, so there is nothing to pause; resume it or abort it")
        if run.state == "running" and run.requested() != "abort":
            run.request("pause")
        return self.status(run.id)

    def abort(self, id: object) -> dict[str, Any]:
        run = self._open_run(id, "abort")
        for _ in attempts(_ABORT_SECONDS, pause=0):
            if run.take():
                break
            run.request("abort")
        else:
            raise RolloutError(f"{run.id} is still ending; `salt-run rollout.status` shows at which step")
        with self._fleet() as fleet, contextlib.ExitStack() as stack:
            stack.callback(run.release)
            if run.is_open:
                calls, report = Calls(fleet, run.fields["timeout"]), Report(run, fleet, self._show)
                ending.finish(calls, report, "aborted", error=run.fields.get("error"))
            return view.status(run, fleet)

    def orchestrate(self, name: str, pillar: Mapping[str, Any], test: bool) -> dict[str, Any]:
        """Do the plan kubernetes, and answer as a state does."""
        with self._fleet() as fleet:
            report = Report(self._store.unstored(), fleet, self._show)
            try:
                # The pillar may have come from the command line, so all of it is kept for a resume.
                arguments = merge("kubernetes", pillar, {})
                cluster = self._cluster(fleet, "kubernetes", {}, arguments)
                report = cluster.report
                if test:
                    return view.dry_run_state(name, report, self._dry_run(cluster))
                self._start(cluster, arguments, lambda _: None)
            except (RolloutError, PolicyError) as error:
                return view.state(name, report, str(error))
            report.warn(*view.leftovers(cluster.run))
            return view.state(name, report, view.failure(cluster.run, fleet))

    def forget(self, name: str, pillar: Mapping[str, Any], test: bool) -> dict[str, Any]:
        with self._fleet() as fleet:
            report = Report(self._store.unstored(), fleet, self._show)
        try:
            with SavedOverrides(merge("kubernetes", pillar, {}).get("pillar_file"), self._opts) as saved:
                if saved.fleet or saved.nodes or saved.held or saved.moved:
                    saved.check_writable()
                    report.changes["forgotten"] = {"fleet": saved.fleet, "nodes": saved.nodes}
                    if not test:
                        saved.clear()
        except (RolloutError, PolicyError) as error:
            return view.state(name, report, str(error))
        return view.state(name, report, test=test)

    def _fleet(self) -> contextlib.closing[Fleet]:
        return contextlib.closing(self._connect())

    def _cluster(
        self,
        fleet: Fleet,
        plan: str,
        pillar: Mapping[str, Any],
        arguments: Mapping[str, Any],
        fixed: Mapping[str, Any] | None = None,
    ) -> Cluster:
        settings = Settings(plan, {**merge(plan, pillar, arguments), **(fixed or {})})
        read_hooks(settings.hooks)
        report = Report(self._store.unstored(), fleet, self._show)
        report.run.set(plan=plan)
        return Cluster(settings, Calls(fleet, settings.timeout), report)

    def _dry_run(self, cluster: Cluster) -> dict[str, Any]:
        lifecycle.note_nodes(cluster, find_nodes(cluster))
        return lifecycle.dry_run(cluster, self._opts)

    def _start(self, cluster: Cluster, arguments: Mapping[str, Any], begun: Begun) -> None:
        skipped = find_nodes(cluster)
        with contextlib.ExitStack() as stack:
            with self._store.alone():
                earlier = [stack.enter_context(self._taken(run)) for run in self._earlier_runs(cluster)]
                run = self._store.create(plan=cluster.settings.plan, cluster=cluster.uid)
                stack.callback(run.release)
                cluster.report.run = run
                lifecycle.note_nodes(cluster, skipped)
                self._note_settings(cluster, arguments)
                for old in earlier:
                    _replace(old, run)
            begun({"id": run.id})
            self._show(f"This is {run.id}.")
            lifecycle.supervise(
                cluster.calls, cluster.report, lambda: lifecycle.carry_out(cluster, self._opts)
            )

    def _resume(self, run: Run, fleet: Fleet, changed: Mapping[str, Any], begun: Begun) -> None:
        try:
            kept = fleet.decrypt(run.kept_settings())
        except RolloutError as error:
            raise RolloutError(f"cannot resume {run.id}: {error}") from None
        arguments = overlay(kept["arguments"], changed)
        cluster = self._cluster(fleet, run.fields["plan"], fleet.pillar(), arguments, kept["fixed"])
        cluster.report.run = run
        if run.fields.get("canary_paused"):
            run.set(canary_approved=True)
        # Nodes that failed must not look so while the run is running.
        run.set_nodes(
            {minion: {"state": "pending"} for minion, node in run.nodes.items() if node["state"] == "failed"}
        )
        self._note_settings(cluster, arguments)
        begun({"id": run.id})

        def work() -> None:
            lifecycle.note_nodes(cluster, find_nodes(cluster))
            lifecycle.carry_out(cluster, self._opts)

        lifecycle.supervise(cluster.calls, cluster.report, work)

    def _note_settings(self, cluster: Cluster, arguments: Mapping[str, Any]) -> None:
        settings, run = cluster.settings, cluster.run
        fixed = {key: settings.merged.get(key) for key in FIXED_KEYS}
        pace = {key: settings.merged[key] for key in _PACE_KEYS if key in settings.merged}
        run.set(access=settings.cluster, pace=pace, timeout=settings.timeout)
        run.set(slot_timeout=settings.slot_timeout, reboot_timeout=settings.reboot_timeout)
        run.set(state="running", reason="", error=None, warnings=None, ended=None)
        # This comes last, since the key may be out of reach, and an abort needs all the above.
        run.keep_settings(cluster.calls.fleet.encrypt({"arguments": arguments, "fixed": fixed}))

    def _earlier_runs(self, cluster: Cluster) -> Iterator[Run]:
        """Yield this cluster's failed runs, which a new one takes over from. Refuse for any other."""
        minions = {node.minion for node in cluster.nodes}
        for run in self._store.open_runs():
            same_uid = cluster.uid is not None and cluster.uid == run.fields["cluster"]
            if not same_uid and minions.isdisjoint(run.fields.get("minions", ())):
                continue
            if run.state != "failed":
                remedy = "wait for it, or abort it" if run.state == "running" else "resume it or abort it"
                raise RolloutError(f"{run.id} is {run.state} on this cluster; {remedy}")
            if run.fields["plan"] != cluster.settings.plan and view.cordoned(run):
                raise RolloutError(
                    f"{run.id} has failed, and left {', '.join(view.cordoned(run))} cordoned; "
                    "resume it or abort it"
                )
            yield run

    def _open_run(self, id: object, verb: str) -> Run:
        runs = self._store.open_runs() if id is None else [self._store.get(id)]
        if not runs:
            raise RolloutError(f"there is no run to {verb}")
        if len(runs) > 1:
            raise RolloutError(
                f"name the run to {verb}: {', '.join(f'{run.id} is {run.state}' for run in runs)}"
            )
        _check_open(runs[0])
        return runs[0]

    @contextlib.contextmanager
    def _taken(self, run: Run) -> Iterator[Run]:
        if not run.take():
            raise RolloutError(f"{run.id} is running; pause it first to change its settings")
        try:
            _check_open(run)
            yield run
        finally:
            run.release()


def _check_open(run: Run) -> None:
    if not run.is_open:
        successor = run.fields.get("replaced_by")
        raise RolloutError(
            f"{successor} has taken over from {run.id}" if successor else f"{run.id} is {run.state}"
        )


def _replace(old: Run, new: Run) -> None:
    """The new run inherits what the old one has left to be tidied."""
    for key, encrypted in list(old.pending_hooks.items()):
        new.set_pending_hook(key, encrypted)
        old.set_pending_hook(key, None)
    new.set(cut_off={**new.fields.get("cut_off", {}), **old.fields.get("cut_off", {})})
    if old.fields["plan"] == new.fields["plan"]:
        # A node that failed after its uncordon shows no trace of that.
        unfinished = {minion: node for minion, node in old.nodes.items() if node["state"] != "done"}
        new.set_nodes(
            {
                minion: {"started": node["started"], "marked": node.get("marked")}
                for minion, node in unfinished.items()
                if node.get("started") and minion in new.nodes
            }
        )
    if old.fields.get("tainted"):
        new.set(earlier_taints=owner_of(old.fields["plan"]))
    old.set(replaced_by=new.id)
    old.release()
