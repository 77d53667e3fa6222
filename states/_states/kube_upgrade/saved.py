"""The pillar file in which verified overrides are kept, so that a highstate agrees with the rollout."""

from __future__ import annotations

import fcntl
import json
import os
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .report import UpgradeError

_FORMAT = 1
# Maps of strings are written the same in JSON and in Jinja.
_TEMPLATE = """\
#!jinja|json
{#- Written by kube_upgrade. `fleet` holds for every minion that reads this file, and `nodes` wins over it. #}
{%- set saved = DATA %}
{%- set overrides = dict(saved.fleet, **saved.nodes.get(opts.id, {})) %}
{{ {"saltbridge": {
  "overrides": dict(overrides, **saved.probe.get(opts.id, {})),
  "saved": {"format": saved.format, "overrides": overrides, "token": saved.token},
} } | json }}
"""


class SavedOverrides:
    """Entering it keeps other rollouts out. Its methods may be called from several threads."""

    def __init__(self, path: str | None, opts: Mapping[str, Any]) -> None:
        roots = opts["pillar_roots"].get("base")
        if not path and not roots:
            raise UpgradeError(
                "set kube_upgrade:pillar_file: the master has no pillar root for the base environment"
            )
        self.path = Path(path).resolve() if path else Path(roots[0], "kube_upgrade_saved.sls").resolve()
        self.fleet: dict[str, str] = {}
        self.nodes: dict[str, dict[str, str]] = {}
        self.unfinished = False
        self._lock_path = Path(opts["cachedir"], "kube_upgrade" + re.sub(r"\W", "_", str(self.path))[-200:])
        self._writing = threading.Lock()

    def __enter__(self) -> SavedOverrides:
        self._lock = self._lock_path.open("w")
        try:
            # Unlike flock, this lock is not inherited by the processes that Salt forks.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock.close()
            raise UpgradeError(f"another kube_upgrade is running with {self.path}") from None
        try:
            self._read()
        except BaseException:
            self._lock.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def holds(self, minion: str, overrides: Mapping[str, str]) -> bool:
        return overrides.items() <= {**self.fleet, **self.nodes.get(minion, {})}.items()

    def save(self, minions: list[str], overrides: Mapping[str, str]) -> None:
        with self._writing:
            for minion in minions:
                self.nodes[minion] = {**self.nodes.get(minion, {}), **overrides}
            self.write()

    def reset(self, minion: str, overrides: Mapping[str, str]) -> None:
        with self._writing:
            self.nodes[minion] = dict(overrides)
            if not overrides:
                del self.nodes[minion]
            self.write()

    def save_for_fleet(self, overrides: Mapping[str, str]) -> None:
        self.fleet = {**self.fleet, **overrides}
        rest = {
            minion: {k: v for k, v in own.items() if k not in overrides} for minion, own in self.nodes.items()
        }
        self.nodes = {minion: own for minion, own in rest.items() if own}
        self.write()

    def mark(self, unfinished: bool) -> None:
        self.unfinished = unfinished
        self.write()

    def clear(self) -> None:
        self.fleet, self.nodes = {}, {}
        self.mark(unfinished=False)

    def write(self, token: str = "", probe: Mapping[str, Mapping[str, str]] | None = None) -> None:
        data = {
            "format": _FORMAT,
            "unfinished": self.unfinished,
            "fleet": self.fleet,
            "nodes": self.nodes,
            "token": token,
            "probe": probe or {},
        }
        draft = self.path.with_name(f".{self.path.name}.new")
        try:
            with draft.open("w") as stream:
                stream.write(_TEMPLATE.replace("DATA", json.dumps(data, indent=2, sort_keys=True)))
                stream.flush()
                os.fchmod(stream.fileno(), 0o644)
                os.fsync(stream.fileno())
            draft.replace(self.path)
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise UpgradeError(f"cannot write {self.path}: {error}") from None

    def _read(self) -> None:
        try:
            text = self.path.read_text()
        except OSError as error:
            raise UpgradeError(
                f"cannot read {self.path}: {error.strerror}; "
                "create it empty, and list it last in the pillar top file"
            ) from None
        if not re.sub(r"(?m)^\s*#.*|\{\}", "", text).strip():
            return
        try:
            data, _ = json.JSONDecoder().raw_decode(text.partition("{%- set saved = ")[2])
            if data["format"] > _FORMAT:
                raise UpgradeError(f"cannot read {self.path}: it was written by a newer kube_upgrade")
            self.fleet, self.nodes, self.unfinished = (
                dict(data["fleet"]),
                dict(data["nodes"]),
                data["unfinished"],
            )
        except (ValueError, KeyError, TypeError):
            raise UpgradeError(
                f"refusing to overwrite {self.path}: it is not as kube_upgrade writes it"
            ) from None
