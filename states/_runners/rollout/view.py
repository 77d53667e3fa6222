"""A run as data: for the runner's functions, and as the result of a state."""

from __future__ import annotations

import shlex
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from .calls import Fleet
from .cluster import owner_of
from .errors import RolloutError
from .migration import LOCKED
from .policy import read_policy
from .progress import Member, Progress
from .report import FLEET, Report
from .schedule import time_left
from .store import Run


def summary(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "plan": run.fields["plan"],
        "state": run.state,
        "started": _moment(run.fields["started"]),
        "ended": _moment(run.fields.get("ended")),
        "counts": dict(Counter(node["state"] for node in run.nodes.values())),
    }


def status(run: Run, fleet: Fleet) -> dict[str, Any]:
    fields, is_running = run.fields, run.state == "running"
    warnings = _decrypted(fleet, fields.get("warnings"), [])
    if fields.get("calico_locked") and not is_running:
        warnings = [*warnings, LOCKED]
    if not is_running and not fields.get("replaced_by"):
        warnings = [*warnings, *leftovers(run)]
    return {
        **summary(run),
        "reason": _reason(fields, fleet),
        "requested": run.requested() if is_running else None,
        "step": fields.get("step") or None,
        "waiting_for": fields.get("waiting_for") or None,
        "seconds_left": _seconds_left(run) if is_running else None,
        "cordoned": cordoned(run),
        "pending_hooks": list(run.pending_hooks),
        "pinned": fields.get("pinned", {}),
        "snapshot": fields.get("snapshot"),
        "replaced_by": fields.get("replaced_by"),
        "warnings": warnings,
        "steps": fields.get("steps", []),
        "nodes": {minion: _node(run, node, fleet) for minion, node in run.nodes.items()},
    }


def cordoned(run: Run) -> list[str]:
    return sorted(minion for minion, node in run.nodes.items() if node.get("cordoned"))


def leftovers(run: Run) -> list[str]:
    """Say what a run that has stopped has left on nodes, beyond cordons, and how that is removed."""
    lines, fields = [], run.fields
    marked = sorted(node["node"] for node in run.nodes.values() if node.get("marked"))
    if marked:
        args = {"owner": owner_of(fields["plan"]), **fields["access"]}
        command = ["salt", run.controls[0], "saltbridge.uncordon", "NODE"]
        command += [f"{key}={value}" for key, value in args.items()]
        lines.append(
            f"A drain may still keep {', '.join(marked)} out of external load balancers, which "
            f"kubectl uncordon does not undo. To return a node by hand, run `{shlex.join(command)}`."
        )
    if fields.get("tainted") and run.is_open:
        lines.append("Pending nodes may keep their PreferNoSchedule taint until a resume or an abort.")
    return lines


def failure(run: Run, fleet: Fleet) -> str | None:
    """Say why the work is not finished, unless it is."""
    if run.state == "failed":
        return _reason(run.fields, fleet)
    if run.state == "paused":
        return f"{run.id} is paused: {run.fields['reason']}. `salt-run rollout.resume` carries on."
    return None if run.state == "done" else f"{run.id} was aborted."


def state(name: str, report: Report, failure: str | None = None, test: bool = False) -> dict[str, Any]:
    lines = [failure, "", *report.lines] if failure else report.lines
    result = {
        "name": name,
        "result": False if failure else None if test and report.changes else True,
        "changes": report.changes,
        "comment": "\n".join(lines).strip(),
    }
    return {**result, "warnings": report.warnings} if report.warnings else result


def dry_run_state(name: str, report: Report, planned: Mapping[str, Any]) -> dict[str, Any]:
    if planned["phases"]:
        report.changes.update({FLEET: {"phases": planned["phases"]}, **planned["nodes"]})
        report.lines += [f"Would run: {', '.join(planned['phases'])}.", *planned["notes"]]
        report.lines += [f"{minion} is skipped: {why}." for minion, why in planned["skipped"].items()]
    else:
        report.lines.append("Every node is up to date.")
    return state(name, report, test=True)


def _node(run: Run, node: Mapping[str, Any], fleet: Fleet) -> dict[str, Any]:
    started, ended, waits = node.get("started"), node.get("ended"), node.get("waiting_for")
    if run.state != "running":
        waits = None
    elif node["state"] == "pending":
        waits = waits or run.fields.get("step") or run.fields.get("waiting_for")
    until = time.time() if node["state"] == "running" else ended
    return {
        "state": node["state"],
        "node": node["node"],
        "role": node["role"],
        "step": node.get("step") or None,
        "step_started": _moment(node.get("step_started")),
        "started": _moment(started),
        "ended": _moment(ended),
        "seconds": round(until - started, 1) if started and until else None,
        "waiting_for": waits or None,
        "reason": _reason(node, fleet),
        "steps": node.get("steps", []),
    }


def _seconds_left(run: Run) -> int | None:
    computes = sum(known["role"] == "compute" for known in run.fields["minions"].values())
    policy = read_policy(run.fields["pace"], computes, control_leads=False)
    progress = Progress(
        Member(
            minion,
            node["node"],
            node["role"],
            node["state"],
            node["zone"],
            node.get("started"),
            node["ended"],
        )
        for minion, node in run.nodes.items()
    )
    left = time_left(progress, policy, time.time())
    return None if left is None else round(left)


def _reason(fields: Mapping[str, Any], fleet: Fleet) -> str | None:
    return str(_decrypted(fleet, fields.get("error"), "")) or fields.get("reason") or None


def _decrypted(fleet: Fleet, encrypted: str | None, nothing: Any) -> Any:
    try:
        return fleet.decrypt(encrypted) if encrypted else nothing
    except RolloutError as error:
        text = f"the text cannot be read: {error}"
        return [text] if isinstance(nothing, list) else text


def _moment(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None
