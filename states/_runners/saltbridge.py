"""
The fleet at a glance.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __opts__: dict[str, Any] = {}

_FUNCTION = "saltbridge_fleet.report"
_ABSENT = "not installed"
_MOST_NAMES = 5
_WIDEST_VALUE = 120
_DIGEST_LENGTH = 12


def fleet(
    tgt: str | list[str] = "*",
    tgt_type: str = "glob",
    path: str | None = None,
    release: str | None = None,
    by: str | None = None,
    since: str = "24h",
    all_files: bool = False,
    wait: int = 30,
    raw: bool = False,
) -> str | dict[str, Any]:
    """
    Show one table of which minions have which version of the daemon, of each
    release and of each file. It also has those with drift, failed jobs or a
    cordon, and those that did not answer. A ``!`` marks what stands out.

    tgt, tgt_type
        The minions to ask.

    path, release
        Show only the files at or below this path, or those of this release.

    by
        A grain, such as ``role``. Minions are compared only with those that have the same value.

    since
        How far back failed jobs count.

    all_files
        Give each file its rows, also those of a release or of a large directory.

    wait
        How many seconds a silent minion is given.

    raw
        Return the rows as data, with every minion's name. ``--out=json`` does the same.

    CLI Example:

    .. code-block:: bash

        salt-run saltbridge.fleet
        salt-run saltbridge.fleet 'web*' release=shop by=datacenter
    """
    import salt.client
    from salt.exceptions import SaltInvocationError

    kwarg = {
        "path": path,
        "release": release and str(release),
        "since": since,
        "by": by,
        "all_files": all_files,
    }
    with salt.client.get_local_client(mopts=__opts__) as client:
        answers = client.cmd(tgt, _FUNCTION, kwarg=kwarg, tgt_type=tgt_type, timeout=int(wait))
    if not answers:
        raise SaltInvocationError(f"no minion matches {tgt!r}; `salt-key --list accepted` names them")
    rows = _rows(answers)
    if raw or __opts__.get("output") not in (None, "", "nested", "txt"):
        return {"count": len(answers), "rows": rows}
    return _table(rows, len(answers), by)


def _rows(answers: Mapping[str, Any]) -> list[dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    lost = defaultdict(list)
    for minion, answer in sorted(answers.items()):
        if isinstance(answer, Mapping) and "unknown" in answer:
            groups[answer["group"]][minion] = answer
        else:
            lost[_why_lost(answer)].append(minion)
    rows = [
        {"group": group, **row}
        for group, members in sorted(groups.items())
        for row in (*_version_rows(members), *_fault_rows(members))
    ]
    return rows + [
        {"group": None, **_row("no answer", why, names, True)} for why, names in sorted(lost.items())
    ]


def _why_lost(answer: object) -> str:
    if not answer or str(answer).startswith("Minion did not return"):
        return "silent"
    if f"'{_FUNCTION}' is not available" in str(answer):
        return "lacks the modules; run saltutil.sync_all"
    return str(answer).strip().rpartition("\n")[2]


def _row(what: str, value: str, minions: list[str], odd: bool) -> dict[str, Any]:
    return {"what": what, "value": value, "minions": minions, "odd": odd}


def _version_rows(members: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    running = {minion: answer for minion, answer in members.items() if "daemon" in answer}
    daemons = defaultdict(list)
    for minion, answer in running.items():
        daemons[answer["daemon"], ""].append(minion)
    yield from _compared("daemon", daemons, [])
    for topic, prefix in (("releases", "release "), ("files", "")):
        holders: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
        for minion, answer in running.items():
            for name, (version, digest) in answer[topic].items():
                holders[name][version, digest].append(minion)
        told = [minion for minion, answer in running.items() if topic not in answer["unknown"]]
        for name, versions in sorted(holders.items()):
            # To lack what most others lack too is nothing odd.
            is_usual = 2 * sum(map(len, versions.values())) >= len(told)
            lacking = [minion for minion in told if name not in running[minion][topic]] if is_usual else []
            yield from _compared(prefix + name, versions, lacking)


def _compared(
    what: str, versions: Mapping[tuple[str, str], list[str]], lacking: list[str]
) -> Iterator[dict[str, Any]]:
    """Every version is odd but the one that most minions have."""
    spellings = Counter(version for version, _ in versions)
    found = [
        (version if spellings[version] == 1 else f"{version} ({_short(digests)})", minions)
        for (version, digests), minions in versions.items()
    ]
    if lacking:
        found.append((_ABSENT, lacking))
    found.sort(key=lambda each: (-len(each[1]), each[0]))
    for place, (version, minions) in enumerate(found):
        is_tied = len(found) > 1 and len(found[1][1]) == len(minions)
        yield _row(what, version, minions, place > 0 or is_tied)


def _short(digests: str) -> str:
    return ", ".join(digest.rpartition(":")[2][:_DIGEST_LENGTH] for digest in digests.split(", "))


def _fault_rows(members: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    faults = defaultdict(list)
    for minion, answer in members.items():
        for fault in _faults(answer):
            faults[fault].append(minion)
    for (what, value), minions in sorted(faults.items()):
        yield _row(what, value, minions, True)


def _faults(answer: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if answer.get("drifted"):
        yield "drift", _counted(answer["drifted"], "file")
    if answer.get("failed_jobs"):
        yield "failed jobs", _counted(answer["failed_jobs"], "job")
    if answer.get("cordon"):
        yield "cordon", f"by {answer['cordon']}"
    for topic, why in answer["unknown"].items():
        yield "daemon down" if topic == "daemon" else f"{topic} unknown", why


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _table(rows: list[dict[str, Any]], total: int, by: str | None) -> str:
    lines = [["", (by or "").upper(), "WHAT", "VALUE", "MINIONS", "WHICH"]]
    for row in rows:
        minions = row["minions"]
        which = ", ".join(minions[:_MOST_NAMES])
        if len(minions) > _MOST_NAMES:
            which = f"{which} and {len(minions) - _MOST_NAMES} more" if row["odd"] else ""
        value = row["value"]
        if len(value) > _WIDEST_VALUE:
            # A version's end, its tag or digest, is what tells it from the others.
            value = f"{value[: _WIDEST_VALUE // 2]}...{value[-_WIDEST_VALUE // 2 :]}"
        lines.append(
            ["!" if row["odd"] else "", row["group"] or "-", row["what"], value, str(len(minions)), which]
        )
    lines = [[_printable(cell) for column, cell in enumerate(line) if by or column != 1] for line in lines]
    widths = [max(1, *map(len, column)) for column in zip(*lines)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    odd = {minion for row in rows if row["odd"] for minion in row["minions"]}
    ending = (
        f"Marked with !: {len(odd)}." if odd else "None stands out, or has drift, failed jobs or a cordon."
    )
    return "\n".join([*text, "", f"Minions: {total}. {ending}"])


def _printable(text: str) -> str:
    """Names from minions and images must not steer a terminal."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()
