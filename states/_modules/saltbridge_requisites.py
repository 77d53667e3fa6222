"""
Makes ``watch`` and ``listen`` act exactly once on saltbridge states.

Salt skips ``mod_watch`` when a state had changes of its own, and with
``parallel: True`` runs it beside the state. So a state looks for its fired
watches itself, and leaves a note for a ``mod_watch`` that is sure to follow.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    __opts__: dict[str, Any] = {}
    __context__: dict[str, Any] = {}

_LISTENER = "listener_"
# How long the process of a parallel state may take to get going.
_START_SECONDS = 120
_POLL_SECONDS = 0.01


def apply(run: dict[str, Any], converge: Callable[[str, bool], dict[str, Any]]) -> dict[str, Any]:
    """
    Call ``converge`` with the state's ID and whether it was triggered.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply  # whose saltbridge states call this
    """
    low = run["low"]
    if not low:
        return converge("", False)
    if low["fun"] == "mod_watch":
        return converge(_state_id(low), True)
    if low.get("__prereq__"):
        return converge(_state_id(low), _watch_fired(run))

    fired = _watch_fired(run)
    twin_note = _open_note(low, "watch") if fired and low.get("parallel") else None
    result = converge(_state_id(low), fired)
    if fired:
        result["skip_watch"] = True
    if twin_note:
        _write(twin_note, result)
    if result.get("data", {}).get("started") and _listen_is_settled(run):
        with _open_note(low, "listen") as note:
            comment = "Not repeated: the state itself started it after the last change that it listens to."
            _write(
                note,
                {
                    "name": low["name"],
                    "result": result["result"] is not False,
                    "changes": {},
                    "comment": comment,
                },
            )
    return result


def answer_for_mod_watch(run: dict[str, Any]) -> dict[str, Any] | None:
    """
    Return what ``mod_watch`` should, or None if it has work to do.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply  # whose saltbridge states call this
    """
    low = run["low"]
    if _is_listener(low):
        return _take_note(_note_path(low, "listen"), 0)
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


def _is_listener(low: Mapping[str, Any]) -> bool:
    return bool(low["fun"] == "mod_watch" and "__reqs__" not in low)


def _state_id(low: Mapping[str, Any]) -> str:
    state_id = str(low["__id__"])
    return state_id[len(_LISTENER) :] if _is_listener(low) else state_id


def _watch_fired(run: dict[str, Any]) -> bool:
    references = [*(run["low"].get("watch") or ()), *(run["low"].get("watch_any") or ())]
    if not references:
        return False
    results = [_result(run, chunk) or {} for chunk in run["lowstate"] if _is_named(chunk, references)]
    skipped = any(result.get("skip_req") for result in results)
    return not skipped and any(
        result.get("changes") and result.get("result") is not False for result in results
    )


def _listen_is_settled(run: dict[str, Any]) -> bool:
    """Whether a listen has fired, and none can fire any more."""
    low = run["low"]
    results = [
        _result(run, chunk)
        for chunk in run["lowstate"]
        if _is_named(chunk, low.get("listen") or ()) or _is_named(low, chunk.get("listen_in") or ())
    ]
    # A parallel state has the result None until it ends.
    ended = [result for result in results if result and (result["result"] is not None or run["test"])]
    return len(ended) == len(results) and any(result["changes"] for result in ended)


def _result(run: dict[str, Any], chunk: Mapping[str, Any]) -> Mapping[str, Any] | None:
    tag = "{state}_|-{__id__}_|-{name}_|-{fun}".format(**chunk)
    result: Mapping[str, Any] | None = run["running"].get(tag)
    return result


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
