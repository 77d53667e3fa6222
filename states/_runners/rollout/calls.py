"""Calls to minions, in which only a clear success counts as one."""

from __future__ import annotations

import contextlib
import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

from .errors import Interrupted, MasterGoneError, RefusalError, RolloutError, SilenceError
from .settings import Slot
from .waiting import attempts

SILENT = "the minion did not answer"
_BUSY = re.compile(r'The function "state\.\w+" is running as PID ')
_OUTPUT_LINES, _LINE_LENGTH = 10, 500
_NO_CAUSE = "it failed, and only the minion's log may say why"
_BUSY_SECONDS = 3600
_Result = TypeVar("_Result")


class Reply(NamedTuple):
    value: Any
    retcode: int = 0


class Limits(NamedTuple):
    # Seconds without a sign of life after which a minion counts as dead.
    silence: float
    # Seconds after which a job that is still running is killed.
    deadline: float = math.inf
    # A minion that starts anew has lost the job, and is not waited for.
    until_restart: bool = False
    interrupted: Callable[[], bool] = bool


class Fleet(Protocol):
    """What the engine needs of Salt. Threads call it side by side."""

    def send(
        self,
        target: str | list[str],
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        limits: Limits,
    ) -> dict[str, Reply | None]:
        """Return the reply of each minion that matches, or None for one that is silent."""

    def notify(self, minions: list[str], function: str) -> None:
        """Start a job, and wait for no reply."""

    def announce(self, tag: str, data: Mapping[str, Any]) -> None:
        """Fire an event on the master."""

    def possible_nodes(self) -> set[str]:
        """Return the minions that have pillar for these formulas, or whose pillar is not in the cache."""

    def pillar(self) -> dict[str, Any]:
        """Return the master's own pillar."""

    def encrypt(self, value: Any) -> str:
        """Encrypt what may hold a secret, so that it can be stored."""

    def decrypt(self, text: str) -> Any: ...

    def close(self) -> None: ...


