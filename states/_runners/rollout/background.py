"""Runs work in a process that outlives the terminal."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from .errors import RolloutError
from .values import PolicyError

log = logging.getLogger(__name__)

Work = Callable[[Callable[[Mapping[str, Any]], None]], object]


def detach(work: Work) -> dict[str, Any]:
    """Return what the work passes to its callback, or fail as it did before that."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.close(reading)
        _serve(work, writing)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as pipe:
        answer: dict[str, Any] = json.loads(
            pipe.readline() or '{"error": "it died; see the log of the master"}'
        )
    if "error" in answer:
        raise RolloutError(answer["error"])
    return answer


def _serve(work: Work, pipe: int) -> NoReturn:
    answered = False

    def answer(message: Mapping[str, Any]) -> None:
        nonlocal answered
        if not answered:
            answered = True
            try:
                os.write(pipe, json.dumps(message).encode() + b"\n")
            except BrokenPipeError:
                log.warning("the command that started a rollout has gone, and the rollout goes on")

    try:
        os.setsid()
        if os.fork() == 0:
            _leave_the_terminal()
            work(answer)
    except (RolloutError, PolicyError) as error:
        answer({"error": str(error)})
    except Exception:
        log.exception("a detached rollout has met a fault of its own")
    finally:
        # Returning would run the rest of the caller a second time.
        os._exit(0)


def _leave_the_terminal() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    os.close(nothing)
    os.chdir("/")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
