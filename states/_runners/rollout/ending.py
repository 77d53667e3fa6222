"""What ends every run. It needs only what is stored, and no settings, so that any run can be aborted."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from . import hooks
from .calls import Calls, together
from .cluster import Operators, owner_of
from .errors import RolloutError
from .report import Report


def finish(calls: Calls, report: Report, state: str, reason: str = "", error: str | None = None) -> None:
    """Leave nothing on the cluster but cordons, and store the outcome. `error` is encrypted."""
    run, tidying = report.run, _Tidying(calls, report)
    tidying.stop_what_was_cut_off()
    tasks = [tidying.run_second_halves, tidying.remove_taints, tidying.remove_earlier_taints]
    if state == "aborted" and run.nodes:
        tasks.append(tidying.count_cordons)
    together(*tasks)
    if halves := ", ".join(run.pending_hooks):
        if state == "done":
            state = "failed"
            reason = f"the second half of {halves} has yet to run; resume when it can, or abort to give it up"
        elif state == "aborted":
            report.warn(f"No run will try the second half of {halves} again; run it by hand.")
    warnings = calls.fleet.encrypt(report.warnings) if report.warnings else None
    idle = {"step": "", "step_started": None, "waiting_for": ""}
    run.set(sync=True, state=state, reason=reason, error=error, warnings=warnings, ended=time.time(), **idle)
    calls.fleet.announce("rollout/end", {"id": run.id, "state": state})


class _Tidying:
    """Each failure is only a warning, so that the run does end."""

    def __init__(self, calls: Calls, report: Report) -> None:
        run = report.run
        self._calls, self._report, self._run = calls, report, run
        self._owner = owner_of(run.fields["plan"])
        self._controls = run.controls
        self._operators = Operators(calls, self._controls, run.fields["access"])
        failed = {minion for minion, node in run.nodes.items() if node["state"] == "failed"}
        self._operators.avoided = failed | set(run.fields.get("avoided", ()))
        cut_off = {
            minion: step for minion, step in run.fields.get("cut_off", {}).items() if minion in run.nodes
        }
        self._draining = {minion for minion, step in cut_off.items() if step == "drain"}
        self._busy = sorted(cut_off.keys() - self._draining)

    def stop_what_was_cut_off(self) -> None:
        if names := sorted(self._run.nodes[minion]["node"] for minion in self._draining):
            with self._or_warn("A drain may still be going on"):
                self._calls.call_all(self._controls, "rollout_node.cancel_drains", nodes=names)
        if self._busy and not self._run.pending_hooks:
            busy = ", ".join(self._busy)
            self._report.warn(f"The step that was in progress on {busy} ends by itself, and is not checked.")

    def run_second_halves(self) -> None:
        self._report.warn(*hooks.run_pending(self._calls, self._report))

    def remove_taints(self) -> None:
        if not self._run.fields.get("tainted"):
            return
        with self._or_warn("Some nodes may keep their PreferNoSchedule taint"):
            # An uncordon takes the taint off its own node.
            if any(node["state"] != "done" for node in self._run.nodes.values()):
                self._operators.call("avoid_nodes", nodes=[], owner=self._owner)
            self._run.set(tainted=False)

    def remove_earlier_taints(self) -> None:
        if owner := self._run.fields.get("earlier_taints"):
            with self._or_warn("Some nodes may keep an earlier run's PreferNoSchedule taint"):
                self._operators.call("avoid_nodes", nodes=[], owner=owner)

    def count_cordons(self) -> None:
        names = {minion: node["node"] for minion, node in self._run.nodes.items()}
        with self._or_warn("The cordons are as last noted, since the cluster cannot be asked"):
            found = self._operators.statuses(list(names.values()))
            ours = {name for name, status in found.items() if status.get("cordon_owner") == self._owner}
            # A drain that was sent may reach the daemon only after it was canceled.
            cordoned = {minion for minion, name in names.items() if name in ours} | self._draining
            self._run.set_nodes({minion: {"cordoned": minion in cordoned} for minion in names})

    @contextlib.contextmanager
    def _or_warn(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except RolloutError as failure:
            self._report.warn(f"{consequence}: {failure}")
