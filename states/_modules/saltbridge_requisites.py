"""
Makes ``watch`` and ``listen`` act exactly once on saltbridge states.

Salt skips ``mod_watch`` when a state had changes of its own, and with
``parallel: True`` runs it beside the state. So a state looks for its fired
watches itself, and leaves a note for a ``mod_watch`` that is sure to follow.
"""

from __future__ import annotations

import fcntl
import hashlib
import inspect
import json
import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    __opts__: dict[str, Any] = {}
    __context__: dict[str, Any] = {}
    _Converge = Callable[[str, bool, bool], dict[str, Any]]

_LISTENER = "listener_"
_OF_ONE_ATTEMPT = frozenset({"exit_code", "log", "put_back", "stderr", "stdout"})
# How long the process of a parallel state may take to get going.
_START_SECONDS = 120
_POLL_SECONDS = 0.01


def apply(run: dict[str, Any], converge: _Converge) -> dict[str, Any]:
    """
    Call ``converge`` with the state's ID, whether it was triggered, and whether it has ``no_log``.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply  # whose saltbridge states call this
    """
    run = _completed(run)
    low = run["low"]
    if not low:
        return converge("", False, False)
    if low["fun"] == "mod_watch":
        return _attempt(low, converge, True)
    fired = _watch_fired(run)
    if low.get("__prereq__"):
        return _converge(low, converge, fired)

    twin_note = _open_note(low, "watch") if fired and low.get("parallel") else None
    result = _attempt(low, converge, fired)
    if fired:
        result["skip_watch"] = True
    if twin_note:
        _write(twin_note, result)
    if result.get("data", {}).get("started"):
        _note_start_for_listener(run, result)
    return result


def answer_for_mod_watch(run: dict[str, Any]) -> dict[str, Any] | None:
    """
    Return what ``mod_watch`` should, or None if it has work to do.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply  # whose saltbridge states call this
    """
    run = _completed(run)
    low = run["low"]
    if _is_listener(low):
        return _answer_listener(low)
    if not (low.get("parallel") and _watch_fired(run)):
        return None
    # Salt 3006 reads the state's result when this process ends, so it must end last.
    lost = {
        "name": low["name"],
        "result": False,
        "changes": {},
        "comment": "The state's own process gave no result.",
    }
    return _take_note(_note_path(low, "watch"), _START_SECONDS) or lost


def awaits_changes(run: dict[str, Any]) -> bool:
    """
    Say whether, in a dry run, the state depends on one that has changes to make.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply test=True  # whose saltbridge states call this
    """
    run = _completed(run)
    if not run["low"]:
        return False
    required = _results_of(run, "require", "require_any", "watch", "watch_any", "onchanges", "onchanges_any")
    return any(result.get("result", True) is None for result in required)


def follows_change(run: dict[str, Any]) -> bool:
    """
    Say whether a state that this one has as ``onchanges`` or ``listen`` has changed something.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply  # whose saltbridge states call this
    """
    run = _completed(run)
    if not run["low"] or _is_listener(run["low"]):
        return False
    results = [*_results_of(run, "onchanges", "onchanges_any"), *_listened_to(run).values()]
    return any(result and result.get("changes") for result in results)


def _completed(run: dict[str, Any]) -> dict[str, Any]:
    """
    Salt 3008 gives no ``__low__`` to a process that ``state_max_parallel`` held back,
    and never calls its ``mod_watch``. What it withholds is still on the forked stack.
    """
    for caller in () if run["low"] else _callers("start"):
        if type(caller.get("self")).__name__ == "ParallelState":
            given = caller["self"].inject_globals
            if given["__low__"]["state"] == "saltbridge":
                return {**run, **{key: given[f"__{key}__"] for key in ("low", "running", "lowstate")}}
    return run


def _callers(function: str) -> Iterator[Mapping[str, Any]]:
    """Yield the variables of each call of that name on the stack, innermost first."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == function:
            yield frame.f_locals


def _converge(low: Mapping[str, Any], converge: _Converge, triggered: bool) -> dict[str, Any]:
    return converge(_state_id(low), triggered, bool(low.get("no_log")))


def _attempt(low: Mapping[str, Any], converge: _Converge, triggered: bool) -> dict[str, Any]:
    """With ``retry``, Salt calls a state again and keeps only the last call's changes."""
    if "retry" not in low:
        return _converge(low, converge, triggered)
    key = f"saltbridge.attempts.{_note_path(low, low['fun']).name}"
    changes = __context__.get(key, {})
    unit_started = "started" in changes or "restarted" in changes
    result = _converge(low, converge, triggered and not unit_started)
    if result["changes"]:
        changes = {name: change for name, change in changes.items() if name not in _OF_ONE_ATTEMPT}
    __context__[key] = _merged(changes, result["changes"])
    result["changes"] = dict(__context__[key])
    if unit_started:
        result.setdefault("data", {})["started"] = True
    return result


