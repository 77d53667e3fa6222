"""
The connection to the saltbridge daemon. Formulas use ``saltbridge``, not this.

salt-ssh brings no pyzmq to its targets, so this speaks the little of ZeroMQ's
protocol that one DEALER on a Unix socket needs: https://rfc.zeromq.org/spec/23/
"""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import msgpack

_VERSION = 1
# A daemon that is just starting gets this long; a stopped one must fail fast.
_START_SECONDS = 0.5
_RETRY_SECONDS = 0.05
# A request that kills each daemon it reaches must not be sent for ever.
_MOST_CONNECTIONS = 100
_ACK_SECONDS = 2

# The signature, version 3.0 and the mechanism, padded to a greeting's size.
_GREETING = (b"\xff" + bytes(8) + b"\x7f" + b"\x03\x00" + b"NULL").ljust(64, b"\0")
_READY = b"\x05READY" + b"\x0bSocket-Type" + b"\0\0\0\x06DEALER"
# A frame's flags.
_MORE, _LONG, _COMMAND = 1, 2, 4
_LARGEST_FRAME = 1 << 30


class _LostError(Exception):
    """The connection ended, or was never made."""

    def __init__(self, cause: OSError, greeted: bool) -> None:
        self.cause, self.greeted = cause, greeted


def call(
    path: str, request: dict[str, Any], patience: float, on_progress: Callable[[dict[str, Any]], None]
) -> dict[str, Any]:
    """
    Send one request and return its result, which may be a failure of this
    client's own. ``patience`` is how many seconds the daemon may be silent, or
    away, once the call has begun. ``absent`` marks a daemon that was never reached.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.ping  # which calls this
    """
    try:
        payload = msgpack.packb({"v": _VERSION, **request}, default=_plain, use_bin_type=True)
    except _UnsendableError as error:
        return _failure("bad_argument", f"cannot send the arguments: {error}")
    except (TypeError, ValueError, OverflowError, RecursionError):
        # msgpack's own words may quote a value.
        return _failure(
            "bad_argument", "cannot send the arguments: they hold text that is not UTF-8, or nest too deeply"
        )
    connections, began, last_greeted = 0, time.monotonic(), None
    while True:
        try:
            return _exchange(path, request, payload, patience, on_progress)
        except socket.timeout:
            return _failure(
                "unavailable",
                f"the saltbridge daemon at {path} has said nothing for {patience:g} s, so the outcome of "
                f"{request['id']} is unknown; see `systemctl status saltbridge`",
            )
        except _LostError as lost:
            cause = lost.cause
            if lost.greeted:
                # Sending the same id again joins the job, so nothing is done twice.
                connections, last_greeted = connections + 1, time.monotonic()
        # A full backlog means a daemon that is there, and busy.
        is_there = connections or isinstance(cause, BlockingIOError)
        waited = time.monotonic() - (last_greeted or began)
        if waited > (patience if is_there else _START_SECONDS) or connections > _MOST_CONNECTIONS:
            return _unreachable(path, cause, request["id"] if connections else None)
        time.sleep(_RETRY_SECONDS)


def _exchange(
    path: str,
    request: dict[str, Any],
    payload: bytes,
    patience: float,
    on_progress: Callable[[dict[str, Any]], None],
) -> dict[str, Any]:
    greeted = False
    try:
        with socket.socket(socket.AF_UNIX) as daemon, daemon.makefile("rb") as replies:
            daemon.settimeout(patience)
            daemon.connect(path)
            _shake_hands(daemon, replies)
            greeted = True
            # The daemon says why before it hangs up on a request that is far too large.
            with contextlib.suppress(ConnectionError):
                _send(daemon, payload)
            while "progress" in (reply := _receive(replies)):
                on_progress(reply["progress"])
            if reply.get("changes") and not request.get("test"):
                daemon.settimeout(_ACK_SECONDS)
                # Without it, the next call reports the changes again.
                with contextlib.suppress(OSError):
                    _send(daemon, msgpack.packb({"v": _VERSION, "id": request["id"], "ack": True}))
            return reply
    except socket.timeout:
        raise
    except OSError as error:
        raise _LostError(error, greeted) from None


def _shake_hands(daemon: socket.socket, replies: BinaryIO) -> None:
    daemon.sendall(_GREETING + _frame(_COMMAND, _READY), socket.MSG_NOSIGNAL)
    greeting = _read(replies, len(_GREETING))
    if greeting[0] != _GREETING[0] or not _read_frame(replies)[1].startswith(b"\x05READY"):
        raise OSError("something else listens there")


def _send(daemon: socket.socket, payload: bytes) -> None:
    daemon.sendall(_frame(_MORE, b"") + _frame(0, payload), socket.MSG_NOSIGNAL)


def _receive(replies: BinaryIO) -> dict[str, Any]:
    while True:
        flags, body = _read_frame(replies)
        if not flags & (_MORE | _COMMAND):
            reply: dict[str, Any] = msgpack.unpackb(body, raw=False)
            return reply


def _frame(flags: int, body: bytes) -> bytes:
    if len(body) < 256:
        return bytes([flags, len(body)]) + body
    return bytes([flags | _LONG]) + len(body).to_bytes(8, "big") + body


def _read_frame(replies: BinaryIO) -> tuple[int, bytes]:
    (flags,) = _read(replies, 1)
    size = int.from_bytes(_read(replies, 8 if flags & _LONG else 1), "big")
    if size > _LARGEST_FRAME:
        raise OSError("its answer is malformed")
    return flags, _read(replies, size)


def _read(replies: BinaryIO, size: int) -> bytes:
    data = replies.read(size)
    if len(data) < size:
        raise ConnectionResetError
    return data


def _unreachable(path: str, error: OSError, job: str | None) -> dict[str, Any]:
    hung_up = isinstance(error, (ConnectionResetError, BrokenPipeError))
    # The daemon hangs up on another user, and never for that reason on root.
    if job is None and (isinstance(error, PermissionError) or (hung_up and os.geteuid() != 0)):
        return _failure("denied", f"the saltbridge daemon at {path} serves only root and its own user")
    cause = "it does not answer" if hung_up else error.strerror or str(error)
    comment = (
        f"cannot reach the saltbridge daemon at {path} ({cause}); "
        "start it with `systemctl start saltbridge` or `saltbridge serve`"
    )
    if job is not None:
        comment += (
            f". It went away during {job}; `saltbridge wait {job}` will give the outcome, "
            "or not know the job if it had not begun to act"
        )
    return {**_failure("unavailable", comment), "absent": job is None}


def _failure(code: str, comment: str) -> dict[str, Any]:
    return {"result": False, "changes": {}, "comment": comment, "data": {}, "code": code}


class _UnsendableError(TypeError):
    """Its text holds no value."""


def _plain(value: object) -> object:
    """Unwrap Salt's own containers."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    if isinstance(value, int):
        raise _UnsendableError("a number has more than 64 bits; quote it")
    raise _UnsendableError(f"a {type(value).__name__} is not text, a number, a list or a map; quote it")
