"""
Finds out what an upgrade would do on a node, and fetches what it needs. Nothing is installed.

``salt-run rollout`` is the only caller.
"""

from __future__ import annotations

import contextlib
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
    dry_runs = {label: _call(file["function"], **file["args"], test=True) for label, file in files.items()}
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
            "journals": __salt__["kube_upgrade_journal.names"](),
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


def check_flags(overrides: dict[str, str], version: str, ignore: list[str]) -> dict[str, Any]:
    """
    Fail if the coming kubelet lacks a flag of the present one, or say why that is ``unchecked``.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    plan = __salt__["kube_node.plan"](overrides)
    folder = Path(__opts__["cachedir"], "kube_upgrade")
    folder.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, contextlib.ExitStack() as cleanup:
        if file := plan["files"].get("kubelet"):
            program = f"{scratch}/kubelet"
            # The staged file itself is for the node's turn.
            _call("extract", **{**file["args"], "name": program, "owner": "rollout", "copy": True})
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


def labels(overrides: dict[str, str], exclude: list[dict[str, str]]) -> list[str]:
    """
    Name the files of kube_node that an upgrade with these exclusions installs.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start kubernetes  # which calls this
    """
    return list(_included(__salt__["kube_node.plan"](overrides)["files"], exclude))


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
    outdated, values = [], {}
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
            outdated.append(label)
            receipt = present.get(os.path.realpath(path)) or {}
            if receipt.get("image") and (key := __salt__["kube_node.override_of"](label)):
                values[key] = f"{receipt['image'].partition('@')[0]}@{receipt['digest']}"
    return {"files": outdated, "values": values}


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


def _overrides_in(pillar: Mapping[str, Any]) -> dict[str, Any]:
    return {key: (pillar.get("saltbridge") or {}).get(key) or {} for key in ("overrides", "saved")}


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


def _pick(args: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: args[key] for key in keys if args.get(key)}


def _call(function: str, **args: Any) -> dict[str, Any]:
    result: dict[str, Any] = __salt__[f"saltbridge.{function}"](**args)
    if not result["result"]:
        raise CommandExecutionError(result["comment"])
    return result


def _answer(data: dict[str, Any], changes: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"result": True, "changes": changes or {}, "comment": "", "data": data}
