"""
A node's side of the plan ``kubernetes`` of ``salt-run rollout``, which is the only caller.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

import salt.pillar
from salt.exceptions import CommandExecutionError

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}
    __grains__: dict[str, Any] = {}

_FORMAT = 1
# These run as containers. The other images are only read for their files.
_RUN_IMAGES = [
    f"kubernetes_{name}_image"
    for name in ("hyperkube", "pause", "calico", "calico_cni", "calico_kube_controllers")
]
_IMAGE_FILES = ("oci:", "oci-archive:", "docker-archive:")
_LOGIN_ARGS = ("auth", "registries")
_IMAGE_ARGS = ("platform", "via", *_LOGIN_ARGS)
_PULL_ARGS = ("platform", "runtime", *_LOGIN_ARGS)
_STAGED_ARGS = ("image", "source", "include", "exclude")


def pin(overrides: dict[str, str], pull: str) -> dict[str, Any]:
    """
    Add its digest to each image. Only dry runs are made, so no tag changes its meaning on this node.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    overrides = __salt__["kube_images.checked"](overrides, "overrides")
    planned = __salt__["kube_node.plan"](overrides)["files"].values()
    files = [file["args"] for file in planned if file["function"] == "extract"]
    pinned = dict(overrides)
    for key, image in overrides.items():
        if not key.endswith("_image") or "@" in image:
            continue
        file = next((args for args in files if args.get("image") == image), None)
        result: dict[str, Any] = {"data": {}}
        if file and pull == "always" and not file.get("via") and not image.startswith(_IMAGE_FILES):
            # Unlike a dry run of extract, this downloads no layer while the other nodes wait.
            result = __salt__["saltbridge.pull"](name=image, pull=pull, test=True, **_pick(file, _PULL_ARGS))
        if not result["data"].get("digest"):
            args = {**(file or {"name": image}), "pull": pull, "test": True}
            result = _call("extract" if file else "pull", **args)
        if not result["data"].get("digest"):
            raise CommandExecutionError(f"cannot pin {key}: {result['comment']}")
        pinned[key] = f"{image.rstrip('/')}@{result['data']['digest']}"
    return _answer(pinned)


def survey(overrides: dict[str, str], images: list[str], exclude: list[dict[str, str]]) -> dict[str, Any]:
    """
    Say what an upgrade would do here. Fails if an image or a file in it cannot be found.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    plan = __salt__["kube_node.plan"](overrides)
    if plan["noservices"]:
        raise CommandExecutionError("the noservices grain is set, so nothing would be installed")
    for image in _to_pull(overrides, images):
        result = _call("pull", name=image, test=True)
        # A tag may be on a registry that only the runtime can reach. Staging will tell.
        if result["changes"] and not result["data"].get("digest") and "@" in image:
            raise CommandExecutionError(result["comment"])
    files = _included(plan["files"], exclude)
    dry_runs = {label: _dry_run(file) for label, file in files.items()}
    pending = {label: result["data"] for label, result in dry_runs.items() if result["changes"]}
    units = {
        key: __salt__["rollout_node.for_function"](args)
        for key, args in {**plan["upgrade"], "calico_node": plan["calico_node"]}.items()
    }
    others = ("hooks", "redirects", "kubectl_link", "cni_archive", "calico_node")
    return _answer(
        {
            **units,
            "current": _values({}),
            "target": _values(overrides),
            "files": list(files),
            "only_files": not any(plan[key] for key in others),
            "outdated": _outdated(files, dry_runs, exclude),
            "pending": {label: files[label]["args"]["name"] for label in pending},
            "tags": {
                origin["image"]: origin["digest"]
                for data in pending.values()
                for origin in data.get("tools") or [data]
                if origin.get("digest") and "@" not in origin["image"]
            },
            "architecture": __grains__.get("cpuarch"),
            **_overrides_in(__pillar__),
            "journals": [path.stem for path in _journal("any").parent.glob("*.json")],
        }
    )


def saved_pillar() -> dict[str, Any]:
    """
    Return the overrides as the next highstate would see them.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    compiler = salt.pillar.get_pillar(
        __opts__, dict(__grains__), __opts__["id"], __opts__["saltenv"], pillarenv=__opts__.get("pillarenv")
    )
    pillar = compiler.compile_pillar()
    if pillar.get("_errors"):
        raise CommandExecutionError("cannot render its pillar: " + "; ".join(pillar["_errors"]))
    return _answer(_overrides_in(pillar))


