"""What a rollout asks of Salt: jobs on minions, events, and the master's pillar."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import salt.client
import salt.config
import salt.loader
import salt.pillar
import salt.utils.args
import salt.utils.event
import salt.utils.jid
import salt.utils.minions
from salt.exceptions import AuthenticationError, SaltException

from .calls import Limits, Reply
from .cipher import Cipher
from .errors import Interrupted, OverdueError, RolloutError, SilenceError
from .master import Master

# How often a wait looks whether the run is ending. An answer ends it at once.
_TICK = 0.25
_LISTEN_SECONDS = 30
_NO_WAIT = Limits(silence=0)


class _Job:
    def __init__(self, function: str, arguments: list[Any], limits: Limits) -> None:
        self.function, self.arguments, self.limits = function, arguments, limits
        self.jid, self.sent = "", 0.0
        self.minions: list[str] = []
        self.awaited: set[str] = set()
        self.sent_again: set[str] = set()
        self.replies: dict[str, Reply] = {}
        self.changed = threading.Condition()


class SaltFleet:
    """Threads can share this. One of its own reads the event bus, and wakes them."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts = dict(opts)
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.RLock()
        self._client: Any = None
        self._master, self._cipher = Master(opts), Cipher(self._opts)
        # When the master that the client was made for started.
        self._master_started: float | None = None
        self._closed = False

    def send(
        self,
        target: str | list[str],
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        limits: Limits,
    ) -> dict[str, Reply | None]:
        job = _Job(function, salt.utils.args.condition_input(list(args), dict(kwargs)), limits)
        with self._published(job, target):
            deadline = time.monotonic() + limits.deadline
            while not _wait(job, min(limits.silence / 2, deadline - time.monotonic())):
                if time.monotonic() >= deadline:
                    self._terminate(job)
                    raise OverdueError(f"it had not ended after {limits.deadline:g}s, and was terminated")
                self._drop_silent(job, deadline)
        return {minion: job.replies.get(minion) for minion in job.minions}

    def notify(self, minions: list[str], function: str) -> None:
        if minions:
            with self._published(_Job(function, [], _NO_WAIT), minions):
                pass

    def announce(self, tag: str, data: Mapping[str, Any]) -> None:
        # Nothing depends on these events, so an absent master shows at the next job.
        with contextlib.suppress(SaltException, OSError, RolloutError), self._connected() as client:
            client.event.fire_event(dict(data), tag)

    def possible_nodes(self) -> set[str]:
        match = salt.utils.minions.CkMinions(self._client_opts).check_minions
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
        return self._cipher.encrypt(value)

    def decrypt(self, text: str) -> Any:
        return self._cipher.decrypt(text)

    def close(self) -> None:
        self._closed = True
        if self._client:
            self._client.destroy()

    def _drop_silent(self, job: _Job, deadline: float) -> None:
        """Ask the quiet minions whether they are still at work, and wait no longer for the others."""
        with job.changed:
            quiet = sorted(job.awaited)
        if not quiet:
            return
        probe = _Job("saltutil.find_job", [job.jid], job.limits._replace(until_restart=False))
        with self._published(probe, quiet):
            # A job that has just ended is not found, and its answer is then on its way.
            _wait(job, min(job.limits.silence / 2, deadline - time.monotonic()))
        if time.monotonic() >= deadline:
            return
        with job.changed:
            replies = probe.replies.copy()
            mute = job.awaited - replies.keys()
            idle = {minion for minion in job.awaited - mute if not replies[minion].value}
            if not self._master.may_have_lost(probe.sent):
                job.awaited -= mute
            missed = idle - job.sent_again if self._master.may_have_lost(job.sent) else set()
            job.awaited -= idle - missed
        if missed:
            # A minion ignores a job whose id it has seen, so one that has done it does not do it again.
            job.sent_again |= missed
            with self._connected(job.limits) as client:
                self._publish(client, job, sorted(missed))

    def _terminate(self, job: _Job) -> None:
        with job.changed:
            late = sorted(job.awaited)
        plain = Limits(job.limits.silence, interrupted=job.limits.interrupted)
        if late:
            self.send(late, "saltutil.kill_job", [job.jid], {}, plain)

    @contextlib.contextmanager
    def _published(self, job: _Job, target: str | list[str]) -> Iterator[None]:
        """Send the job, and collect its replies until the block ends."""
        try:
            # Holding the condition keeps an early answer waiting until the minions are known.
            with self._connected(job.limits) as client, job.changed:
                job.jid, job.sent = salt.utils.jid.gen_jid(self._opts), time.time()
                self._jobs[job.jid] = job
                matched = self._publish(client, job, target)
                job.minions = target if isinstance(target, list) else matched
                job.awaited = set(matched)
            yield
        finally:
            self._jobs.pop(job.jid, None)

    def _publish(self, client: Any, job: _Job, target: str | list[str]) -> list[str]:
        """Return the minions that match."""
        call = (target, job.function, job.arguments, "list" if isinstance(target, list) else "compound")
        try:
            try:
                published = client.pub(*call, jid=job.jid)
            except AuthenticationError:
                # The master has restarted during the call, and has a new key for its clients.
                published = self._new_client().pub(*call, jid=job.jid)
        except SaltException as error:
            cause = str(error) or "salt-master is not running"
            # This job, or the one that it asks about, may be running.
            raise SilenceError(f"cannot send {job.function}: {cause}") from None
        return list((published or {}).get("minions") or [])

    @contextlib.contextmanager
    def _connected(self, limits: Limits = _NO_WAIT) -> Iterator[Any]:
        """Yield a client for the master that is running, which only this thread may use meanwhile."""
        started = self._master.wait(limits.silence, limits.interrupted)
        with self._lock:
            if self._client is None:
                listening = threading.Event()
                threading.Thread(
                    target=self._listen, args=(self._client_opts, listening), daemon=True
                ).start()
                if not listening.wait(_LISTEN_SECONDS):
                    raise RolloutError("cannot listen to the master's events; is salt-master running?")
            if started != self._master_started:
                self._new_client()
                self._master_started = started
            yield self._client

    def _new_client(self) -> Any:
        self._client = salt.client.LocalClient(mopts=self._client_opts, listen=False)
        return self._client

    @functools.cached_property
    def _client_opts(self) -> dict[str, Any]:
        return dict(salt.config.client_config(self._opts["conf_file"]))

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
                    if job.limits.until_restart:
                        job.awaited.discard(tag[2])
                        job.changed.notify()


def _wait(job: _Job, seconds: float) -> bool:
    """Say whether every answer has come within that time."""
    deadline = time.monotonic() + seconds
    with job.changed:
        while job.awaited and (left := deadline - time.monotonic()) > 0:
            if job.limits.interrupted():
                raise Interrupted
            job.changed.wait(min(left, _TICK))
        return not job.awaited
