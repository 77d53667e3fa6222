"""
Send an event when managed files drift, a background job ends, a certificate
nears its expiry, or the daemon goes down. Only a change is sent.

.. code-block:: yaml

    beacons:
      saltbridge:
        - interval: 30
"""

from __future__ import annotations

import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __context__: dict[str, Any] = {}

log = logging.getLogger(__name__)

_FORMAT = 1
_DEFAULTS = {"daemon": True, "drift": True, "jobs": True, "certificates": True, "min_days": 30}
_SALT_KEYS = {"interval", "enabled", "run_once", "disable_during_state_run", "beacon_module", "_beacon_name"}
_USUAL_CERTIFICATES = ("/etc/kubernetes/pki", "/var/lib/kubelet/pki/kubelet-client-current.pem")

# Beacons run in the minion's main loop, so a slower look goes on in a thread.
_WAIT_SECONDS = 0.1
# The daemon repeats its progress every 10 s.
_PATIENCE_SECONDS = 15
# After a check of files, it rests this many times as long as it took.
_REST_FACTOR, _LONGEST_REST_SECONDS = 20, 300
# Files and their receipts disagree for a moment during an install.
_CONFIRM_SECONDS = 1
# Looks for jobs overlap, which outlasts a clock that is set back.
_OVERLAP_SECONDS = 600
_MOST_JOBS = 100_000
_MOST_FILES_IN_EVENT = 100


def validate(config: object) -> tuple[bool, str]:
    """
    Check the beacon's configuration.
    """
    try:
        _settings(config)
    except ValueError as error:
        return False, f"The saltbridge beacon {error}."
    return True, "Valid beacon configuration"


