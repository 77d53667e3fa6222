"""
The pillar file of saved overrides, as it is on disk.

Between rollouts that one file holds everything. During one, each minion's entries are a file of
their own, in a folder that the pillar file names. So neither a step of a node nor the compiling
of its pillar costs more in a larger cluster.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import pwd
import re
import secrets
import shlex
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from . import disk
from .errors import RolloutError

_FORMAT = 2
_MODE = 0o644
_RESTORE = (
    "restore it, or put the images that the nodes run into saltbridge:overrides and empty the pillar file"
)
# What people leave in a file that they mean to be empty.
_NO_PILLAR = re.compile(r"#.*|\{\}|^---|^\.\.\.", re.MULTILINE)
# Maps of strings are written the same in JSON and in Jinja.
_TEMPLATE = """\
#!jinja|json
{#- Written by kube_upgrade. `fleet` holds for every minion that reads this file, and `nodes` wins over it. #}
{%- set saved = DATA %}
{%- set own = {} %}
{%- if not saved.folder %}
{%-   for key in ["nodes", "held", "moved", "probe"] %}
{%-     do own.update({key: saved[key].get(opts.id, {})}) %}
{%-   endfor %}
{%- elif salt["file.file_exists"](saved.folder ~ "/" ~ opts.id ~ ".json") %}
{%-   do own.update(salt["file.read"](saved.folder ~ "/" ~ opts.id ~ ".json") | load_json) %}
{%- elif not salt["file.directory_exists"](saved.folder) %}
{{      raise("the overrides of a rollout's nodes are missing: " ~ saved.folder) }}
{%- endif %}
{%- set overrides = dict(saved.fleet, **own.get("nodes", {})) %}
{{ {"saltbridge": {
  "overrides": dict(overrides, **own.get("probe", {})),
  "saved": {
    "format": saved.format, "overrides": overrides, "token": saved.token,
    "held": own.get("held", {}), "moved": own.get("moved", {}),
  },
} } | json }}
"""


class Contents:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.fleet: dict[str, str] = {}
        self.nodes: dict[str, dict[str, str]] = {}
        # For each minion, the `files` and `values` that a highstate must keep until the node's turn.
        self.held: dict[str, dict[str, Any]] = {}
        # For each minion that is half way, the slots that have run: their `sls` and their `overrides`.
        self.moved: dict[str, dict[str, dict[str, Any]]] = {}
        self.unfinished = self.addons_due = False
        self.addons_overrides: dict[str, str] = {}
        # These two are set only during preflight, and are never read back.
        self.token = ""
        self.probe: dict[str, dict[str, str]] = {}


class SavedFile:
    """Reads into `contents`, and writes from it."""

    def __init__(self, path: Path, contents: Contents) -> None:
        # Salt looks for NAME.sls, and then for NAME/init.sls.
        if path.suffix == ".sls" and path.name != "init.sls" and not os.path.exists(path):
            path = path.with_suffix("") / "init.sls"
        self.path, self._contents = path.resolve(), contents
        self._folder: Path | None = None

    @property
    def is_spread(self) -> bool:
        """The minions' entries are in a folder."""
        return self._folder is not None

    def read(self) -> None:
        contents, text = self._contents, self._text()
        if not _NO_PILLAR.sub("", text).strip():
            return
        try:
            data, _ = json.JSONDecoder().raw_decode(text.partition("{%- set saved = ")[2])
            if data["format"] > _FORMAT:
                raise RolloutError(f"cannot read {self.path}: it was written by a newer kube_upgrade")
            if data["format"] == 1:
                data.update(held={}, moved={}, addons_due=False, addons_overrides={})
            contents.fleet, contents.nodes = dict(data["fleet"]), dict(data["nodes"])
            contents.held, contents.moved = dict(data["held"]), dict(data["moved"])
            contents.unfinished, contents.addons_due = data["unfinished"], data["addons_due"]
            contents.addons_overrides = dict(data["addons_overrides"])
            self._folder = Path(data["folder"]) if data.get("folder") else None
        except (ValueError, KeyError, TypeError):
            raise RolloutError(
                f"refusing to overwrite {self.path}: it is not as kube_upgrade writes it. Move other pillar "
                f"out of it. If it is damaged, {_RESTORE}"
            ) from None
        if self._folder:
            self._read_minions(self._folder)

    def write(self) -> None:
        """Store what concerns no single minion."""
        with self._writing():
            self._write_pillar(self._folder)

    def write_minions(self, minions: Iterable[str]) -> None:
        with self._writing():
            if self._folder:
                self._write_minions(self._folder, minions)
            else:
                self._spread()

    def gather(self) -> None:
        """Store everything in the one file. The folder stays, since a pillar may be half compiled."""
        with self._writing():
            self._write_pillar(None)

    def check_writable(self) -> None:
        """The file is replaced by a rename, so that no minion's pillar is made from half of it."""
        if not os.access(self.path.parent, os.W_OK | os.X_OK):
            raise RolloutError(
                f"cannot save overrides in {self.path}: the master runs as {user()}, who may not write "
                f"in that folder. As root, run: {self._remedy()}"
            )

    def _spread(self) -> None:
        prefix = f".{self.path.name}.nodes-"
        for old in self.path.parent.glob(f"{glob.escape(prefix)}*"):
            shutil.rmtree(old, ignore_errors=True)
        folder = self.path.with_name(prefix + secrets.token_hex(4))
        folder.mkdir()
        folder.chmod(0o755)
        self._write_minions(folder, {minion for each in self._by_minion().values() for minion in each})
        self._write_pillar(folder)

    def _by_minion(self) -> dict[str, dict[str, Any]]:
        contents = self._contents
        return {
            "nodes": contents.nodes,
            "held": contents.held,
            "moved": contents.moved,
            "probe": contents.probe,
        }

    def _write_minions(self, folder: Path, minions: Iterable[str]) -> None:
        for minion in minions:
            entries = {key: each[minion] for key, each in self._by_minion().items() if minion in each}
            disk.replace(folder / f"{minion}.json", json.dumps(entries, sort_keys=True), _MODE)

    def _write_pillar(self, folder: Path | None) -> None:
        contents = self._contents
        data = {
            "format": _FORMAT,
            "unfinished": contents.unfinished,
            "fleet": contents.fleet,
            "addons_due": contents.addons_due,
            "addons_overrides": contents.addons_overrides,
            "token": contents.token,
            "folder": str(folder or ""),
            **{key: {} if folder else each for key, each in self._by_minion().items()},
        }
        text = _TEMPLATE.replace("DATA", json.dumps(data, indent=2, sort_keys=True))
        disk.replace(self.path, text, _MODE)
        self._folder = folder

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        self.check_writable()
        try:
            yield
        except OSError as error:
            raise RolloutError(f"cannot write {self.path}: {error}") from None

    def _text(self) -> str:
        try:
            return self.path.read_text("utf-8-sig", errors="replace")
        except FileNotFoundError:
            raise RolloutError(
                f"cannot read {self.path}: it does not exist; create it empty, and list it last in "
                f"the pillar top file. As root, run: {self._remedy()}"
            ) from None
        except OSError as error:
            raise RolloutError(f"cannot read {self.path} as the user {user()}: {error.strerror}") from None

    def _read_minions(self, folder: Path) -> None:
        file, by_minion = folder, self._by_minion()
        try:
            for file in sorted(path for path in folder.iterdir() if path.suffix == ".json"):
                for key, entry in json.loads(file.read_text()).items():
                    if key != "probe":
                        by_minion[key][file.stem] = dict(entry)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise RolloutError(f"{file}, a part of {self.path}, is missing or damaged; {_RESTORE}") from None

    def _remedy(self) -> str:
        """Salt gives NAME/init.sls the same name as NAME.sls, so the top file stays as it is."""
        wanted = self.path if self.path.name == "init.sls" else self.path.with_suffix("") / "init.sls"
        commands = [["install", "-d", "-o", user(), wanted.parent]]
        if not os.path.exists(self.path):
            commands.append(["install", "-m", "644", os.devnull, wanted])
        elif wanted != self.path:
            commands.append(["mv", self.path, wanted])
        return " && ".join(shlex.join(map(str, command)) for command in commands)


def user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())
