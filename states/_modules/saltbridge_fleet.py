"""
One minion's share of the table that ``salt-run saltbridge.fleet`` prints.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}

# An owner with more files than this is reported as their directory.
_MOST_SINGLE_FILES = 8
_MOST_JOBS = 100_000
_CLUSTER_SECONDS = 5


def report(
    path: str | None = None,
    release: str | None = None,
    since: str = "24h",
    by: str | None = None,
    all_files: bool = False,
) -> dict[str, Any]:
    """
    Return the versions and the faults of this minion, in few words. ``unknown``
    says what could not be found out, and why.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge_fleet.report
    """
    group = __salt__["grains.get"](by, "") if by else ""
    answer: dict[str, Any] = {
        "group": ", ".join(sorted(map(str, group))) if isinstance(group, list) else str(group),
        "unknown": {},
    }

    def ask(topic: str, function: str, passing: tuple[str, ...] = (), **args: Any) -> dict[str, Any]:
        # As a dry run, a query that fails stays out of the daemon's log.
        reply = __salt__["saltbridge_bridge.function"](function, [], args, {"test": True})
        if not reply["result"] and reply["code"] not in passing:
            answer["unknown"][topic] = reply["comment"].partition("\n")[0]
        elif reply.get("warnings") and function == "inventory":
            answer["unknown"][topic] = reply["warnings"][0]
        return dict(reply["data"]) if reply["result"] else {}

    daemon = ask("daemon", "ping")
    if not daemon:
        return answer
    files = ask("files", "inventory", name=path).get("files", {})
    files = {name: file for name, file in files.items() if release in (None, file.get("release"))}
    releases = ask("releases", "releases", ("unknown_function",)).get("releases", {})
    if path or release:
        wanted = {file.get("release") for file in files.values()}
        releases = {name: each for name, each in releases.items() if name in wanted}
    jobs = ask("failed jobs", "jobs", status=["failed", "interrupted"], since=since, limit=_MOST_JOBS)
    node = {}
    if daemon.get("node"):
        # Without a kubeconfig or a node object, there is no cordon.
        node = ask("cordon", "node_status", ("not_found",), name=daemon["node"], timeout=_CLUSTER_SECONDS)
    return {
        **answer,
        "daemon": daemon["version"],
        "releases": {
            name: [each["version"], each["content"]]
            for name, each in releases.items()
            if not each["uninstalled"]
        },
        "files": _versions(files, all_files),
        "drifted": sum(file["drifted"] for file in files.values()),
        "failed_jobs": len(jobs.get("jobs", [])),
        "cordon": (node["cordon_owner"] or "someone else") if node.get("unschedulable") else None,
    }


def _versions(files: Mapping[str, Any], all_files: bool) -> dict[str, list[str]]:
    """Map each file that no release stands for, or its directory, to its images and their digests."""
    by_owner = defaultdict(list)
    for name, file in files.items():
        if file.get("image") and (all_files or not file.get("release")):
            by_owner[tuple(file["owners"] or ())].append(name)
    origins = defaultdict(set)
    for names in by_owner.values():
        is_folded = len(names) > _MOST_SINGLE_FILES and not all_files
        directory = os.path.join(os.path.commonpath(names), "") if is_folded else None
        for name in names:
            origins[directory or name].add((files[name]["image"], files[name].get("digest", "")))
    return {name: [", ".join(column) for column in zip(*sorted(found))] for name, found in origins.items()}