def beacon(config: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """
    Return what has changed since the last events.
    """
    settings = _settings(config)
    name = settings.get("_beacon_name", "saltbridge")
    key = f"saltbridge.beacon.{name}"
    if key not in __context__:
        file_name = f"saltbridge-beacon-{quote(name, safe='')}.json"
        __context__[key] = _Watcher(os.path.join(__opts__["cachedir"], file_name))
    events: list[dict[str, Any]] = __context__[key].poll(settings)
    return events


def _settings(config: object) -> dict[str, Any]:
    if not isinstance(config, list) or not all(isinstance(item, Mapping) for item in config):
        raise ValueError("takes a list of settings, such as `- interval: 30`")
    settings: dict[str, Any] = {**_DEFAULTS, **{key: value for item in config for key, value in item.items()}}
    for key in settings.keys() - _DEFAULTS.keys() - _SALT_KEYS:
        raise ValueError(f"has no setting {key!r}; it has {', '.join(_DEFAULTS)} and interval")
    for key in ("daemon", "drift"):
        if not isinstance(settings[key], bool):
            raise ValueError(f"takes true or false for {key}")
    if settings["jobs"] not in (True, False, "failed"):
        raise ValueError("takes true, false or failed for jobs")
    if not isinstance(settings["certificates"], (bool, str, list)):
        raise ValueError("takes true, false or a list of paths for certificates")
    return settings


class _Watcher:
    """Runs one look at a time, and keeps what was sent in a file: Salt reloads beacons at each highstate."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.known = self.load()
        self.look: _Look | None = None
        self.rest_until: dict[str, float] = {}

    def poll(self, settings: dict[str, Any]) -> list[dict[str, Any]]:
        events = self.collect()
        if self.look is None:
            # The loader's wrapper must not be entered from two threads.
            call = __salt__["saltbridge_client.call"].func
            self.look = _Look(call, __salt__["saltbridge_bridge.socket"](), settings, self)
            self.look.start()
            self.look.join(_WAIT_SECONDS)
            events += self.collect()
        return events

    def collect(self) -> list[dict[str, Any]]:
        if self.look is None or self.look.is_alive():
            return []
        look, self.look = self.look, None
        if look.known != self.known:
            self.known = look.known
            self.save()
        return look.events

    def load(self) -> dict[str, Any]:
        try:
            with open(self.path, encoding="utf-8") as file:
                stored = json.load(file)
        except (OSError, ValueError):
            return {}  # What is wrong at present is then sent again.
        return stored if isinstance(stored, dict) and stored.get("format") == _FORMAT else {}

    def save(self) -> None:
        import salt.utils.atomicfile

        try:
            with salt.utils.atomicfile.atomic_open(self.path, "w") as file:
                json.dump({**self.known, "format": _FORMAT}, file)
        except OSError as error:
            log.warning(
                "The saltbridge beacon may repeat events, as it cannot write %s: %s", self.path, error
            )


class _CheckError(Exception):
    """A check got no usable answer."""


class _Look(threading.Thread):
    """Asks the daemon, and compares. It neither logs nor calls Salt, since the minion forks meanwhile."""

    def __init__(
        self, call: Callable[..., dict[str, Any]], socket: str, settings: dict[str, Any], watcher: _Watcher
    ) -> None:
        super().__init__(name="saltbridge-beacon", daemon=True)
        self.call, self.socket, self.settings = call, socket, settings
        self.known, self.rest_until = dict(watcher.known), watcher.rest_until
        self.events: list[dict[str, Any]] = []
        self.spent = 0.0

    def run(self) -> None:
        if not self.daemon_is_up():
            return
        if self.settings["jobs"] or self.settings["drift"]:
            self.attempt("jobs", self.jobs)
        for name, check in (("drift", self.drift), ("certificates", self.certificates)):
            began = time.monotonic()
            if self.settings[name] and began >= self.rest_until.get(name, began):
                took = self.attempt(name, check)
                self.rest_until[name] = began + min(_REST_FACTOR * took, _LONGEST_REST_SECONDS)

    def attempt(self, name: str, check: Callable[[], None]) -> float:
        """Run a check, and return how many seconds the daemon spent on it."""
        self.spent, failure = 0.0, None
        try:
            check()
        except _CheckError as error:
            failure = str(error)
        # An error's words may differ each time, and a daemon that has just gone is news of its own.
        if failure and not self.known.get(f"{name} fails") and self.daemon_is_up():
            self.known[f"{name} fails"] = True
            self.send(f"error/{name}", comment=failure)
        elif not failure:
            self.known.pop(f"{name} fails", None)
        return self.spent

    def ask(self, function: str, **args: Any) -> dict[str, Any]:
        request = {"id": f"job-{uuid.uuid4().hex[:20]}", "fun": function, "args": args, "test": True}
        began = time.monotonic()
        reply = self.call(self.socket, request, _PATIENCE_SECONDS, lambda _: None)
        self.spent += time.monotonic() - began
        return reply

    def need(self, key: str, function: str, **args: Any) -> dict[str, Any]:
        """Return an answer whose data has the key."""
        reply = self.ask(function, **args)
        if key not in reply["data"]:
            raise _CheckError(reply["comment"])
        return reply

    def send(self, tag: str, **data: Any) -> None:
        self.events.append({"tag": tag, **data})

    def daemon_is_up(self) -> bool:
        reply = self.ask("ping")
        is_down = reply["result"] is False
        if is_down != self.known.get("down", False) and self.settings["daemon"]:
            self.send("daemon/down" if is_down else "daemon/up", comment=reply["comment"])
        self.known["down"] = is_down
        return not is_down

    def jobs(self) -> None:
        now = time.time()
        last_look = self.known.get("jobs looked at", now)
        # It moves in steps, so that the file is not written at each look.
        this_look = last_look if 0 <= now - last_look < _OVERLAP_SECONDS else now
        since = _timestamp(min(last_look, now) - _OVERLAP_SECONDS)
        listed = self.need("jobs", "jobs", since=since, limit=_MOST_JOBS)["data"]["jobs"]
        ended = {f"{job['id']} {job['finished']}": job for job in reversed(listed) if "finished" in job}
        seen = set(self.known.get("jobs", ()))
        for job in (job for key, job in ended.items() if key not in seen):
            succeeded = job["status"] == "succeeded"
            if succeeded and not job.get("test"):
                self.forget_repaired(job)
            wanted = self.settings["jobs"] is True or (self.settings["jobs"] == "failed" and not succeeded)
            if job["background"] and wanted:
                # Salt keeps `id` for the minion's.
                details = {key: value for key, value in job.items() if key != "id"}
                self.send(f"job/{job['status']}", job=job["id"], **details)
        self.known.update({"jobs": sorted(ended), "jobs looked at": this_look})

    def forget_repaired(self, job: dict[str, Any]) -> None:
        """A file that drifts again between its repair and the next look is news too."""
        names = {job.get("state"), job["name"]}
        self.known["drift"] = {
            path: {**file, "repaired": True} if names.intersection(file["owners"]) else file
            for path, file in self.known.get("drift", {}).items()
        }

    def drifted(self) -> dict[str, Any]:
        reply = self.need("files", "inventory", drifted=True)
        files = reply["data"]["files"]
        # Files whose receipts cannot be read must not pass for sound.
        if not files and reply.get("warnings"):
            raise _CheckError(reply["warnings"][0])
        return {
            path: {"drift": file["drift"], "owners": file["owners"] or []} for path, file in files.items()
        }

    def drift(self) -> None:
        known, files = self.known.get("drift", {}), self.drifted()
        if files == known:
            return
        if files:
            time.sleep(_CONFIRM_SECONDS)
            files = {path: file for path, file in self.drifted().items() if path in files or path in known}
        self.known["drift"] = files
        if files and files != known:
            shown = {path: files[path]["drift"] for path in sorted(files)[:_MOST_FILES_IN_EVENT]}
            owners = sorted({owner for file in files.values() for owner in file["owners"]})
            self.send("drift/found", count=len(files), files=shown, owners=owners)
        elif known and not files:
            self.send("drift/cleared")

    def certificates(self) -> None:
        paths = self.settings["certificates"]
        if paths is True:
            paths = list(_usual_certificates())
        faults, expired = [], set()
        if paths:
            days = self.settings["min_days"]
            data = self.need("faults", "check_certificates", also=paths, min_days=days)["data"]
            faults = data["faults"]
            now = _timestamp(time.time())
            expired = {each["where"] for each in data["certificates"] if each["not_after"] < now}
        # A fault's detail counts the days, which is no news.
        kinds = sorted([fault["where"], fault["kind"], fault["where"] in expired] for fault in faults)
        if kinds != self.known.get("certificates", []):
            self.send("certificates/found" if faults else "certificates/cleared", faults=faults)
        self.known["certificates"] = kinds


def _usual_certificates() -> Iterator[str]:
    for path in _USUAL_CERTIFICATES:
        if os.path.isfile(path) or os.path.isfile(os.path.join(path, "ca.crt")):
            yield path


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
