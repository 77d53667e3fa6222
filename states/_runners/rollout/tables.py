"""The runner's answers as text for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def describe(answer: Mapping[str, Any]) -> str:
    if "error" in answer:
        lines = [answer["error"]]
    elif "runs" in answer:
        lines = _runs(answer["runs"])
    elif "phases" in answer:
        lines = _plan(answer)
    elif "state" in answer:
        lines = _status(answer)
    else:
        lines = [f"{answer['id']} goes on in the background. `salt-run rollout.status` shows it."]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in answer.get("warnings", []))])


def _runs(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [[run["id"], run["plan"], run["state"], run["started"], _counts(run)] for run in runs]
    return _table(["ID", "PLAN", "STATE", "STARTED", "NODES"], rows) if rows else ["No run has been started."]


def _plan(plan: Mapping[str, Any]) -> list[str]:
    if not plan["phases"]:
        return ["Every node is up to date."]
    nodes = plan["nodes"]
    rows = [[minion, str(node["wave"]), "; ".join(node["because"])] for minion, node in nodes.items()]
    rows += [[minion, "-", f"skipped: {why}"] for minion, why in plan["skipped"].items()]
    lines = [f"Would run: {', '.join(plan['phases'])}.", "", *_table(["MINION", "WAVE", "BECAUSE"], rows), ""]
    alike: dict[tuple[str, ...], list[str]] = {}
    for minion, node in nodes.items():
        images = [f"{key}: {image['old']} -> {image['new']}" for key, image in node.get("images", {}).items()]
        alike.setdefault((", ".join(node["steps"]), *images), []).append(minion)
    for work, minions in alike.items():
        lines += [f"On {', '.join(minions)}:", *(f"  {line}" for line in work), ""]
    return [*lines, *plan["notes"]]


def _status(run: Mapping[str, Any]) -> list[str]:
    head = f"{run['id']} ({run['plan']}) is {run['state']}" + (f": {_counts(run)}." if run["counts"] else ".")
    if run["state"] == "failed":
        head = head.replace(" is failed", " has failed", 1)
    if run["seconds_left"] is not None:
        head += f" About {_duration(run['seconds_left'])} left."
    if run["requested"]:
        head += f" It will {run['requested']} when it can."
    rows = []
    for minion, node in run["nodes"].items():
        note = node["waiting_for"] or (node["reason"] if node["state"] == "skipped" else "")
        seconds = "" if node["seconds"] is None else _duration(node["seconds"])
        rows.append([minion, node["state"], node["step"] or "", seconds, note or ""])
    lines = [head, "", *_table(["MINION", "STATE", "STEP", "TIME", "WAITING FOR"], rows)]
    failures = [node["reason"] for node in run["nodes"].values() if node["state"] == "failed"]
    closing = [run["reason"]] if run["reason"] else list(filter(None, failures))
    if run["state"] != "running" and run["cordoned"]:
        closing.append(f"Still cordoned: {', '.join(run['cordoned'])}.")
    elif run["state"] == "aborted":
        closing.append("The run has left no node cordoned.")
    if run["state"] != "running" and run["pending_hooks"]:
        closing.append(f"Yet to run: the second half of {', '.join(run['pending_hooks'])}.")
    if run["snapshot"]:
        closing.append("The snapshot of etcd is {path} on {minion}.".format(**run["snapshot"]))
    return [*lines, "", *closing] if closing else lines


def _counts(run: Mapping[str, Any]) -> str:
    states = ("done", "running", "pending", "failed", "skipped")
    return ", ".join(f"{run['counts'][state]} {state}" for state in states if state in run["counts"])


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def _table(heads: list[str], rows: list[list[str]]) -> list[str]:
    cells = [[" ".join(cell.split()) for cell in row] for row in [heads, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