def _merged(older: dict[str, Any], newer: dict[str, Any]) -> dict[str, Any]:
    """Span two attempts' changes, from the older ``old`` to the newer ``new``."""
    if "old" in older and "new" in newer:
        return {**newer, "old": older["old"]}
    merged = {**older, **newer}
    for name in older.keys() & newer.keys():
        if isinstance(older[name], dict) and isinstance(newer[name], dict):
            merged[name] = _merged(older[name], newer[name])
        elif isinstance(older[name], list) and isinstance(newer[name], list):
            merged[name] = older[name] + newer[name]
    return merged


def _listened_to(run: dict[str, Any]) -> dict[str, Any]:
    """Map the tag of each state that this one listens to, to its result or None."""
    low = run["low"]
    return {
        _tag(chunk): run["running"].get(_tag(chunk))
        for chunk in run["lowstate"]
        if _is_named(chunk, low.get("listen") or ()) or _is_named(low, chunk.get("listen_in") or ())
    }


def _note_start_for_listener(run: dict[str, Any], result: dict[str, Any]) -> None:
    low, results = run["low"], _listened_to(run)
    # A parallel state has the result None until it ends.
    ended = {
        tag: seen for tag, seen in results.items() if seen and (seen["result"] is not None or run["test"])
    }
    if not any(seen["changes"] for seen in ended.values()):
        return
    with _open_note(low, "listen") as note:
        _write(
            note, {"result": result["result"] is not False, "later": sorted(results.keys() - ended.keys())}
        )


def _answer_listener(low: Mapping[str, Any]) -> dict[str, Any] | None:
    note = _take_note(_note_path(low, "listen"), 0)
    # Salt does not show a listener the run's results. Without them, it restarts.
    results = next(_callers("call_listen"), {}).get("running", {})
    if not note or any(tag not in results or results[tag]["changes"] for tag in note["later"]):
        return None
    comment = "Not repeated: the state itself started it after the last change that it listens to."
    return {"name": low["name"], "result": note["result"], "changes": {}, "comment": comment}


def _is_listener(low: Mapping[str, Any]) -> bool:
    return bool(low["fun"] == "mod_watch" and "__reqs__" not in low)


def _state_id(low: Mapping[str, Any]) -> str:
    state_id = str(low["__id__"])
    return state_id[len(_LISTENER) :] if _is_listener(low) else state_id


def _watch_fired(run: dict[str, Any]) -> bool:
    watched = _results_of(run, "watch", "watch_any")
    if not any(result.get("changes") and result.get("result") is not False for result in watched):
        return False
    return not any(result.get("skip_req") for result in watched + _results_of(run, "require", "require_any"))


def _results_of(run: dict[str, Any], *requisites: str) -> list[Mapping[str, Any]]:
    disabled = __opts__.get("disabled_requisites") or []
    heeded = set(requisites) - set([disabled] if isinstance(disabled, str) else disabled)
    references = [reference for requisite in heeded for reference in run["low"].get(requisite) or ()]
    chunks = [chunk for chunk in run["lowstate"] if _is_named(chunk, references)] if references else []
    return [run["running"].get(_tag(chunk), {}) for chunk in chunks]


def _tag(chunk: Mapping[str, Any]) -> str:
    return "{state}_|-{__id__}_|-{name}_|-{fun}".format(**chunk)


def _is_named(chunk: Mapping[str, Any], references: Iterable[Any]) -> bool:
    for reference in references:
        kind, pattern = next(iter(reference.items())) if isinstance(reference, Mapping) else ("id", reference)
        kind = kind.partition(".")[0]
        if kind == "sls":
            names = [chunk.get("__sls__"), *chunk.get("__sls_included_from__", ())]
        else:
            names = [chunk["name"], chunk["__id__"]] if kind in ("id", chunk["state"]) else []
        if any(name == pattern or fnmatchcase(str(name), str(pattern)) for name in names):
            return True
    return False


def _note_path(low: Mapping[str, Any], purpose: str) -> Path:
    key = repr((__context__.get("saltbridge.run"), _state_id(low), low["name"], purpose))
    return Path(__opts__["cachedir"], "saltbridge", hashlib.sha256(key.encode()).hexdigest())


def _open_note(low: Mapping[str, Any], purpose: str) -> IO[str]:
    """The note is locked before it has its name, and until it is closed or this process ends."""
    path = _note_path(low, purpose)
    # With `retry`, a state runs again in the same process.
    note: IO[str] | None = __context__.get(f"saltbridge.note.{path.name}")
    if note is None or note.closed:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        note = __context__[f"saltbridge.note.{path.name}"] = path.with_suffix(".new").open("w")
        fcntl.flock(note, fcntl.LOCK_EX)
        os.replace(path.with_suffix(".new"), path)
    return note


def _write(note: IO[str], result: dict[str, Any]) -> None:
    note.seek(0)
    note.truncate()
    json.dump(result, note)
    note.flush()


def _take_note(path: Path, seconds: float) -> dict[str, Any] | None:
    key = f"saltbridge.answer.{path.name}"
    deadline = time.monotonic() + seconds
    while key not in __context__:
        try:
            with path.open() as note:
                # Its writer's own waits are all bounded.
                fcntl.flock(note, fcntl.LOCK_SH)
                __context__[key] = json.loads(note.read() or "null")
            path.unlink()
        except FileNotFoundError:
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)
    answer: dict[str, Any] | None = __context__[key]
    return answer
