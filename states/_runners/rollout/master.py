"""Whether salt-master is running, and since when. A run is a process of its own, and outlives a restart."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from .errors import Interrupted, MasterGoneError
from .waiting import attempts

# So long after its start, a master may still lack minions. They never get what it publishes meanwhile.
_RECONNECT_SECONDS = 60


class Master:
    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._socket = os.path.join(opts["sock_dir"], "master_event_pub.ipc")
        self._uses_tcp = opts.get("ipc_mode") == "tcp"
        self._has_answered = False
        self._away_since: float | None = None

    def started(self) -> float | None:
        """Return when it made the socket of its event bus, or None if nothing listens there."""
        if self._uses_tcp:
            return 0  # There is no socket to tell by.
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self._socket)
            except BlockingIOError:
                pass  # It is busy.
            except (FileNotFoundError, ConnectionRefusedError):
                return None
        try:
            return os.stat(self._socket).st_mtime
        except FileNotFoundError:
            return None

    def may_have_lost(self, sent: float) -> bool:
        """Say whether a restart may have kept a job that was sent at that time from a sound minion."""
        started = self.started()
        return started is None or sent < started + _RECONNECT_SECONDS

    def wait(self, seconds: float, interrupted: Callable[[], bool]) -> float:
        """Return when it started. One that has gone may be away for so many seconds, over all calls."""
        away = 0 if self._away_since is None else time.monotonic() - self._away_since
        for _ in attempts(seconds - away if self._has_answered else 0):
            if (started := self.started()) is not None:
                self._has_answered, self._away_since = True, None
                return started
            self._away_since = self._away_since or time.monotonic()
            if interrupted():
                raise Interrupted
        raise MasterGoneError("salt-master is not running; start it, and try again")
