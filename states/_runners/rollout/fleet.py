"""All that a rollout asks of Salt: jobs on minions, events, and the master's pillar and keys."""

from __future__ import annotations

import base64
import contextlib
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import salt.client
import salt.config
import salt.crypt
import salt.loader
import salt.pillar
import salt.utils.args
import salt.utils.event
import salt.utils.jid
import salt.utils.minions
from salt.exceptions import AuthenticationError, SaltException

from .calls import Limits, Reply
from .errors import Interrupted, OverdueError, RolloutError

# How often a wait looks whether the run is ending. An answer ends it at once.
_TICK = 0.25


class _Job:
    def __init__(self, jid: str) -> None:
        self.jid = jid
        self.minions: list[str] = []
        self.awaited: set[str] = set()
        self.replies: dict[str, Reply] = {}
        self.changed = threading.Condition()
        self.ends_at_restart = False


class SaltFleet:
    """Threads can share this. One of its own reads the event bus, and wakes them."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts = dict(opts)
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.RLock()
        self._client: Any = None
        self._crypticle: Any = None
        self._closed = False

    def send(
        self,
        target: str | list[str],
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        limits: Limits,
    ) -> dict[str, Reply | None]:
        job = self._publish(target, function, args, kwargs, limits.until_restart)
        deadline = time.monotonic() + limits.deadline
        half = limits.silence / 2
        try:
            while not self._wait(job, min(half, deadline - time.monotonic()), limits.interrupted):
                if time.monotonic() >= deadline:
                    self._terminate(job, limits)
                    raise OverdueError(f"it had not ended after {limits.deadline:g}s, and was terminated")
                self._drop_silent(job, half, deadline, limits.interrupted)
        finally:
            del self._jobs[job.jid]
        return {minion: job.replies.get(minion) for minion in job.minions}

    def notify(self, minions: list[str], function: str) -> None:
        if minions:
            del self._jobs[self._publish(minions, function, [], {}).jid]

    def announce(self, tag: str, data: Mapping[str, Any]) -> None:
        # Nothing depends on these events, so an absent master shows at the next job.
        with self._lock, contextlib.suppress(SaltException, OSError):
            self._connected().event.fire_event(dict(data), tag)

    def possible_nodes(self) -> set[str]:
        with self._lock:
            match = salt.utils.minions.CkMinions(self._connected().opts).check_minions
        keys = ("saltbridge", "kube_node", "kubernetes")
        return {minion for key in keys for minion in match(f"{key}:*", "pillar", greedy=True)["minions"]}

    def pillar(self) -> dict[str, Any]:
        opts = {**self._opts, "file_client": "local"}
        grains = opts.get("grains") or salt.loader.grains(opts)
        compiler = salt.pillar.get_pillar(opts, grains, opts["id"], pillarenv=opts.get("pillarenv"))
        pillar: dict[str, Any] = compiler.compile_pillar()
        if pillar.get("_errors"):
            raise RolloutError("the master's own pillar cannot be rendered; the master's log says why")
        return pillar

    def encrypt(self, value: Any) -> str:
        return base64.b64encode(self._cipher().dumps({"value": value})).decode()

    def decrypt(self, text: str) -> Any:
        try:
            return self._cipher().loads(base64.b64decode(text))["value"]
        except (SaltException, ValueError, KeyError):
            raise RolloutError(f"it was encrypted with another key than {self._key_file()}") from None

    def close(self) -> None:
        self._closed = True
        if self._client:
            self._client.destroy()

    def _wait(self, job: _Job, seconds: float, interrupted: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + seconds
        with job.changed:
            while job.awaited and (left := deadline - time.monotonic()) > 0:
                if interrupted():
                    raise Interrupted
                job.changed.wait(min(left, _TICK))
            return not job.awaited

    def _drop_silent(
        self, job: _Job, seconds: float, deadline: float, interrupted: Callable[[], bool]
    ) -> None:
        """Ask the quiet minions whether they are still at work."""
        with job.changed:
            quiet = sorted(job.awaited)
        if not quiet:
            return
        probe = self._publish(quiet, "saltutil.find_job", [job.jid], {})
        try:
            # A job that has just ended is not found, and its answer is then on its way.
            self._wait(job, min(seconds, deadline - time.monotonic()), interrupted)
        finally:
            del self._jobs[probe.jid]
        if time.monotonic() >= deadline:
            return
        with job.changed:
            job.awaited &= {minion for minion, reply in probe.replies.copy().items() if reply.value}

    def _terminate(self, job: _Job, limits: Limits) -> None:
        with job.changed:
            late = sorted(job.awaited)
        plain = Limits(limits.silence, interrupted=limits.interrupted)
        if late:
            self.send(late, "saltutil.kill_job", [job.jid], {}, plain)

    def _publish(
        self,
        target: str | list[str],
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        ends_at_restart: bool = False,
    ) -> _Job:
        kind = "list" if isinstance(target, list) else "compound"
        arguments = salt.utils.args.condition_input(list(args), dict(kwargs))
        with self._lock:
            job = _Job(salt.utils.jid.gen_jid(self._opts))
            # Holding the condition keeps an early answer waiting until the minions are known.
            with job.changed:
                self._jobs[job.jid] = job
                try:
                    published = self._pub(target, function, arguments, kind, jid=job.jid)
                except SaltException as error:
                    del self._jobs[job.jid]
                    cause = str(error) or "the master is not running"
                    raise RolloutError(f"cannot send {function}: {cause}") from None
                matched = (published or {}).get("minions") or []
                job.minions = target if isinstance(target, list) else matched
                job.awaited, job.ends_at_restart = set(matched), ends_at_restart
        return job

    def _pub(self, *args: Any, jid: str) -> Any:
        try:
            return self._connected().pub(*args, jid=jid)
        except AuthenticationError:
            # A master that has restarted has a new key for its clients.
            self._client = salt.client.LocalClient(mopts=self._client.opts, listen=False)
            return self._client.pub(*args, jid=jid)

    def _connected(self) -> Any:
        if self._client is None:
            opts = salt.config.client_config(self._opts["conf_file"])
            client = salt.client.LocalClient(mopts=opts, listen=False)
            listening = threading.Event()
            threading.Thread(target=self._listen, args=(opts, listening), daemon=True).start()
            if not listening.wait(30):
                raise RolloutError("cannot listen to the master's events; is salt-master running?")
            self._client = client
        return self._client

    def _listen(self, opts: dict[str, Any], listening: threading.Event) -> None:
        with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
            while not self._closed and not bus.connect_pub(timeout=1):
                time.sleep(1)
            listening.set()
            while not self._closed:
                if event := bus.get_event(wait=1, tag="salt/", full=True, auto_reconnect=True):
                    self._dispatch(event["tag"].split("/", 4), event["data"])

    def _dispatch(self, tag: list[str], data: Mapping[str, Any]) -> None:
        if tag[1:2] == ["job"] and tag[3:4] == ["ret"] and "return" in data:
            if job := self._jobs.get(tag[2]):
                with job.changed:
                    job.replies[data["id"]] = Reply(data["return"], data.get("retcode") or 0)
                    job.awaited.discard(data["id"])
                    if not job.awaited:
                        job.changed.notify()
        elif tag[1:2] == ["minion"] and tag[3:] == ["start"]:
            for job in self._jobs.copy().values():
                with job.changed:
                    if job.ends_at_restart:
                        job.awaited.discard(tag[2])
                        job.changed.notify()

    def _key_file(self) -> Path:
        return Path(self._opts["pki_dir"], "rollout.key")

    def _cipher(self) -> Any:
        with self._lock:
            if self._crypticle is None:
                try:
                    key = _read_or_make(self._key_file(), salt.crypt.Crypticle.generate_key_string())
                except OSError as error:
                    raise RolloutError(f"cannot use {self._key_file()}: {error.strerror}") from None
                self._crypticle = salt.crypt.Crypticle(self._opts, key)
        return self._crypticle


def _read_or_make(path: Path, text: str) -> str:
    if not path.exists():
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        # Unlike a rename, a link leaves the key of a process that was quicker.
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    return path.read_text()
