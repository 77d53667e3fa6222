import contextlib
import socket
import struct

import msgpack
import pytest
import zmq

GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(20, b"\0") + bytes(32)
READY = b"\x05READY\x0bSocket-Type" + struct.pack(">I", 6) + b"DEALER"


class RawPeer:
    """Writes ZeroMQ's framing by hand, to send what no library would."""

    greeting = GREETING
    handshake = GREETING + bytes([4, len(READY)]) + READY

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(20)
        self.socket.connect(str(path))

    def send(self, data):
        self.socket.sendall(data)

    def read_to_the_end(self):
        """Returns once the daemon has hung up."""
        received = b""
        with contextlib.suppress(ConnectionResetError):
            while more := self.socket.recv(1 << 16):
                received += more
        return received


class Dealer:
    """One pyzmq connection that outlasts its requests."""

    def __init__(self, path, **options):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        for name, value in {"linger": 0, "rcvtimeo": 60_000, **options}.items():
            setattr(self.socket, name, value)
        self.socket.connect(f"ipc://{path}")

    def send(self, message):
        self.socket.send_multipart([b"", message if isinstance(message, bytes) else msgpack.packb(message)])

    def result(self):
        while "progress" in (reply := msgpack.unpackb(self.socket.recv_multipart()[1])):
            pass
        return reply

    def ask(self, message):
        self.send(message)
        return self.result()


def connector(kind, daemon):
    with contextlib.ExitStack() as peers:

        def connect(**options):
            peer = kind(daemon.socket, **options)
            peers.callback(peer.socket.close)
            return peer

        yield connect


@pytest.fixture
def raw(daemon):
    yield from connector(RawPeer, daemon)


@pytest.fixture
def dealer(daemon):
    yield from connector(Dealer, daemon)
