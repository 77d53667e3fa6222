"""
The stored runs, in the master's cache folder.

A run is a file of JSON lines, each of which changes a few fields, so that a step costs the same
in a cluster of any size. The process that works on a run holds a lock on a file beside it. The
kernel drops that lock when the process dies, which is how a dead run is told from a slow one.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from . import disk
from .errors import RolloutError
from .waiting import attempts

_FORMAT = 1
_KEPT = 30
_ID = re.compile(r"run-(\d+)")
_LOOK_SECONDS = 0.2
_DIED = "the process that was carrying out the run has died"


class Run:
    """Only the holder of its lock may write. That one's threads may do so side by side."""

    def __init__(self, folder: Path, id: str) -> None:
        self.id, self._path = id, folder / f"{id}.jsonl"
        self.fields: dict[str, Any] = {}
        self.nodes: dict[str, dict[str, Any]] = {}
        # The second halves of hooks that have yet to run, each encrypted.
        self.pending_hooks: dict[str, str] = {}
        self._lock: IO[bytes] | None = None
        self._stream: IO[bytes] | None = None
        self._writing = threading.Lock()

    @property
    def state(self) -> str:
        return str(self.fields["state"])

    @property
    def is_open(self) -> bool:
        """It is running, or can be resumed."""
        return self.state not in ("done", "aborted") and not self.fields.get("replaced_by")

    @property
    def controls(self) -> list[str]:
        """The control nodes' minions, whether or not the run is for them."""
        return [minion for minion, known in self.fields["minions"].items() if known["role"] == "control"]

    def look(self) -> Run:
        """Read it without its lock. One whose process has died is shown as failed."""
        self._read()
        if self.state == "running" and not self._is_locked():
            # It may have ended between the two looks.
            self._read()
            if self.state == "running" and not self._is_locked():
                for change in self._death():
                    self._apply(change)
        return self

    def take(self) -> bool:
        """Become the run's one writer, unless another process is."""
        lock = self._path.with_suffix(".lock").open("ab")
        # Somebody who only looks holds the lock for an instant.
        if not any(_try_lock(lock, fcntl.LOCK_EX) for _ in attempts(_LOOK_SECONDS, pause=0.01)):
            lock.close()
            return False
        self._lock, self._stream = lock, self._path.open("ab", buffering=0)
        self._stream.truncate(self._read())
        if self.fields.get("state") == "running":
            for change in self._death():
                self._write(change)
        self.request(None)
        return True

    def release(self) -> None:
        if self.fields and not self.is_open:
            for suffix in (".settings", ".request", ".lock"):
                self._path.with_suffix(suffix).unlink(missing_ok=True)
        for stream in filter(None, (self._stream, self._lock)):
            stream.close()
        self._lock = self._stream = None

    def set(self, sync: bool = True, **fields: Any) -> None:
        self._write({"run": fields}, sync)

    def set_node(self, minion: str, sync: bool = True, **fields: Any) -> None:
        self._write({"nodes": {minion: fields}}, sync)

    def set_nodes(self, nodes: Mapping[str, Mapping[str, Any]]) -> None:
        self._write({"nodes": nodes})

    def add_step(self, minion: str, step: str, seconds: float) -> None:
        self._write({"took": [minion, step, round(seconds, 3)]}, sync=False)

    def set_pending_hook(self, key: str, encrypted: str | None) -> None:
        self._write({"pending_hooks": {key: encrypted}})

    def request(self, wish: str | None) -> None:
        """Leave word for the process that has the run: pause or abort."""
        path = self._path.with_suffix(".request")
        if wish is None:
            path.unlink(missing_ok=True)
        else:
            disk.replace(path, wish)

    def requested(self) -> str | None:
        try:
            return self._path.with_suffix(".request").read_text()
        except FileNotFoundError:
            return None

    def keep_settings(self, encrypted: str) -> None:
        disk.replace(self._path.with_suffix(".settings"), encrypted)

    def kept_settings(self) -> str:
        try:
            return self._path.with_suffix(".settings").read_text()
        except FileNotFoundError:
            raise RolloutError(f"the settings of {self.id} are lost; abort it, and start another") from None

    def _death(self) -> list[dict[str, Any]]:
        died = {"state": "failed", "reason": _DIED, "waiting_for": ""}
        steps = {minion: node["step"] for minion, node in self.nodes.items() if node["state"] == "running"}
        cut_off = {**self.fields.get("cut_off", {}), **steps}
        return [{"nodes": dict.fromkeys(steps, died)}, {"run": {**died, "cut_off": cut_off}}]

    def _is_locked(self) -> bool:
        try:
            with self._path.with_suffix(".lock").open("rb") as lock:
                return not _try_lock(lock, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def _write(self, change: Mapping[str, Any], sync: bool = True) -> None:
        line = json.dumps(change, default=str).encode() + b"\n"
        with self._writing:
            self._apply(json.loads(line))
            if self._stream is None:
                return  # A plan is a run that is not stored.
            end = self._stream.seek(0, os.SEEK_END)
            try:
                while line:
                    line = line[self._stream.write(line) :]
                if sync:
                    os.fdatasync(self._stream.fileno())
            except OSError as error:
                self._stream.truncate(end)
                raise RolloutError(f"cannot write {self._path}: {error.strerror}") from None

    def _apply(self, change: Mapping[str, Any]) -> None:
        self.fields.update(change.get("run", {}))
        for minion, fields in change.get("nodes", {}).items():
            self.nodes.setdefault(minion, {}).update(fields)
        if "took" in change:
            minion, step, seconds = change["took"]
            steps = self.nodes.get(minion, self.fields).setdefault("steps", [])
            steps.append({"step": step, "seconds": seconds})
        for key, encrypted in change.get("pending_hooks", {}).items():
            self.pending_hooks.pop(key, None)
            if encrypted:
                self.pending_hooks[key] = encrypted

    def _read(self) -> int:
        """Return the length of the whole lines. A crash may have cut the last one short."""
        content = self._path.read_bytes()
        whole = content.rfind(b"\n") + 1
        self.fields, self.nodes, self.pending_hooks = {}, {}, {}
        try:
            for line in content[:whole].splitlines():
                self._apply(json.loads(line))
                if self.fields["format"] > _FORMAT:
                    raise RolloutError(f"cannot read {self._path}: it was written by a newer saltbridge")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise RolloutError(
                f"{self._path} is damaged. Remove it, uncordon what that run left, and start another"
            ) from None
        return whole


class Store:
    def __init__(self, cachedir: str) -> None:
        self._folder = Path(cachedir, "rollout")

    def ids(self) -> list[str]:
        """Newest first."""
        numbers = (_ID.fullmatch(path.stem) for path in self._folder.glob("*.jsonl"))
        return [f"run-{number}" for number in sorted((int(m[1]) for m in numbers if m), reverse=True)]

    def get(self, id: object) -> Run:
        name = f"run-{id}" if str(id).isdigit() else str(id).strip()
        if name not in self.ids():
            raise RolloutError(f"there is no run {name}; `salt-run rollout.list` shows them")
        return Run(self._folder, name).look()

    def open_runs(self) -> list[Run]:
        ids = [id for id in self.ids() if (self._folder / f"{id}.lock").exists()]
        return [run for run in (Run(self._folder, id).look() for id in ids) if run.is_open]

    def unstored(self) -> Run:
        return Run(self._folder, "plan")

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keep every other process from starting or resuming a run."""
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with (self._folder / "lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise RolloutError(
                f"cannot store runs in {self._folder}: {error.strerror}; it must belong to the master's user"
            ) from None

    def create(self, **fields: Any) -> Run:
        """Call it within `alone`. The run is returned taken."""
        ids = self.ids()
        for old in ids[_KEPT - 1 :]:
            if not (self._folder / f"{old}.lock").exists():
                (self._folder / f"{old}.jsonl").unlink()
        run = Run(self._folder, f"run-{int(ids[0].partition('-')[2]) + 1 if ids else 1}")
        first = {"format": _FORMAT, "state": "paused", "started": time.time(), **fields}
        disk.replace(self._folder / f"{run.id}.jsonl", json.dumps({"run": first}, default=str) + "\n")
        run.take()
        return run


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
