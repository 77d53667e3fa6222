"""Calls during which the daemon, the caller or an engine dies."""

import collections
import contextlib
import json
import subprocess
import threading
import time

from rig.daemon import Pending, Result, new_id

# Where a kill falls within a call.
DAEMON, CALLER, LOCAL, ENGINE = "the daemon", "the caller", "a --local caller", "the engine"


class Waiting(Pending):
    def answer(self, seconds):
        """Returns the result, without acknowledging it, or None if none comes in time."""
        while self._dealer.poll(seconds * 1000):
            if "progress" not in (reply := self._receive(time.monotonic() + 60)):
                return Result(reply)
        return None

    def acknowledge(self):
        self._dealer.linger = 2000
        self.send({"id": self.id, "ack": True})


class Chaos:
    """Several threads call at once, so each kill also hits the others' calls, wherever they are."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.kills = collections.Counter()
        self._restarting = threading.Lock()
        self._restarting_engine = threading.Lock()
        self._daemons = 0
        self._engine_events = collections.Counter()
        # How long each kind of call took lately, so that kills spread over it on any machine.
        self._durations = collections.defaultdict(lambda: 0.3)

    def call(self, fun, args, *, victim, moment, engine=None, same_id=True):
        """Kills `victim` at `moment`, from 0 to 1, and returns the result that a caller gets in the end."""
        request = {"id": new_id(), "fun": fun, "args": args}
        kind = fun, args.get("runtime")
        delay, started = moment * self._durations[kind], time.monotonic()
        if victim == LOCAL:
            return self._kill_local(request, delay) or self.persist(request)
        if victim == CALLER:
            with contextlib.closing(Waiting(self.daemon.socket, request)):
                time.sleep(delay)
            self.kills[CALLER] += 1
            return self.persist(request if same_id else {**request, "id": new_id()})
        if victim is None:
            result = self.persist(request)
            self._durations[kind] = (self._durations[kind] + time.monotonic() - started) / 2
            return result
        killer = threading.Timer(delay, self._kill_daemon if victim == DAEMON else lambda: self._kill(engine))
        killer.start()
        try:
            return self.persist(request)
        finally:
            killer.join()

    def persist(self, request):
        """Sends the request to each new daemon until one answers, as Salt's client does."""
        deadline = time.monotonic() + 300
        while True:
            asked = self._daemons
            with contextlib.closing(Waiting(self.daemon.socket, request)) as waiting:
                while asked == self._daemons:
                    assert time.monotonic() < deadline, f"no answer to {request}; saw {waiting.progress[-3:]}"
                    if result := waiting.answer(0.05):
                        waiting.acknowledge()
                        return result

    def watch(self, engine):
        """Returns a function that says whether the engine has been away since now."""
        before = self._engine_events[engine.name]
        return lambda: before % 2 == 1 or self._engine_events[engine.name] != before

    def _kill_daemon(self):
        with self._restarting:
            self.daemon.kill()
            self.daemon.start()
            self._daemons += 1
            self.kills[DAEMON] += 1

    def _kill(self, engine):
        with self._restarting_engine:
            self._engine_events[engine.name] += 1
            engine.server.restart()
            self._engine_events[engine.name] += 1
            self.kills[ENGINE] += 1

    def _kill_local(self, request, delay):
        """Returns the result if it was printed before the kill."""
        words = [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in request["args"].items()]
        command = self.daemon.command(request["fun"], *words, "--local", "--json")
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=self.daemon.env
        ) as caller:
            time.sleep(delay)
            caller.kill()
            printed = caller.stdout.read()
        self.kills[LOCAL] += 1
        with contextlib.suppress(ValueError):
            return Result(json.loads(printed))
        return None