class Calls:
    def __init__(self, fleet: Fleet, silence: float) -> None:
        self.fleet, self._silence = fleet, silence
        # Setting this ends every wait with Interrupted.
        self.ending = threading.Event()
        # While this is true, the loss of the master sets `ending`.
        self.is_supervised = False
        # It is set until the master takes a job again.
        self.master_gone: MasterGoneError | None = None
        # One item for each thread that is in `uninterrupted`. Unlike a counter, a list needs no lock.
        self._critical: list[None] = []
        # Two state runs that reach a minion together would each refuse to start.
        self._state_runs: dict[str, threading.Lock] = {}

    def interrupted(self) -> bool:
        return self.ending.is_set() and not self._critical

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Put off the end of the run, for work that must not be left half done."""
        self._critical.append(None)
        try:
            yield
        finally:
            self._critical.pop()

    def send(
        self,
        target: str | list[str],
        function: str,
        kwargs: Mapping[str, Any],
        args: Sequence[Any] = (),
        deadline: float = math.inf,
        until_restart: bool = False,
    ) -> dict[str, Reply | None]:
        if self.interrupted():
            raise Interrupted
        limits = Limits(self._silence, deadline, until_restart, self.interrupted)
        if not target:
            return {}
        try:
            replies = self.fleet.send(target, function, args, kwargs, limits)
        except MasterGoneError as error:
            self.master_gone = error
            if self.is_supervised:
                # As after a signal, nobody knows how the work in progress ends.
                self.ending.set()
            if self.interrupted():
                raise Interrupted from None
            raise
        self.master_gone = None
        return replies

    def call(self, minion: str, function: str, /, **args: Any) -> dict[str, Any]:
        """Call a function that answers as saltbridge's do."""
        return checked(self.send([minion], function, args).get(minion))

    def call_all(self, minions: list[str], function: str, /, **args: Any) -> dict[str, dict[str, Any]]:
        answers, failures = self.try_all(minions, function, **args)
        if failures:
            raise RolloutError("\n".join(f"{minion}: {error}" for minion, error in failures.items()))
        return answers

    def try_all(
        self, minions: list[str], function: str, /, **args: Any
    ) -> tuple[dict[str, dict[str, Any]], dict[str, RolloutError]]:
        replies, answers, failures = self.send(minions, function, args), {}, {}
        for minion in minions:
            try:
                answers[minion] = checked(replies.get(minion))
            except RolloutError as error:
                failures[minion] = error
        return answers, failures

    def ask(
        self,
        minion: str,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        deadline: float,
        quietly: bool = False,
    ) -> Any:
        """Call any function, which fails by its return code."""
        reply = _answered(self.send([minion], function, kwargs, args, deadline).get(minion))
        if reply.retcode:
            # What a function prints may hold a secret.
            output = "" if quietly else f": {_describe(reply)}"
            raise RolloutError(f"{function} failed with the return code {reply.retcode}{output}")
        return reply.value

    def apply(self, minion: str, slot: Slot, pillar: dict[str, Any], changes: dict[str, Any]) -> set[str]:
        """Add to changes what the states changed, even if some failed. Return the names of their files."""
        return self.run_states(minion, "state.sls", slot.arguments(pillar), changes, slot.timeout)

    def would_change(self, minion: str, slot: Slot, pillar: dict[str, Any]) -> bool:
        states = self._states(minion, "state.sls", {**slot.arguments(pillar), "test": True}, slot.timeout)
        return any(state["result"] is not True or state["changes"] for state in states)

    def compile(self, minion: str, slot: Slot, pillar: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the states, and fail if Salt would not begin them. None of them is called."""
        args = {**slot.arguments(pillar), "test": True, "mock": True}
        states = self._states(minion, "state.sls", args, slot.timeout)
        for state in states:
            # Salt 3008 refuses such a run as a whole; 3006 fails the state when its turn comes.
            if state["result"] is False and "requisites were not found" in str(state.get("comment")):
                raise RolloutError(f"{state['id']}: {state['comment']}")
        return states

    def run_states(
        self, minion: str, function: str, args: dict[str, Any], changes: dict[str, Any], deadline: float
    ) -> set[str]:
        # A minion may be configured to make every run a dry run.
        states = self._states(minion, function, {**args, "test": False}, deadline)
        changes.update({state["id"]: state["changes"] for state in states if state["changes"]})
        failures = [_failure(state) for state in states if state["result"] is not True]
        causes = [failure for failure in failures if "One or more requisite failed" not in failure]
        if failures:
            raise RolloutError("\n".join(causes or failures))
        return {state["__sls__"] for state in states if state.get("__sls__")}

    def _states(
        self, minion: str, function: str, args: dict[str, Any], deadline: float
    ) -> list[dict[str, Any]]:
        with self._state_runs.setdefault(minion, threading.Lock()):
            reply = self._send_when_idle(minion, function, args, deadline)
        if not isinstance(reply.value, dict) or not all("_|-" in tag for tag in reply.value):
            raise RolloutError(_describe(reply))
        states = [
            {"result": False, "changes": {}, **state, **dict(zip(("module", "id", "name"), tag.split("_|-")))}
            for tag, state in reply.value.items()
        ]
        return sorted(states, key=lambda state: state.get("__run_num__", 0))

    def _send_when_idle(self, minion: str, function: str, args: dict[str, Any], deadline: float) -> Reply:
        # A job in Salt's own queue is hidden from saltutil.find_job. Its minion would
        # count as dead, and the job would still run later, with nobody to check it.
        args = {**args, "queue": False}
        for left in attempts(_BUSY_SECONDS, pause=0):
            reply = _answered(self.send([minion], function, args, deadline=deadline).get(minion))
            if not _is_busy(reply):
                return reply
            self.call(minion, "rollout_node.await_state_runs", seconds=left)
        raise RolloutError("other state runs have kept the minion busy for an hour")


def together(*tasks: Callable[[], _Result]) -> list[_Result]:
    """Do all at once. A failure lets the others finish, and the error has each one's text."""
    with ThreadPoolExecutor(max(1, min(len(tasks), 16))) as pool:
        futures = [pool.submit(task) for task in tasks]
    errors = [error for future in futures if (error := future.exception())]
    if len(errors) > 1 and all(isinstance(error, RolloutError) for error in errors):
        raise RolloutError("\n".join(map(str, errors)))
    return [future.result() for future in futures]


def checked(reply: Reply | None) -> dict[str, Any]:
    reply = _answered(reply)
    if not isinstance(reply.value, dict):
        raise RolloutError(_describe(reply))
    if reply.value.get("result") is not True:
        raise RefusalError(reply.value)
    return reply.value


def _answered(reply: Reply | None) -> Reply:
    if reply is None:
        raise SilenceError(SILENT)
    return reply


def _failure(state: Mapping[str, Any]) -> str:
    """The comment of a command says only that it ran, so the end of its output is added."""
    changes = state["changes"] if isinstance(state["changes"], Mapping) else {}
    # Salt drops all that a stateful command has printed, unless that reports a change.
    text = f"{state['id']}: {state.get('comment') or _NO_CAUSE}"
    if changes.get("retcode"):
        text += f", and exited with {changes['retcode']}"
    output = str(changes.get("stderr") or "").strip() or str(changes.get("stdout") or "").strip()
    return "\n".join([text, *(line[:_LINE_LENGTH] for line in output.splitlines()[-_OUTPUT_LINES:])])


def _is_busy(reply: Reply) -> bool:
    """Say whether Salt refused to start, because another state run is in progress."""
    lines = reply.value if isinstance(reply.value, list) else []
    return any(_BUSY.match(str(line)) for line in lines)


def _describe(reply: Reply) -> str:
    text = "\n".join(map(str, reply.value)) if isinstance(reply.value, list) else str(reply.value)
    if re.fullmatch(r"'(saltbridge|rollout_node|kube_upgrade_\w+)\.\w+' is not available\.\s*", text):
        return f"{text} Apply the saltbridge formula to the minion first."
    return re.sub(r"^ERROR(?: executing '[\w.]+')?: ", "", text)
