"""The verified overrides, which are kept in pillar so that a highstate agrees with the rollout."""

from __future__ import annotations

import contextlib
import fcntl
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import RolloutError
from .saved_file import Contents, SavedFile, user


class SavedOverrides(Contents):
    """Entering it keeps other rollouts out. Its methods may be called from several threads."""

    def __init__(self, path: str | None, opts: Mapping[str, Any]) -> None:
        super().__init__()
        roots = opts["pillar_roots"].get("base")
        if not path and not roots:
            raise RolloutError(
                "set kube_upgrade:pillar_file: the master has no pillar root for the base environment"
            )
        self._file = SavedFile(Path(path) if path else Path(roots[0], "kube_upgrade_saved.sls"), self)
        self.path = self._file.path
        self._lock_path = Path(opts["cachedir"], "kube_upgrade" + re.sub(r"\W", "_", str(self.path))[-200:])
        self._writing = threading.Lock()

    def __enter__(self) -> SavedOverrides:
        try:
            self._lock = self._lock_path.open("w")
        except OSError as error:
            raise RolloutError(
                f"cannot open the lock {self._lock_path}: {error.strerror}; "
                f"the master's cache must belong to its user, {user()}"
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
        # If this fails, pillar and the next rollout go on reading the folder.
        with self._lock, contextlib.suppress(RolloutError):
            if self._file.is_spread:
                self._file.gather()

    def read(self) -> None:
        self._file.read()

    def check_writable(self) -> None:
        self._file.check_writable()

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
            self._file.write_minions(minions)

    def hold(self, present: Mapping[str, dict[str, Any]]) -> None:
        """An empty entry releases its minion."""
        with self._writing:
            if changed := [minion for minion in present if present[minion] != self.held.get(minion, {})]:
                self.held = {minion: entry for minion, entry in {**self.held, **present}.items() if entry}
                self._file.write_minions(changed)

    def move(self, minion: str, slot: str, sls: Iterable[str], overrides: Mapping[str, str]) -> None:
        with self._writing:
            noted = self.moved.get(minion, {}).get(slot, {"sls": []})
            entry = {"sls": sorted({*noted["sls"], *sls}), "overrides": dict(overrides)}
            if entry != noted and (overrides or minion in self.held):
                self.moved.setdefault(minion, {})[slot] = entry
                self._file.write_minions([minion])

    def move_back(self, minion: str, slots: list[str]) -> None:
        with self._writing:
            rest = {slot: entry for slot, entry in self.moved.pop(minion, {}).items() if slot not in slots}
            if rest:
                self.moved[minion] = rest
            self._file.write_minions([minion])

    @contextlib.contextmanager
    def probing(self, token: str, probe: dict[str, dict[str, str]]) -> Iterator[None]:
        """Meanwhile, pillar shows the token, and gives each minion its overrides in `probe`."""

        def write(token: str, overrides: dict[str, dict[str, str]]) -> None:
            with self._writing:
                self.token, self.probe = token, overrides
                self._file.write_minions(probe)
                self._file.write()

        try:
            write(token, probe)
            yield
        finally:
            write("", {})

    def set_addons_due(self, overrides: Mapping[str, str] | None) -> None:
        with self._writing:
            if self.addons_due or overrides is not None:
                self.addons_due, self.addons_overrides = overrides is not None, dict(overrides or {})
                self._file.write()

    def save_for_fleet(self, overrides: Mapping[str, str]) -> None:
        with self._writing:
            self.fleet = {**self.fleet, **overrides}
            rest = {
                minion: {key: value for key, value in own.items() if key not in overrides}
                for minion, own in self.nodes.items()
            }
            self.nodes = {minion: own for minion, own in rest.items() if own}
            self._file.gather()

    def mark(self, unfinished: bool) -> None:
        with self._writing:
            self.unfinished = unfinished
            self._file.write()

    def clear(self) -> None:
        with self._writing:
            self.reset()
            self._file.gather()
