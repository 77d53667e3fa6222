"""
Maps Salt's calls and returns to the daemon's. Formulas use ``saltbridge``, not this.
"""

from __future__ import annotations

import inspect
import logging
import time
import traceback
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __grains__: dict[str, Any] = {}
    __context__: dict[str, Any] = {}

log = logging.getLogger(__name__)

_DEFAULT_SOCKET = "/run/saltbridge/saltbridge.sock"
_DEFAULT_PATIENCE = 60
# The daemon repeats its progress every 10 s.
_LEAST_PATIENCE = 15
_SECONDS_BETWEEN_EVENTS = 2
_RUN = "saltbridge.run"
_DAEMON_NAMES = frozenset({"saltbridge", "saltbridge.service", "saltbridge.socket"})
_TAKE_ARCHIVES = frozenset({"extract", "install_tools", "list_files", "stage"})
_JOIN_TWINS = frozenset({"run_conformance", "run_container", "run_pod"})
# What Salt passes to a state beside salt.state.STATE_INTERNAL_KEYWORDS.
_MORE_SALT_KEYS = frozenset({"aggregate", "names", "prerequired", "sfun"})
# state.single passes its own options on to the state.
_SINGLE_KEYS = frozenset({"concurrent", "localconfig", "pillar", "pillar_enc", "pillarenv"})


