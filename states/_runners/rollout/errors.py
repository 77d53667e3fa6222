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
        self.answer, self.code = answer, answer.get("code")


class SilenceError(RolloutError):
    """A minion or the master did not answer, so the job may have done anything."""


class MasterGoneError(RolloutError):
    """salt-master is not running. The jobs that it has sent go on."""


class OverdueError(RolloutError):
    """A job was still running at its deadline, and was told to end."""


class GateError(RolloutError):
    """A gate did not open, or could not be asked."""


class StepError(RolloutError):
    """A failure that names its minion and its step."""

    def __init__(self, minion: str, step: str, cause: object) -> None:
        super().__init__(f'{minion} failed at "{step}": {cause}')
        self.step, self.cause = step, cause


class Paused(Exception):
    """No node is in progress, and no other may start."""


class Interrupted(BaseException):
    """The run ends at once. This passes every handler that would take something back or try again."""
