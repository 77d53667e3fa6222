"""What a rollout has done, and why it stopped."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

log = logging.getLogger(__name__)


class UpgradeError(Exception):
    """Its text is for the operator."""


class Report:
    """Steps of different minions may be recorded from different threads."""

    def __init__(self, announce: Callable[[dict[str, str]], None]) -> None:
        self.lines: list[str] = []
        self.warnings: list[str] = []
        self.changes: dict[str, Any] = {}
        self._announce = announce

    @contextlib.contextmanager
    def step(self, minion: str, step: str) -> Iterator[dict[str, Any]]:
        """Yield a map for the step's changes, and name the minion and the step in its failure."""
        log.info("kube_upgrade: %s: %s", minion, step)
        self._announce({"minion": minion, "step": step})
        began = time.monotonic()
        changes: dict[str, Any] = {}
        try:
            yield changes
        except UpgradeError as error:
            self.lines.append(f"{minion}: {step} FAILED")
            error.args = (f'{minion} failed at "{step}": {error}',)
            raise
        finally:
            if changes:
                self.changes.setdefault(minion, {})[step] = changes
        self.lines.append(f"{minion}: {step} ({time.monotonic() - began:.1f} s)")

    def result(self, name: str, failure: str | None = None, test: bool = False) -> dict[str, Any]:
        lines = [failure, "", *self.lines] if failure else self.lines
        result = {
            "name": name,
            "result": False if failure else None if test and self.changes else True,
            "changes": self.changes,
            "comment": "\n".join(lines).strip(),
        }
        return {**result, "warnings": self.warnings} if self.warnings else result
