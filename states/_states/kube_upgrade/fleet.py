"""Calls to minions, in which only a clear success counts as one."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import salt.client
import salt.utils.minions
from salt.exceptions import SaltException

from .report import UpgradeError
from .settings import Slot

_SILENT = object()
_BUSY = re.compile(r'The function "state\.\w+" is running as PID ')


class RefusalError(UpgradeError):
    """The daemon's own failure, with its code."""

    def __init__(self, answer: Mapping[str, Any]) -> None:
        super().__init__(answer.get("comment"))
        self.code = answer.get("code")


class SilenceError(UpgradeError):
    """A minion did not answer, so its job may have done anything."""


class Fleet:
    """Threads can share this."""

    def __init__(self, conf_file: str) -> None:
        self._conf_file = conf_file
        self._idle: list[Any] = []
        self.timeout = 30

    def muster(self, target: str | list[str]) -> list[str]:
        """Return the minions that match, each with fresh pillar. All of them must answer."""
        answers = self._publish(target, "saltutil.refresh_pillar", {"wait": True})
        if not answers:
            raise UpgradeError(f"no minion matches {target}")
        if silent := sorted(minion for minion, answer in answers.items() if answer is _SILENT):
            raise UpgradeError(f"no answer from {', '.join(silent)}")
        return sorted(answers)

    def refresh(self, minions: list[str]) -> None:
        self._publish(minions, "saltutil.refresh_pillar", {"wait": True})

    def call(self, minion: str, function: str, /, **args: Any) -> dict[str, Any]:
        """Call a function that answers as saltbridge's do."""
        return _checked(self._publish([minion], function, args).get(minion, _SILENT))

    def call_all(self, minions: list[str], function: str, /, **args: Any) -> dict[str, dict[str, Any]]:
        answers, results, failures = self._publish(minions, function, args), {}, []
        for minion in minions:
            try:
                results[minion] = _checked(answers.get(minion, _SILENT))
            except UpgradeError as error:
                failures.append(f"{minion}: {error}")
        if failures:
            raise UpgradeError("\n".join(failures))
        return results

    def apply(self, minion: str, slot: Slot, pillar: dict[str, Any], changes: dict[str, Any]) -> None:
        """Add to changes what the states changed, even if some failed."""
        args = {"mods": ",".join(slot.sls), "exclude": slot.exclude, "pillar": pillar}
        self.run_states(minion, "state.sls", args, changes)

    def would_change(self, minion: str, slot: Slot, pillar: dict[str, Any]) -> bool:
        args = {"mods": ",".join(slot.sls), "exclude": slot.exclude, "pillar": pillar, "test": True}
        states = self._states(minion, "state.sls", args)
        return any(state["result"] is not True or state["changes"] for state in states)

    def compile(self, minion: str, slot: Slot, pillar: dict[str, Any]) -> None:
        """Fail if Salt would not begin these states. None of them is called."""
        args = {"mods": ",".join(slot.sls), "exclude": slot.exclude, "pillar": pillar}
        for state in self._states(minion, "state.sls", {**args, "test": True, "mock": True}):
            # Salt 3008 refuses such a run as a whole; 3006 fails the state when its turn comes.
            if state["result"] is False and "requisites were not found" in str(state.get("comment")):
                raise UpgradeError(f"{state['id']}: {state['comment']}")

    def run_states(self, minion: str, function: str, args: dict[str, Any], changes: dict[str, Any]) -> None:
        # A minion may be configured to make every run a dry run.
        states = self._states(minion, function, {**args, "test": False})
        changes.update({state["id"]: state["changes"] for state in states if state["changes"]})
        failures = [f"{state['id']}: {state['comment']}" for state in states if state["result"] is not True]
        causes = [failure for failure in failures if "One or more requisite failed" not in failure]
        if failures:
            raise UpgradeError("\n".join(causes or failures))

    def possible_nodes(self) -> set[str]:
        """Return the minions that have pillar for these formulas, or whose pillar is not in the cache."""
        with self._client() as client:
            match = salt.utils.minions.CkMinions(client.opts).check_minions
        keys = ("saltbridge", "kube_node", "kubernetes")
        return {minion for key in keys for minion in match(f"{key}:*", "pillar", greedy=True)["minions"]}

    def readers_of_saved_overrides(self, minions: list[str]) -> list[str]:
        """A minion that does not clearly say no counts as one."""
        answers = self._publish(minions, "kube_upgrade_node.saved_pillar", {}) if minions else {}

        def reads(minion: str) -> bool:
            try:
                return bool(_checked(answers.get(minion, _SILENT))["data"]["saved"])
            except UpgradeError:
                return True

        return list(filter(reads, minions))

    def await_state_runs(self, minion: str) -> None:
        self.call(minion, "kube_upgrade_node.await_state_runs")

    def announce(self, data: dict[str, str]) -> None:
        with self._client() as client:
            client.event.fire_event(data, "kube_upgrade/step")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().destroy()

    @contextlib.contextmanager
    def _client(self) -> Iterator[Any]:
        """A client is slow to make, and serves one thread at a time."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = salt.client.get_local_client(self._conf_file)
        try:
            yield client
        finally:
            self._idle.append(client)

    def _states(self, minion: str, function: str, args: dict[str, Any]) -> list[dict[str, Any]]:
        # A job in Salt's own queue is hidden from saltutil.find_job. Its minion would
        # count as dead, and the job would still run later, with nobody to check it.
        args = {**args, "queue": False}
        while _is_busy(answer := self._publish([minion], function, args).get(minion, _SILENT)):
            self.await_state_runs(minion)
        if not isinstance(answer, dict) or not all("_|-" in tag for tag in answer):
            raise UpgradeError(_describe(answer))
        states = [
            {"result": False, "changes": {}, **state, "id": tag.split("_|-")[1]}
            for tag, state in answer.items()
        ]
        return sorted(states, key=lambda state: state.get("__run_num__", 0))

    def _publish(self, target: str | list[str], function: str, args: dict[str, Any]) -> dict[str, Any]:
        # Salt asks a quiet minion whether it is still at work, and gives up when that goes unanswered too.
        half = max(1, self.timeout // 2)
        kind = "list" if isinstance(target, list) else "compound"
        answers = {}
        try:
            with self._client() as client:
                for returns in client.cmd_iter(
                    target,
                    function,
                    timeout=half,
                    tgt_type=kind,
                    kwarg=args,
                    expect_minions=True,
                    gather_job_timeout=half,
                ):
                    answers.update({minion: entry.get("ret", _SILENT) for minion, entry in returns.items()})
        except SaltException as error:
            raise UpgradeError(f"cannot send {function}: {error}") from None
        return answers


def _checked(answer: object) -> dict[str, Any]:
    if not isinstance(answer, dict):
        raise (SilenceError if answer is _SILENT else UpgradeError)(_describe(answer))
    if answer.get("result") is not True:
        raise RefusalError(answer)
    return answer


def _is_busy(answer: object) -> bool:
    """Say whether Salt refused to start, because another state run is in progress."""
    return isinstance(answer, list) and any(_BUSY.match(str(line)) for line in answer)


def _describe(answer: object) -> str:
    if answer is _SILENT:
        return "the minion did not answer"
    text = "\n".join(map(str, answer)) if isinstance(answer, list) else str(answer)
    if text.rstrip().endswith("is not available."):
        return f"{text} Apply the saltbridge formula to the minion first."
    return text[len("ERROR: ") :] if text.startswith("ERROR: ") else text
