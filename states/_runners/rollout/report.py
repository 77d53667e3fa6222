"""Tells the stored run, the event bus and the terminal of each step."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .calls import Fleet
from .errors import RolloutError, StepError
from .store import Run

log = logging.getLogger(__name__)

# Stands in the place of a minion, for a step that concerns them all.
FLEET = "the rollout"


class Report:
    """Threads may share this. The changes are never stored, since those of a state may hold secrets."""

    def __init__(self, run: Run, fleet: Fleet, show: Callable[[str], None]) -> None:
        self.run, self._fleet, self.show = run, fleet, show
        self.lines: list[str] = []
        self.warnings: list[str] = []
        self.changes: dict[str, Any] = {}

    @contextlib.contextmanager
    def step(self, minion: str, step: str, waits_for: str = "") -> Iterator[dict[str, Any]]:
        """Yield a map for the step's changes, and name the minion and the step in its failure."""
        self.begin(minion, [step], waits_for)
        began = time.monotonic()
        changes: dict[str, Any] = {}
        try:
            yield changes
        except RolloutError as error:
            raise self.failed(minion, step, error, changes) from None
        self.ended(minion, step, time.monotonic() - began, changes)

    def begin(self, minion: str, steps: list[str], waits_for: str) -> None:
        fields: dict[str, Any] = {
            "step": ", ".join(steps),
            "step_started": time.time(),
            "waiting_for": waits_for,
        }
        if self._is_running(minion):
            self.run.set_node(minion, sync=False, **fields)
        else:
            self.run.set(sync=False, **fields)
        for step in steps:
            log.info("rollout %s: %s: %s", self.run.id, minion, step)
            event = {"id": self.run.id, "minion": minion, "step": step}
            self._fleet.announce("rollout/step", event)
            if self.run.fields.get("plan") == "kubernetes":
                self._fleet.announce("kube_upgrade/step", event)

    def ended(self, minion: str, step: str, seconds: float, changes: Mapping[str, Any]) -> None:
        self.run.add_step(minion if self._is_running(minion) else FLEET, step, seconds)
        self._add(minion, step, f"({seconds:.1f} s)", changes)

    def failed(self, minion: str, step: str, cause: RolloutError, changes: Mapping[str, Any]) -> StepError:
        self._add(minion, step, "FAILED", changes)
        return cause if isinstance(cause, StepError) else StepError(minion, step, cause)

    def say(self, line: str) -> None:
        self.lines.append(line)
        self.show(line)

    def warn(self, *warnings: str) -> None:
        for warning in warnings:
            if warning not in self.warnings:
                self.warnings.append(warning)
                self.show(f"Warning: {warning}")

    def _is_running(self, minion: str) -> bool:
        return self.run.nodes.get(minion, {}).get("state") == "running"

    def _add(self, minion: str, step: str, outcome: str, changes: Mapping[str, Any]) -> None:
        self.say(f"{minion}: {step} {outcome}")
        if changes:
            self.changes.setdefault(minion, {})[step] = dict(changes)