def stage(overrides: dict[str, str], images: list[str], exclude: list[dict[str, str]]) -> dict[str, Any]:
    """
    Fetch every file and image that the upgrade will need.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    changes = {}
    for label, file in _included(__salt__["kube_node.plan"](overrides)["files"], exclude).items():
        args = file["args"]
        common, tools = _pick(args, _IMAGE_ARGS), args.get("tools", args)
        entries = [
            {"image": args.get("image"), **tool} for tool in (tools if isinstance(tools, list) else [tools])
        ]
        files = [_pick(entry, _STAGED_ARGS) for entry in entries if entry.get("source")]
        if files and _call("stage", name=label, files=files, **common)["changes"]:
            changes[label] = "staged"
        # A tool that is written by a command needs its image in the runtime.
        for image in dict.fromkeys(entry["image"] for entry in entries if not entry.get("source")):
            if _call("pull", name=image, **_pick(args, _PULL_ARGS))["changes"]:
                changes[image] = "pulled"
    for image in _to_pull(overrides, images):
        if _call("pull", name=image)["changes"]:
            changes[image] = "pulled"
    return _answer({}, changes)


def begin(
    journal: str, overrides: dict[str, str], exclude: list[dict[str, str]], version: str, resume: bool
) -> dict[str, Any]:
    """
    Note which files are about to be replaced, so that ``restore`` works even in a later run.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    planned = _included(__salt__["kube_node.plan"](overrides)["files"], exclude)
    wanted = list(map(_without_logins, planned.values()))
    earlier = _read(journal)
    # A node that was put back in service by hand has moved on if it has another kubelet.
    if earlier and not resume and earlier["version"] != version:
        earlier = None
    kept = [file for file in earlier["files"] if file in wanted] if earlier else []
    if earlier and resume:
        # Only the last change to a file can be taken back, so another target must not pile on top.
        _roll_back([file for file in earlier["files"] if file not in wanted])
    files = [file for file in wanted if file in kept or _differs(file)]
    path = _journal(journal)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_suffix(".new")
    with draft.open("w") as stream:
        json.dump(
            {"format": _FORMAT, "version": earlier["version"] if earlier else version, "files": files}, stream
        )
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(path)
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
        raise CommandExecutionError(f"{_journal(journal)} has gone, and with it the list of files to install")
    for file in noted["files"]:
        state = file["args"]["owner"].replace(":", " ", 1)
        result = __salt__[f"saltbridge.{file['function']}"](**{**file["args"], **_logins(file)})
        if result["changes"]:
            changes[state] = result["changes"]
        if not result["result"]:
            return {"result": False, "changes": changes, "comment": f"{state}: {result['comment']}"}
    return _answer({}, changes)