def function(fun: str, images: list[str], declared: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """
    Serve an execution function.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.ping  # which calls this
    """
    extra = {key: value for key, value in extra.items() if not key.startswith("__")}
    try:
        flags = {
            "test": _switch("test", extra.pop("test", None)),
            "async": _switch("bg", extra.pop("bg", None)),
        }
        result = _send(fun, images, declared, extra, flags)
    except ValueError as error:
        result = _refusal(error)
    # salt-call would exit 1 on the None of a successful dry run.
    result["result"] = result["result"] is not False
    fitted: dict[str, Any] = __salt__["saltbridge_callers.fitted"](result)
    return fitted


def state(
    fun: str, images: list[str], declared: dict[str, Any], extra: dict[str, Any], run: dict[str, Any]
) -> dict[str, Any]:
    """
    Serve a state.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply  # whose saltbridge states call this
    """
    import salt.state  # loaded by now in a state run, and too slow for a plain call

    salt_keys = salt.state.STATE_INTERNAL_KEYWORDS | _MORE_SALT_KEYS | _SINGLE_KEYS
    extra = {key: value for key, value in extra.items() if key not in salt_keys and not key.startswith("__")}

    def converge(state_id: str, triggered: bool, no_log: bool) -> dict[str, Any]:
        try:
            if _switch("the noservices grain", __grains__.get("noservices"), otherwise=True):
                result = {"result": True, "changes": {}, "comment": "Skipped: the noservices grain is set."}
            elif _switch("bg", extra.pop("bg", None)):
                raise ValueError("a state returns when its work is done, so it cannot take bg")
            else:
                test = _switch("test", extra.pop("test", None)) or bool(run["test"])
                flags = {
                    "test": test,
                    "state": state_id,
                    "run": __context__.get(_RUN),
                    "triggered": triggered,
                }
                if fun in _JOIN_TWINS:
                    flags["after_change"] = __salt__["saltbridge_requisites.follows_change"](run)
                may_be_absent = test and _would_be_started(run)
                result = _send(fun, images, declared, extra, flags, no_log, may_be_absent, run["low"])
                if test:
                    result = _foreseen(result, run)
        except ValueError as error:
            result = _refusal(error)
        return {"name": declared.get("name"), **result}

    result: dict[str, Any] = __salt__["saltbridge_requisites.apply"](run, converge)
    return result


def begin_run() -> None:
    """
    Give the states of one run an id that they share, also across a fork.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply  # whose first saltbridge state calls this
    """
    __context__[_RUN] = f"run-{uuid.uuid4().hex}"


def socket() -> str:
    """
    Return where the daemon is.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge_bridge.socket
    """
    configured = _setting("socket")
    return str(__salt__["saltbridge_input.trimmed"](configured)) if configured else _DEFAULT_SOCKET


def _would_be_started(run: dict[str, Any]) -> bool:
    """Say whether an earlier state of this dry run would install or start the daemon."""
    for tag, result in (run["running"] or {}).items():
        module, *names, _ = tag.split("_|-")
        if module in ("service", "pkg") and result["result"] is None and _DAEMON_NAMES.intersection(names):
            return True
    return False


def _foreseen(result: dict[str, Any], run: dict[str, Any]) -> dict[str, Any]:
    """A required state that has yet to act may bring a server, its certificate or a login."""
    if result.get("code") not in ("unavailable", "denied"):
        return result
    if not __salt__["saltbridge_requisites.awaits_changes"](run):
        return result
    cause = result["comment"]
    comment = f"Would run once an earlier state has provided what is missing: {cause}"
    kept = {key: value for key, value in result.items() if key != "code"}
    return {**kept, "result": None, "changes": {"pending": cause}, "comment": comment}


def _send(
    fun: str,
    images: list[str],
    declared: dict[str, Any],
    extra: dict[str, Any],
    flags: dict[str, Any],
    no_log: bool = False,
    may_be_absent: bool = False,
    low: dict[str, Any] | None = None,
) -> dict[str, Any]:
    args, warnings = __salt__["saltbridge_settings.arguments"](fun, images, declared, extra)
    if "template" in declared:
        args = __salt__["saltbridge_sources.fetched"](args, low or {})
    if fun in _TAKE_ARCHIVES and "salt://" in repr(args):
        args = __salt__["saltbridge_sources.cached"](args, low or {})
    job = f"job-{uuid.uuid4().hex[:20]}"
    reply = __salt__["saltbridge_client.call"](
        socket(),
        {"id": job, "fun": fun, "args": args, "jid": _jid(), **flags},
        _patience(),
        (lambda _: None) if no_log else _progress_reporter(job, fun, args.get("name")),
    )
    if may_be_absent and reply.get("absent"):
        comment = "Not checked: an earlier state would first start the saltbridge daemon."
        reply = {"result": None, "changes": {"pending": fun}, "comment": comment, "data": {}}
    result = {key: reply[key] for key in ("result", "changes", "comment", "data", "code") if key in reply}
    if result.get("code") == "unknown_function" or result.get("data", {}).get("unknown_argument") in declared:
        result["comment"] += "\nThe daemon is older than these Salt modules: upgrade the daemon."
    if no_log:
        # Salt masks only the name, comment and changes. A listener needs `started`.
        result["data"] = {key: value for key, value in result["data"].items() if key == "started"}
    warnings += reply.get("warnings", [])
    if warnings:
        result["warnings"] = warnings
    return result


def _jid() -> str | None:
    """Salt gives its job's id only to the function that it was asked to run, which is on the stack."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_flags & inspect.CO_VARKEYWORDS:
            given = frame.f_locals.get("kwargs")
            if isinstance(given, dict) and given.get("__pub_jid"):
                return str(given["__pub_jid"])
    return None


def _progress_reporter(job: str, fun: str, name: object) -> Callable[[dict[str, Any]], None]:
    send_events = _switch("saltbridge:events", _setting("events"))
    last_event = last_logged = time.monotonic()
    last_message = None

    def report(progress: dict[str, Any]) -> None:
        nonlocal last_event, last_logged, last_message, send_events
        now = time.monotonic()
        if progress["message"] != last_message or now - last_logged >= _SECONDS_BETWEEN_EVENTS:
            last_message, last_logged = progress["message"], now
            measure = (
                " ({done}/{total} {unit})".format(**{"done": 0, "unit": "", **progress})
                if "total" in progress
                else ""
            )
            log.info("saltbridge %s %s [%s]: %s%s", fun, name or "", job, last_message, measure)
        if send_events and now - last_event >= _SECONDS_BETWEEN_EVENTS:
            # Each try at an absent master can take minutes, while the result waits behind it.
            send_events = _send_event({"job": job, "function": fun, "name": name, **progress})
            last_event = time.monotonic()

    return report


def _send_event(data: dict[str, Any]) -> bool:
    try:
        if __salt__["event.send"](f"saltbridge/progress/{data['job']}", data) is not False:
            return True
        cause = "Salt could not deliver one"
    except Exception as error:  # an absent master must not cost the job its caller
        cause = str(error)
    log.warning("saltbridge sends no more progress events for %s: %s", data["job"], cause)
    return False


def _setting(key: str) -> Any:
    return __salt__["saltbridge_settings.get"](key)


def _patience() -> float:
    value = _setting("reconnect_timeout") or _DEFAULT_PATIENCE
    try:
        return min(max(_LEAST_PATIENCE, float(value)), 24 * 3600)
    except (TypeError, ValueError):
        raise ValueError("saltbridge:reconnect_timeout must be a number of seconds") from None


def _switch(name: str, value: object, otherwise: bool = False) -> bool:
    # A template renders an unset value as None.
    if not value or __salt__["saltbridge_input.trimmed"](value).lower() == "none":
        return False
    meaning: bool | None = __salt__["saltbridge_input.boolean"](value)
    if meaning is not None:
        return meaning
    if otherwise:
        return True
    raise ValueError(f"{name} must be true or false")


def _refusal(error: ValueError) -> dict[str, Any]:
    code = getattr(error, "code", "bad_argument")
    return {"result": False, "changes": {}, "comment": str(error), "data": {}, "code": code}
