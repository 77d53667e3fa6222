"""Whatever one peer does, the others are served."""

import os
import struct
import sys

import msgpack
import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from rig.process import needs_root, run, wait_until

TERABYTE = struct.pack(">Q", 1 << 40)
NOBODY = 65534


def ping(number=0):
    return {"v": 1, "id": f"job-{number}", "fun": "ping"}


def assert_served(daemon):
    # Sooner than the 30 s after which the daemon drops a stalled peer.
    assert daemon.begin("ping").result(timeout=20).result is True


def test_silent_connections(daemon, raw):
    for _ in range(50):
        raw()
    assert_served(daemon)


@pytest.mark.parametrize("length", [1, 10, 63, 65, 70])
def test_a_truncated_handshake(daemon, raw, length):
    lingering, leaving = raw(), raw()
    for peer in lingering, leaving:
        peer.send(peer.handshake[:length])
    leaving.socket.close()
    assert_served(daemon)


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(b"\x06" + TERABYTE, id="oversized"),
        pytest.param(b"\x04\x00", id="empty"),
        pytest.param(b"\x04\x03\xffRE", id="name past the end"),
        pytest.param(b"\x04\x0c\x05READY\x01a\xff\xff\xff\xff", id="property past the end"),
    ],
)
def test_a_malformed_handshake(daemon, raw, command):
    peer = raw()
    peer.send(peer.greeting + command)
    peer.read_to_the_end()
    assert_served(daemon)


def test_an_oversized_header_is_refused_in_words(daemon, raw):
    peer = raw()
    peer.send(peer.handshake + b"\x01\x00" + b"\x02" + TERABYTE)
    assert b"more than the limit of 8 MiB" in peer.read_to_the_end()
    assert_served(daemon)


def test_a_message_of_endless_frames(daemon, raw):
    peer = raw()
    peer.send(peer.handshake + b"\x01\x00" * 1000)
    peer.read_to_the_end()
    assert_served(daemon)


def test_a_client_that_never_reads(daemon, dealer):
    deaf = dealer(rcvhwm=1, sndhwm=10, rcvbuf=4096, sndtimeo=1000)
    with pytest.raises(zmq.Again):  # the daemon's answers have backed up, and it has stopped reading
        for number in range(100_000):
            deaf.send(ping(number))
    assert_served(daemon)


def test_heartbeats_are_answered_while_a_call_runs(daemon, dealer, held, short_tmp):
    beating = dealer(heartbeat_ivl=1, heartbeat_timeout=20_000)
    monitor = beating.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    args = {"name": str(short_tmp / "tool"), **held.args}
    beating.send({"v": 1, "id": "job-slow", "fun": "extract", "args": args})
    held.reached()
    for number in range(200):
        assert beating.ask(ping(number))["id"] == f"job-{number}"
    assert_served(daemon)
    held.release()
    assert beating.result()["result"] is True
    assert not monitor.poll(0), recv_monitor_message(monitor)
    assert "refused" not in daemon.log()
    beating.socket.disable_monitor()
    monitor.close()


def test_a_heartbeat_gets_its_context_back(raw):
    peer = raw()
    peer.send(peer.handshake + b"\x04\x0a\x04PING\x00\x00abc")
    received = b""
    while b"\x04PONGabc" not in received:
        received += (more := peer.socket.recv(4096))
        assert more


def test_peers_that_leave_take_their_descriptors_with_them(daemon, raw):
    def descriptors():
        return len(os.listdir(f"/proc/{daemon.pid}/fd"))

    before = descriptors()
    for length in range(0, 100, 4):
        peer = raw()
        payload = msgpack.packb(ping(length))
        peer.send((peer.handshake + b"\x01\x00\x00" + bytes([len(payload)]) + payload)[: length + 30])
        peer.socket.close()
    assert_served(daemon)
    wait_until(lambda: descriptors() <= before, "the descriptors to be closed", timeout=20)


def test_another_user_is_refused_even_when_the_socket_is_open_to_all(daemon):
    needs_root()
    assert daemon.socket.stat().st_mode & 0o777 == 0o600
    for path in daemon.folder.parent, daemon.folder, daemon.socket:
        path.chmod(0o777)
    script = f"""
import os, msgpack, zmq, zmq.utils.monitor
dealer = zmq.Context().socket(zmq.DEALER)
os.setuid({NOBODY})
monitor = dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED)
dealer.connect("ipc://{daemon.socket}")
dealer.send_multipart([b"", msgpack.packb({ping()})])
print(zmq.utils.monitor.recv_monitor_message(monitor)["event"] == zmq.EVENT_DISCONNECTED, flush=True)
os._exit(0)
"""
    assert run([sys.executable, "-c", script], timeout=60).stdout == "True\n"
    assert f"uid {NOBODY}" in daemon.log()
    assert_served(daemon)
