"""Why a rollout stops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class RolloutError(Exception):
    """Its text is for the operator."""


class RefusalError(RolloutError):
    """The daemon's own failure, with its code."""

    def __init__(self, answer: Mapping[str, Any]) -> None:
        super().__init__(answer.get("comment"))
        self.code = answer.get("code")


class SilenceError(RolloutError):
    """A minion did not answer, so its job may have done anything."""


class OverdueError(RolloutError):
    """A job was still running at its deadline, and was told to end."""


class InterruptError(Exception):
    """The run is ending at once. It is no RolloutError, so that nothing is taken back or tried again."""
