"""
The connection to the saltbridge daemon. Formulas use ``saltbridge``, not this.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgpack
import zmq
from zmq.utils.monitor import recv_monitor_message

_VERSION = 1
# A daemon that is just starting gets this long; a stopped one must fail fast.
_START_SECONDS = 0.5
_RETRY_SECONDS = 0.05
# A request that kills each daemon it reaches must not be sent for ever.
_MOST_CONNECTIONS = 100
_ACK_MILLISECONDS = 2000
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED


class _LostError(Exception):
    """The connection ended, or was never made."""

    def __init__(self, connected: bool) -> None:
        self.connected = connected


def call(
    path: str, request: dict[str, Any], patience: float, on_progress: Callable[[dict[str, Any]], None]
) -> dict[str, Any]:
    """
    Send one request and return its result, which may be a failure of this
    client's own. ``patience`` is how many seconds the daemon may be silent, or
    away, once the call has begun.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.ping  # which calls this
    """
    try:
        payload = msgpack.packb({"v": _VERSION, **request}, default=_plain, use_bin_type=True)
    except (TypeError, ValueError, OverflowError) as error:
        return _failure("bad_argument", f"cannot send the arguments: {error}")
    connections, give_up = 0, None
    while True:
        try:
            return _exchange(path, request, payload, patience, on_progress)
        except TimeoutError:
            return _failure(
                "unavailable",
                f"the saltbridge daemon at {path} has said nothing for {patience:g} s, so the outcome of "
                f"{request['id']} is unknown; see `systemctl status saltbridge`",
            )
        except zmq.ZMQError as error:
            return _failure("unavailable", f"cannot use {path} as the saltbridge socket: {error}")
        except _LostError as lost:
            # Sending the same id again joins the job, so nothing is done twice.
            connections += lost.connected
            if give_up is None or lost.connected:
                give_up = time.monotonic() + (patience if connections else _START_SECONDS)
        if time.monotonic() > give_up or connections > _MOST_CONNECTIONS:
            return _unreachable(path, request["id"] if connections else None)
        time.sleep(_RETRY_SECONDS)


def _exchange(
    path: str,
    request: dict[str, Any],
    payload: bytes,
    patience: float,
    on_progress: Callable[[dict[str, Any]], None],
) -> dict[str, Any]:
    # A context does not survive the fork of `parallel: True`, so none is kept.
    context = zmq.Context()
    try:
        dealer = context.socket(zmq.DEALER)
        dealer.linger = 0
        dealer.handshake_ivl = 0
        monitor = dealer.get_monitor_socket(_EVENTS)
        monitor.linger = 0
        dealer.connect(f"ipc://{path}")
        dealer.send_multipart([b"", payload])
        result = _await_result(dealer, monitor, patience, on_progress)
        dealer.disable_monitor()
        if result.get("changes") and not request.get("test"):
            dealer.linger = _ACK_MILLISECONDS
            dealer.send_multipart([b"", msgpack.packb({"v": _VERSION, "id": request["id"], "ack": True})])
        return result
    finally:
        context.destroy()


def _await_result(
    dealer: zmq.Socket[bytes],
    monitor: zmq.Socket[bytes],
    patience: float,
    on_progress: Callable[[dict[str, Any]], None],
) -> dict[str, Any]:
    poller = zmq.Poller()
    poller.register(dealer, zmq.POLLIN)
    poller.register(monitor, zmq.POLLIN)
    connected = False
    while True:
        ready = dict(poller.poll(int(patience * 1000)))
        if not ready:
            raise TimeoutError
        if dealer in ready:
            reply: dict[str, Any] = msgpack.unpackb(dealer.recv_multipart()[-1], raw=False)
            if "progress" not in reply:
                return reply
            on_progress(reply["progress"])
        elif recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            connected = True
        else:
            dealer.disable_monitor()
            raise _LostError(connected)


def _unreachable(path: str, job: str | None) -> dict[str, Any]:
    # ZeroMQ does not say why it could not connect.
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
            # The daemon hangs up on another user, and never for that reason on root.
            refused, cause = os.geteuid() != 0, "it does not answer"
        except OSError as error:
            refused, cause = isinstance(error, PermissionError), error.strerror or str(error)
    if refused and job is None:
        return _failure("denied", f"the saltbridge daemon at {path} serves only root and its own user")
    comment = (
        f"cannot reach the saltbridge daemon at {path} ({cause}); "
        "start it with `systemctl start saltbridge` or `saltbridge serve`"
    )
    if job is not None:
        comment += (
            f". It went away during {job}; `saltbridge wait {job}` will give the outcome, "
            "or not know the job if it had not begun to act"
        )
    return _failure("unavailable", comment)


def _failure(code: str, comment: str) -> dict[str, Any]:
    return {"result": False, "changes": {}, "comment": comment, "data": {}, "code": code}


def _plain(value: object) -> object:
    """Unwrap Salt's own containers."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not text, a number, a list or a map; quote it")
