"""The daemon dies between creating a container and hearing that it has started."""

import contextlib
import select
import socket
import socketserver
import threading

import pytest

from rig.engines import Engine
from rig.runtimes import PODMAN


class Relay(socketserver.ThreadingUnixStreamServer):
    """Passes everything on to Docker, apart from the first request to start a container."""

    daemon_threads = True

    def __init__(self, path, docker):
        super().__init__(str(path), RelayHandler)
        self.docker, self.swallowed = docker, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(OSError):
            engine.connect(str(self.server.docker.socket))
            other = {self.request: engine, engine: self.request}
            while data := (sender := select.select(list(other), [], [])[0][0]).recv(65536):
                if b"/start HTTP" in data and not self.server.swallowed.is_set():
                    self.server.swallowed.set()
                else:
                    other[sender].sendall(data)


@pytest.mark.parametrize(("restart", "code", "starts"), [(False, None, 1), (True, "interrupted", 0)])
def test_it_is_started_only_if_docker_cannot_have_forgotten_a_start(
    docker, gate, short_tmp, restart, code, starts
):
    if PODMAN:  # Its containers outlive its service.
        code, starts = None, 1
    engine = Engine(docker)
    gate.open()
    with (
        Relay(short_tmp / "relay", docker) as relay,
        engine.daemon(short_tmp / "daemon", docker_host=f"unix://{short_tmp}/relay") as daemon,
    ):
        pending = daemon.begin("run_container", "test", **gate.args())
        assert relay.swallowed.wait(60)
        daemon.kill()
        if restart:
            docker.restart()
        done = daemon.start().resend(pending).result()
    assert (done.code, gate.starts(), engine.leftovers()) == (code, starts, []), done
