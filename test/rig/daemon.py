"""The real daemon, and a client that speaks to it with pyzmq."""

import contextlib
import json
import os
import time
import uuid
from pathlib import Path

import msgpack
import yaml
import zmq

from rig.process import REPOSITORY, Process, needs, run


def binary():
    """SALTBRIDGE names another build, such as one with the race detector."""
    return needs(os.environ.get("SALTBRIDGE", REPOSITORY / "bin/saltbridge"), "run `make build`")


def new_id():
    return f"job-{uuid.uuid4().hex[:20]}"


class Result(dict):
    """A result message, whose keys are attributes too. `progress` lists what came before it."""

    progress = ()

    def __getattr__(self, key):
        if key not in ("id", "result", "changes", "comment", "data", "code", "warnings"):
            raise AttributeError(key)
        return self.get(key)


class Pending:
    """A request on a connection of its own. Closing it is a caller that goes away."""

    def __init__(self, socket, request):
        self.id = request["id"]
        self.request = request
        self.progress = []
        self._dealer = zmq.Context.instance().socket(zmq.DEALER)
        self._dealer.linger = 0
        self._dealer.connect(f"ipc://{socket}")
        self.send(request)

    def send(self, message):
        self._dealer.send_multipart([b"", msgpack.packb({"v": 1, **message}, default=os.fspath)])

    def _receive(self, deadline):
        left = deadline - time.monotonic()
        assert left > 0 and self._dealer.poll(left * 1000), (
            f"no answer to {self.request}; saw {self.progress[-3:]}"
        )
        reply = msgpack.unpackb(self._dealer.recv_multipart()[-1])
        if "progress" in reply:
            self.progress.append(reply["progress"])
        return reply

    def wait_for_progress(self, text, timeout=120):
        deadline = time.monotonic() + timeout
        while not any(text in progress["message"] for progress in self.progress):
            reply = self._receive(deadline)
            assert "progress" in reply, f"ended before reporting {text!r}: {reply}"

    def result(self, *, ack=True, timeout=600):
        """It does not send the request again after a restart of the daemon: see Client.resend."""
        deadline = time.monotonic() + timeout
        with contextlib.closing(self):
            while "progress" in (reply := self._receive(deadline)):
                pass
            if ack and reply["changes"] and not self.request.get("test"):
                self._dealer.linger = 2000
                self.send({"id": self.id, "ack": True})
        result = Result(reply)
        result.progress = self.progress
        return result

    def close(self):
        self._dealer.close()


class Client:
    def __init__(self, socket):
        self.socket = Path(socket)

    def begin(self, fun, name=None, *, test=False, envelope=None, **args):
        """Sends a call. `envelope` sets the request's own keys: id, async, state, run, triggered."""
        if name is not None:
            args["name"] = name
        return Pending(
            self.socket, {"id": new_id(), "fun": fun, "args": args, "test": test, **(envelope or {})}
        )

    def resend(self, pending):
        """Does what a real caller does when the daemon has restarted."""
        pending.close()
        return Pending(self.socket, pending.request)

    def call(self, fun, name=None, *, ack=True, **args):
        return self.begin(fun, name, **args).result(ack=ack)

    def ok(self, fun, name=None, **args):
        """A call that must not fail."""
        result = self.call(fun, name, **args)
        assert result.result is not False, f"{result.code}: {result.comment}"
        return result

    def fails_late(self, fun, name=None, *, saying, timeout=1, **args):
        """A call that waits in vain. Its timeout doubles until it gets far enough to say why."""
        while True:
            result = self.call(fun, name, timeout=timeout, **args)
            assert result.result is False, result
            if saying in result.comment:
                return result
            assert timeout < 30, f"no {saying!r} in {result.comment!r}"
            timeout *= 2


class Daemon(Client):
    """`prefix` starts it inside a namespace. `config` adds to a file whose every path is the test's own."""

    def __init__(self, folder, config=None, prefix=(), env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = {
            "socket": self.folder / "sock",
            "state_dir": self.folder / "state",
            "log_level": "debug",
            "docker_host": f"unix://{self.folder}/no-docker.sock",
            "containerd_address": self.folder / "no-containerd.sock",
            "kubeconfig": self.folder / "no-kubeconfig",
            **(config or {}),
        }
        super().__init__(self.config["socket"])
        self.state_dir = Path(self.config["state_dir"])
        self.config_file = self.folder / "config.yaml"
        self.prefix = list(prefix)
        self.env = {**os.environ, "DOCKER_CONFIG": self.folder / "docker-config", **(env or {})}
        self.env = {key: str(value) for key, value in self.env.items()}
        self.write_config()
        command = [*self.prefix, binary(), "serve", "--config", self.config_file]
        self.process = Process(command, self.folder / "daemon.log", env=self.env)

    def write_config(self):
        self.config_file.write_text(yaml.safe_dump(json.loads(json.dumps(self.config, default=os.fspath))))

    def start(self):
        self.write_config()
        before = self.log().count("msg=listening")
        self.process.start()
        self.process.wait_for(lambda: self.log().count("msg=listening") > before, "the daemon to listen")
        return self

    def stop(self):
        self.process.stop(timeout=90)

    def kill(self):
        self.process.kill()

    def restart(self):
        self.stop()
        return self.start()

    @property
    def pid(self):
        return self.process.pid

    def log(self):
        return self.process.output() if self.process.log.exists() else ""

    def command(self, *words):
        """The command line with this daemon's configuration; add --local to go without the daemon."""
        return [*self.prefix, binary(), *words, "--config", self.config_file]

    def cli(self, *words, **options):
        return run(self.command(*words), check=False, env=self.env, **options)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        for sign in ("WARNING: DATA RACE", "panicked", "\npanic: "):
            assert sign not in self.log(), self.log()[self.log().find(sign) :][:6000]