def check_flags(overrides: dict[str, str], version: str, ignore: list[str]) -> dict[str, Any]:
    """
    Fail if the coming kubelet lacks a flag of the present one, or say why that is ``unchecked``.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    plan = __salt__["kube_node.plan"](overrides)
    folder = _journal("any").parent
    folder.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, contextlib.ExitStack() as cleanup:
        if file := plan["files"].get("kubelet"):
            program = f"{scratch}/kubelet"
            _call("extract", **{**file["args"], "name": program, "owner": "rollout"})
            cleanup.callback(__salt__["saltbridge.rollback"], name=program)
        elif not (program := _unpack_kubelet(version, scratch)):
            return _answer({"unchecked": "it comes from neither a kubelet's image nor a Debian package"})
        unit = plan["upgrade"]["kubelet"]["name"]
        result = __salt__["saltbridge.check_kubelet_flags"](name=unit, binary=program, ignore=ignore)
    if result.get("code") == "refused":
        raise CommandExecutionError(
            f"{result['comment']}\nIn a rollout, ignore_flags names those that a slot removes."
        )
    return _answer({"unchecked": None if result["result"] else result["comment"]})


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
    _journal(journal).unlink(missing_ok=True)
    return _answer({})


def _included(files: Mapping[str, Any], exclude: list[dict[str, str]]) -> dict[str, Any]:
    """Drop the files whose states Salt would exclude."""
    return {
        label: file
        for label, file in files.items()
        if not any(
            rule.get("id") == f"kube_node {label}"
            or fnmatch(f"kube_node.{file['part']}", rule.get("sls", ""))
            for rule in exclude
        )
    }


def _outdated(
    files: Mapping[str, Any], dry_runs: Mapping[str, Any], exclude: list[dict[str, str]]
) -> dict[str, Any]:
    """Return the files that a highstate would take from another image, and their present images."""
    labels, values = [], {}
    for label, file in _included(__salt__["kube_node.plan"]({})["files"], exclude).items():
        path = file["args"]["name"]
        if not os.path.exists(path):
            continue
        same = files.get(label) == file
        result = (
            dry_runs[label] if same else __salt__[f"saltbridge.{file['function']}"](**file["args"], test=True)
        )
        if not result["changes"]:
            continue
        present = __salt__["saltbridge.inventory"](path)["data"].get("files") or {}
        wanted = {origin.get("digest") for origin in result["data"].get("tools") or [result["data"]]}
        # Drift is for a highstate to mend.
        if not wanted <= {receipt.get("digest") for receipt in present.values()}:
            labels.append(label)
            receipt = present.get(os.path.realpath(path)) or {}
            if receipt.get("image") and (key := __salt__["kube_node.override_of"](label)):
                values[key] = f"{receipt['image'].partition('@')[0]}@{receipt['digest']}"
    return {"files": labels, "values": values}


def _unpack_kubelet(version: str, folder: str) -> str:
    """Return the program in that version's Debian package, if apt offers one."""
    if not shutil.which("apt-get"):
        return ""
    run = __salt__["cmd.retcode"]
    pattern = version.lstrip("v") + ("-*" if version.count(".") > 1 else ".*")
    run(["apt-get", "download", f"kubelet={pattern}"], cwd=folder, ignore_retcode=True)
    for package in Path(folder).glob("kubelet_*.deb"):
        run(["dpkg-deb", "--extract", str(package), folder], ignore_retcode=True)
    program = Path(folder, "usr/bin/kubelet")
    return str(program) if program.exists() else ""


def _without_logins(file: Mapping[str, Any]) -> dict[str, Any]:
    """A journal holds no secret, so _differs takes them from pillar again."""
    return {**file, "args": {key: value for key, value in file["args"].items() if key not in _LOGIN_ARGS}}


def _logins(file: Mapping[str, Any]) -> dict[str, Any]:
    section = (__pillar__.get("kube_node") or {}).get("files" if file["function"] == "extract" else "tools")
    given = (section or {}).get(file["args"]["owner"].partition(":")[2])
    return _pick(given, _LOGIN_ARGS) if isinstance(given, Mapping) else {}


def _overrides_in(pillar: Mapping[str, Any]) -> dict[str, Any]:
    return {key: (pillar.get("saltbridge") or {}).get(key) or {} for key in ("overrides", "saved")}


def _roll_back(files: list[dict[str, Any]]) -> dict[str, str]:
    # A file that still differs from the target was never reached, and its last change is an older one.
    names = [file["args"]["name"] for file in reversed(files) if not _differs(file)]
    return {name: "rolled back" for name in names if _call("rollback", name=name)["changes"]}


def _to_pull(overrides: dict[str, str], more: list[str]) -> list[str]:
    current, target = _values({}), _values(overrides)
    images = []
    for key in filter(target.__contains__, _RUN_IMAGES):
        images.append(target[key])
        # Units and manifests may name the tag alone. One that is in use must keep its meaning.
        tag = target[key].partition("@")[0]
        if ":" in tag.rpartition("/")[2] and tag != current.get(key):
            images.append(tag)
    return list(dict.fromkeys(images + more))


def _values(overrides: dict[str, str]) -> dict[str, str]:
    return {key: entry["value"] for key, entry in __salt__["kube_node.images"](overrides).items()}


def _differs(file: Mapping[str, Any]) -> bool:
    return bool(_dry_run(file)["changes"])


def _dry_run(file: Mapping[str, Any]) -> dict[str, Any]:
    return _call(file["function"], **{**file["args"], **_logins(file)}, test=True)


def _journal(name: str) -> Path:
    return Path(__opts__["cachedir"], "kube_upgrade", f"{name}.json")


def _read(journal: str) -> dict[str, Any] | None:
    path = _journal(journal)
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


def _pick(args: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: args[key] for key in keys if args.get(key)}


def _call(function: str, **args: Any) -> dict[str, Any]:
    result: dict[str, Any] = __salt__[f"saltbridge.{function}"](**args)
    if not result["result"]:
        raise CommandExecutionError(result["comment"])
    return result


def _answer(data: dict[str, Any], changes: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"result": True, "changes": changes or {}, "comment": "", "data": data}
