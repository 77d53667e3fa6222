"""Paired hooks. A second half is stored before the first half runs, so that no failure loses it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import values
from .calls import Calls, checked
from .cluster import Cluster, Node
from .errors import RolloutError
from .report import Report
from .settings import ROLES, Slot
from .values import PolicyError
from .waiting import attempts


class Hook(NamedTuple):
    name: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    # Where it runs, if not on the node itself.
    minion: str
    roles: list[str]
    # It concerns the whole cluster, so nodes that are out together share one pair.
    shared: bool


def read_hooks(value: object) -> list[Hook]:
    if isinstance(value, Mapping) and value.keys().isdisjoint(Hook._fields):
        value = [
            {"name": name, **hook} if isinstance(hook, Mapping) else hook
            for name, hook in value.items()
            if hook is not None
        ]
    hooks: list[Hook] = []
    for number, item in enumerate(values.items(value), 1):
        key = f"hook {number}"
        given = values.mapping(item, key, Hook._fields)
        if "before" not in given and "after" not in given:
            raise PolicyError(f"{key} needs before, after or both")
        roles = values.words(given.get("roles", ROLES), f"{key}: roles")
        if not set(roles) <= set(ROLES):
            raise PolicyError(f"{key}: roles must list control, compute or both")
        hook = Hook(
            name=str(given.get("name", number)),
            before=_half(given.get("before"), f"{key}: before"),
            after=_half(given.get("after"), f"{key}: after"),
            minion=values.text(given.get("minion", ""), f"{key}: minion"),
            roles=roles,
            shared=values.switch(given.get("shared", False), f"{key}: shared"),
        )
        if any(hook.name == other.name for other in hooks):
            raise PolicyError(f"two hooks are named {hook.name}")
        hooks.append(hook)
    return hooks


def _half(value: object, key: str) -> dict[str, Any] | None:
    if value is None:
        return None
    known = ("sls", "function", "args", "kwargs")
    given = values.mapping(value if isinstance(value, Mapping) else {"sls": value}, key, known)
    if set(given) == {"sls"}:
        return {"sls": values.words(given["sls"], key)}
    if "function" not in given or "sls" in given or not isinstance(given.get("kwargs", {}), Mapping):
        raise PolicyError(f"{key} must name states, or be a map of function, args and kwargs")
    function = values.text(given["function"], f"{key}: function")
    return {"function": function, "args": values.items(given.get("args")), "kwargs": given.get("kwargs", {})}


class Hooks:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._hooks = read_hooks(cluster.settings.hooks)
        self._entered: dict[str, list[Hook]] = {}
        self._sharers: Counter[str] = Counter()
        self._sharing = threading.Lock()

    def names(self, node: Node, half: str) -> list[str]:
        hooks = self._hooks if half == "before" else self._hooks[::-1]
        return [
            f"hook {hook.name}: {half}" for hook in hooks if node.role in hook.roles and getattr(hook, half)
        ]

    def check(self, node: Node) -> None:
        """A second half that does not compile would otherwise show only after the first has run."""
        for hook in self._hooks:
            for half in filter(None, (hook.before, hook.after)):
                if node.role in hook.roles and "sls" in half:
                    call = self._call(hook, half, node)
                    with self._cluster.report.step(node.minion, f"preflight: hook {hook.name}"):
                        self._cluster.calls.compile(call["minion"], _slot(call), call["pillar"])

    def enter(self, node: Node) -> None:
        entered = self._entered[node.minion] = []
        for hook in self._hooks:
            if node.role not in hook.roles:
                continue
            entered.append(hook)
            if not hook.shared:
                self._begin(hook, node)
                continue
            with self._sharing:
                self._sharers[hook.name] += 1
                if self._sharers[hook.name] == 1:
                    try:
                        self._begin(hook, node)
                    except RolloutError:
                        # The next node must not take the first half for done.
                        self._sharers[hook.name] -= 1
                        entered.pop()
                        raise

    def leave(self, node: Node) -> list[str]:
        """Run every second half, the last first, and return the failures."""
        cluster, failures = self._cluster, []
        for hook in reversed(self._entered.pop(node.minion, [])):
            key = _key(hook, node)
            if not hook.shared:
                failures += _run_second_half(cluster.calls, cluster.report, key)
                continue
            with self._sharing:
                self._sharers[hook.name] -= 1
                if not self._sharers[hook.name]:
                    failures += _run_second_half(cluster.calls, cluster.report, key)
        return failures

    def _begin(self, hook: Hook, node: Node) -> None:
        calls, report = self._cluster.calls, self._cluster.report
        if hook.after:
            report.run.set_pending_hook(
                _key(hook, node), calls.fleet.encrypt(self._call(hook, hook.after, node))
            )
        if hook.before:
            _run(calls, report, self._call(hook, hook.before, node), "before")

    def _call(self, hook: Hook, half: Mapping[str, Any], node: Node) -> dict[str, Any]:
        """Return all that is needed to run the half, also in another process."""
        settings = self._cluster.settings
        return {
            **_filled(half, node),
            "hook": hook.name,
            "for": node.minion,
            "minion": hook.minion or node.minion,
            "pillar": {**settings.pillar, "rollout": node.pillar},
            "timeout": settings.slot_timeout,
        }


def run_pending(calls: Calls, report: Report) -> list[str]:
    """Run the second halves that have yet to run, and return the failures."""
    run, failures = report.run, []
    # Work that was cut off goes on without the run, and a second half must not come in the middle of it.
    for minion, step in run.fields.get("cut_off", {}).items() if run.pending_hooks else []:
        try:
            with report.step(minion, "wait for the work in progress"):
                _await_idle(calls, minion, step, run.fields)
        except RolloutError as error:
            if calls.master_gone:
                return [f"The second halves of hooks have yet to run, since {calls.master_gone}"]
            failures.append(f"The second halves of hooks run all the same, although {error}")
    for key in reversed(list(run.pending_hooks)):
        failures += _run_second_half(calls, report, key)
    if not calls.master_gone:
        run.set(cut_off={})
    return failures


def _await_idle(calls: Calls, minion: str, step: str, limits: Mapping[str, Any]) -> None:
    for _ in attempts(limits["reboot_timeout"]):
        args = {"seconds": limits["slot_timeout"]}
        reply = calls.send([minion], "rollout_node.await_idle", args, until_restart=True).get(minion)
        # Only a minion that is rebooting is expected to be silent.
        if (reply or step != "reboot") and not checked(reply)["data"]["rebooting"]:
            return
    raise RolloutError("it is not back from its reboot")


def _run_second_half(calls: Calls, report: Report, key: str) -> list[str]:
    if encrypted := report.run.pending_hooks.get(key):
        try:
            _run(calls, report, calls.fleet.decrypt(encrypted), "after")
        except RolloutError as error:
            return [f"The second half of {key} has yet to run, since {error}"]
        report.run.set_pending_hook(key, None)
    return []


def _run(calls: Calls, report: Report, call: Mapping[str, Any], half: str) -> None:
    with report.step(call["for"], f"hook {call['hook']}: {half}") as changes:
        if "sls" in call:
            calls.apply(call["minion"], _slot(call), call["pillar"], changes)
            return
        answer = calls.ask(call["minion"], call["function"], call["args"], call["kwargs"], call["timeout"])
        if answer is False:
            raise RolloutError(f"{call['function']} returned False")


def _slot(call: Mapping[str, Any]) -> Slot:
    return Slot(call["sls"], [], call["timeout"])


def _key(hook: Hook, node: Node) -> str:
    return f"hook {hook.name}" if hook.shared else f"hook {hook.name} for {node.minion}"


def _filled(value: Any, node: Node) -> Any:
    """Put the names in the place of {node} and {minion}."""
    if isinstance(value, Mapping):
        return {key: _filled(item, node) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, node) for item in value]
    if isinstance(value, str):
        return value.replace("{node}", node.name).replace("{minion}", node.minion)
    return value
