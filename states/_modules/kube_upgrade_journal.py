"""
Installs an upgrade's files on a node, and keeps the list by which they can be taken back.

``salt-run rollout`` is the only caller.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salt.exceptions import CommandExecutionError

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}

_FORMAT = 1
_LOGIN_ARGS = ("auth", "registries")


def begin(
    journal: str, overrides: dict[str, str], exclude: list[dict[str, str]], version: str, resume: bool
) -> dict[str, Any]:
    """
    Note which files are about to be replaced, so that ``restore`` works even in a later run.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    planned = __salt__["kube_node.plan"](overrides)["files"]
    wanted = [
        _without_logins(planned[label]) for label in __salt__["kube_upgrade_node.labels"](overrides, exclude)
    ]
    earlier = _read(journal)
    # A node that was put back in service by hand has moved on if it has another kubelet.
    if earlier and not resume and earlier["version"] != version:
        earlier = None
    kept = [file for file in earlier["files"] if file in wanted] if earlier else []
    if earlier and resume:
        # Only the last change to a file can be taken back, so another target must not pile on top.
        _roll_back([file for file in earlier["files"] if file not in wanted])
    files = [file for file in wanted if file in kept or _differs(file)]
    _write(journal, earlier["version"] if earlier else version, files)
    return _answer({})


def install(journal: str) -> dict[str, Any]:
    """
    Install the files that ``begin`` has noted, as the states of kube_node would.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    noted, changes = _read(journal), {}
    if noted is None:
        raise CommandExecutionError(f"{_path(journal)} has gone, and with it the list of files to install")
    for file in noted["files"]:
        state = file["args"]["owner"].replace(":", " ", 1)
        result = __salt__[f"saltbridge.{file['function']}"](**{**file["args"], **_logins(file)})
        if result["changes"]:
            changes[state] = result["changes"]
        if not result["result"]:
            return {"result": False, "changes": changes, "comment": f"{state}: {result['comment']}"}
    return _answer({}, changes)


def restore(journal: str) -> dict[str, Any]:
    """
    Put back the files that were replaced since ``begin``, and return the kubelet's version of then.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    noted = _read(journal) or {"files": [], "version": None}
    changes = _roll_back(noted["files"])
    commit(journal)
    return _answer({"version": noted["version"]}, changes)


def confirm(journal: str, kubelet: dict[str, Any], idle: bool) -> dict[str, Any]:
    """
    Commit if the new files and their kubelet are still there. With ``idle``,
    check only the kubelet while states are running, and answer ``busy``.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    busy = idle and bool(__salt__["saltutil.is_running"]("state.*"))
    noted = _read(journal) or {"files": []}
    if not busy and (changed := [file["args"]["name"] for file in noted["files"] if _differs(file)]):
        raise CommandExecutionError(
            f"{', '.join(changed)} is not as the overrides say: the install slot left it out, "
            "or a highstate has put the old one back"
        )
    result = __salt__["saltbridge.ensure_kubelet"](**kubelet)
    if not result["result"]:
        return {**result, "kubelet_failed": True}
    if not busy:
        commit(journal)
    return _answer({"busy": busy}, result["changes"])


def commit(journal: str) -> dict[str, Any]:
    """
    Keep the files that were replaced since ``begin``.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    _path(journal).unlink(missing_ok=True)
    return _answer({})


def names() -> list[str]:
    """
    List the journals that an upgrade has begun, and has neither kept nor taken back.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    return [path.stem for path in _folder().glob("*.json")]


def _without_logins(file: Mapping[str, Any]) -> dict[str, Any]:
    """A journal holds no secret, so each use of it takes the logins from pillar again."""
    return {**file, "args": {key: value for key, value in file["args"].items() if key not in _LOGIN_ARGS}}


def _logins(file: Mapping[str, Any]) -> dict[str, Any]:
    section = (__pillar__.get("kube_node") or {}).get("files" if file["function"] == "extract" else "tools")
    given = (section or {}).get(file["args"]["owner"].partition(":")[2])
    return {key: given[key] for key in _LOGIN_ARGS if given.get(key)} if isinstance(given, Mapping) else {}


def _roll_back(files: list[dict[str, Any]]) -> dict[str, str]:
    # A file that still differs from the target was never reached, and its last change is an older one.
    names = [file["args"]["name"] for file in reversed(files) if not _differs(file)]
    return {name: "rolled back" for name in names if _call("rollback", name=name)["changes"]}


def _differs(file: Mapping[str, Any]) -> bool:
    return bool(_call(file["function"], **{**file["args"], **_logins(file)}, test=True)["changes"])


def _folder() -> Path:
    return Path(__opts__["cachedir"], "kube_upgrade")


def _path(journal: str) -> Path:
    return _folder() / f"{journal}.json"


def _write(journal: str, version: str, files: list[dict[str, Any]]) -> None:
    _folder().mkdir(mode=0o700, exist_ok=True)
    draft = _path(journal).with_suffix(".new")
    with draft.open("w") as stream:
        json.dump({"format": _FORMAT, "version": version, "files": files}, stream)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(_path(journal))


def _read(journal: str) -> dict[str, Any] | None:
    path = _path(journal)
    try:
        noted: dict[str, Any] = json.loads(path.read_text())
        is_newer = noted["format"] > _FORMAT
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        path.unlink()
        raise CommandExecutionError(
            f"{path} was damaged, and is removed. It listed the files that an unfinished upgrade had "
            "replaced, so a rollout cannot put those back: run it again to go on, or call saltbridge.rollback"
        ) from None
    if is_newer:
        raise CommandExecutionError(f"cannot read {path}: it was written by newer saltbridge modules")
    return noted


def _call(function: str, **args: Any) -> dict[str, Any]:
    result: dict[str, Any] = __salt__[f"saltbridge.{function}"](**args)
    if not result["result"]:
        raise CommandExecutionError(result["comment"])
    return result


def _answer(data: dict[str, Any], changes: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"result": True, "changes": changes or {}, "comment": "", "data": data}
