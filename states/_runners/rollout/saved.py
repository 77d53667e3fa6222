"""The pillar file in which verified overrides are kept, so that a highstate agrees with the rollout."""

from __future__ import annotations

import fcntl
import json
import os
import pwd
import re
import shlex
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .errors import RolloutError

_FORMAT = 2
# What people leave in a file that they mean to be empty.
_NO_PILLAR = re.compile(r"#.*|\{\}|^---|^\.\.\.", re.MULTILINE)
# Maps of strings are written the same in JSON and in Jinja.
_TEMPLATE = """\
#!jinja|json
{#- Written by kube_upgrade. `fleet` holds for every minion that reads this file, and `nodes` wins over it. #}
{%- set saved = DATA %}
{%- set overrides = dict(saved.fleet, **saved.nodes.get(opts.id, {})) %}
{{ {"saltbridge": {
  "overrides": dict(overrides, **saved.probe.get(opts.id, {})),
  "saved": {
    "format": saved.format, "overrides": overrides, "token": saved.token,
    "held": saved.held.get(opts.id, {}), "moved": saved.moved.get(opts.id, {}),
  },
} } | json }}
"""


class SavedOverrides:
    """Entering it keeps other rollouts out. Its methods may be called from several threads."""

    def __init__(self, path: str | None, opts: Mapping[str, Any]) -> None:
        roots = opts["pillar_roots"].get("base")
        if not path and not roots:
            raise RolloutError(
                "set kube_upgrade:pillar_file: the master has no pillar root for the base environment"
            )
        self.path = _find(Path(path) if path else Path(roots[0], "kube_upgrade_saved.sls"))
        self.fleet: dict[str, str] = {}
        self.nodes: dict[str, dict[str, str]] = {}
        # For each minion, the `files` and `values` that a highstate must keep until the node's turn.
        self.held: dict[str, dict[str, Any]] = {}
        # For each minion that is half way, the slots that have run: their `sls` and their `overrides`.
        self.moved: dict[str, dict[str, dict[str, Any]]] = {}
        self.unfinished = self.addons_due = False
        self.addons_overrides: dict[str, str] = {}
        self._lock_path = Path(opts["cachedir"], "kube_upgrade" + re.sub(r"\W", "_", str(self.path))[-200:])
        self._writing = threading.RLock()

    def __enter__(self) -> SavedOverrides:
        try:
            self._lock = self._lock_path.open("w")
        except OSError as error:
            raise RolloutError(
                f"cannot open the lock {self._lock_path}: {error.strerror}; "
                f"the master's cache must belong to its user, {_user()}"
            ) from None
        try:
            # Unlike flock, this lock is not inherited by the processes that Salt forks.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock.close()
            raise RolloutError(f"another kube_upgrade is running with {self.path}") from None
        try:
            self.read()
        except BaseException:
            self._lock.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def check_writable(self) -> None:
        """The file is replaced by a rename, so that no minion's pillar is made from half of it."""
        if not os.access(self.path.parent, os.W_OK | os.X_OK):
            raise RolloutError(
                f"cannot save overrides in {self.path}: the master runs as {_user()}, who may not write "
                f"in that folder. As root, run: {self._remedy()}"
            )

    def holds(self, minion: str, overrides: Mapping[str, str]) -> bool:
        return overrides.items() <= {**self.fleet, **self.nodes.get(minion, {})}.items()

    def save(self, minions: list[str], overrides: Mapping[str, str], finished: bool = False) -> None:
        """A node that is finished has all that its pillar names, so nothing is held back from it."""
        with self._writing:
            for minion in minions:
                if overrides:
                    self.nodes[minion] = {**self.nodes.get(minion, {}), **overrides}
                if finished:
                    self.held.pop(minion, None)
                    self.moved.pop(minion, None)
            self.write()

    def hold(self, present: Mapping[str, dict[str, Any]]) -> None:
        """An empty entry releases its minion."""
        held = {minion: entry for minion, entry in {**self.held, **present}.items() if entry}
        if held != self.held:
            self.held = held
            self.write()

    def move(self, minion: str, slot: str, sls: Iterable[str], overrides: Mapping[str, str]) -> None:
        with self._writing:
            noted = self.moved.get(minion, {}).get(slot, {"sls": []})
            entry = {"sls": sorted({*noted["sls"], *sls}), "overrides": dict(overrides)}
            if entry != noted and (overrides or minion in self.held):
                self.moved.setdefault(minion, {})[slot] = entry
                self.write()

    def move_back(self, minion: str, slots: list[str]) -> None:
        with self._writing:
            rest = {slot: entry for slot, entry in self.moved.pop(minion, {}).items() if slot not in slots}
            if rest:
                self.moved[minion] = rest
            self.write()

    def set_addons_due(self, overrides: Mapping[str, str] | None) -> None:
        if self.addons_due or overrides is not None:
            self.addons_due, self.addons_overrides = overrides is not None, dict(overrides or {})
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
        self.fleet, self.nodes, self.held, self.moved = {}, {}, {}, {}
        self.addons_due, self.addons_overrides = False, {}
        self.mark(unfinished=False)

    def write(self, token: str = "", probe: Mapping[str, Mapping[str, str]] | None = None) -> None:
        data = {
            "format": _FORMAT,
            "unfinished": self.unfinished,
            "fleet": self.fleet,
            "nodes": self.nodes,
            "held": self.held,
            "moved": self.moved,
            "addons_due": self.addons_due,
            "addons_overrides": self.addons_overrides,
            "token": token,
            "probe": probe or {},
        }
        self.check_writable()
        draft = self.path.with_name(f".{self.path.name}.new")
        try:
            draft.unlink(missing_ok=True)  # It may be another user's.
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
            raise RolloutError(f"cannot write {self.path}: {error}") from None

    def _remedy(self) -> str:
        """Salt gives NAME/init.sls the same name as NAME.sls, so the top file stays as it is."""
        wanted = self.path if self.path.name == "init.sls" else self.path.with_suffix("") / "init.sls"
        commands = [["install", "-d", "-o", _user(), wanted.parent]]
        if not os.path.exists(self.path):
            commands.append(["install", "-m", "644", os.devnull, wanted])
        elif wanted != self.path:
            commands.append(["mv", self.path, wanted])
        return " && ".join(shlex.join(map(str, command)) for command in commands)

    def read(self) -> None:
        try:
            text = self.path.read_text("utf-8-sig", errors="replace")
        except FileNotFoundError:
            raise RolloutError(
                f"cannot read {self.path}: it does not exist; create it empty, and list it last in "
                f"the pillar top file. As root, run: {self._remedy()}"
            ) from None
        except OSError as error:
            raise RolloutError(f"cannot read {self.path} as the user {_user()}: {error.strerror}") from None
        if not _NO_PILLAR.sub("", text).strip():
            return
        try:
            data, _ = json.JSONDecoder().raw_decode(text.partition("{%- set saved = ")[2])
            if data["format"] > _FORMAT:
                raise RolloutError(f"cannot read {self.path}: it was written by a newer kube_upgrade")
            if data["format"] == 1:
                data.update(held={}, moved={}, addons_due=False, addons_overrides={})
            self.fleet, self.nodes = dict(data["fleet"]), dict(data["nodes"])
            self.held, self.moved = dict(data["held"]), dict(data["moved"])
            self.unfinished, self.addons_due = data["unfinished"], data["addons_due"]
            self.addons_overrides = dict(data["addons_overrides"])
        except (ValueError, KeyError, TypeError):
            raise RolloutError(
                f"refusing to overwrite {self.path}: it is not as kube_upgrade writes it. Move other pillar "
                "out of it. If it is damaged, restore it, or put the images that the nodes run "
                "into saltbridge:overrides and empty it"
            ) from None


def _find(file: Path) -> Path:
    """Look as Salt does: for NAME.sls, and then for NAME/init.sls."""
    if file.suffix == ".sls" and file.name != "init.sls" and not os.path.exists(file):
        file = file.with_suffix("") / "init.sls"
    return file.resolve()


def _user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())
