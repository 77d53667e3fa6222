"""Trying something again until a deadline."""

from __future__ import annotations

import time
from collections.abc import Iterator

_PAUSE_SECONDS = 1.0


def attempts(seconds: float, pause: float | None = None) -> Iterator[float]:
    """
    Yield the seconds left: at once, and then after each pause, by default of a second.

    The caller leaves the loop when it has what it waits for. If the loop ends, the time is up.
    """
    deadline = time.monotonic() + seconds
    yield seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, _PAUSE_SECONDS if pause is None else pause))
        yield max(0, deadline - time.monotonic())
