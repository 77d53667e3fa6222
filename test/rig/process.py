"""Processes, folders and waits that the rest of the rig is built from."""

import contextlib
import fcntl
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = (REPOSITORY / ".tools").resolve()


def unique(kind):
    """Returns a short name that no other test process uses."""
    return f"{kind}-{secrets.token_hex(4)}"


def missing(what, how):
    """Skips the test. CI must run everything, so there it fails."""
    message = f"{what} is missing: {how}"
    if os.environ.get("CI") == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message, allow_module_level=True)


def needs(program, how):
    """Returns the path of a program, given as a name or a path. `how` says how to get it."""
    return shutil.which(str(program)) or missing(program, how)


def needs_root():
    if os.geteuid() != 0:
        missing("root", "run the tests with sudo")


def run(command, *, check=True, timeout=300, text=True, **options):
    """Runs a command to its end, capturing its output. A failure shows that output."""
    command = [str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command, capture_output=True, text=text, timeout=timeout, **options)
    if check and done.returncode != 0:
        raise RuntimeError(f"{shlex.join(command)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def wait_until(evidence, what="the condition", *, timeout=120, ignoring=()):
    """Returns the first true value of evidence(). Exceptions of the types in `ignoring` mean "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        try:
            if last := evidence():
                return last
        except ignoring as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)


@contextlib.contextmanager
def locked(path):
    """Keeps other test processes out while something shared is built."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def mounts_under(folder):
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines())
    points = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point) for point in points)
    return [point for point in points if Path(point).is_relative_to(folder)]


@contextlib.contextmanager
def scratch(kind="rig"):
    """A temporary folder whose path is short enough for Unix sockets."""
    folder = Path(tempfile.mkdtemp(prefix=f"sb-{kind}-", dir="/tmp")).resolve()
    try:
        yield folder
    finally:
        for point in reversed(mounts_under(folder)):
            run(["umount", "--lazy", point], check=False)
        # Deleting through a bind mount would delete its source.
        if left := mounts_under(folder):
            raise RuntimeError(f"cannot unmount {left}")
        shutil.rmtree(folder)


def remove_cgroup(name, *, children=True):
    """Removes a cgroup from every hierarchy, unless it is in use."""
    root = Path("/sys/fs/cgroup")
    for top in [root / name, *root.glob(f"*/{name}")]:
        for folder in [found[0] for found in os.walk(top, topdown=False)] if children else [top]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


class Process:
    """A background process in a group of its own, writing to a log."""

    def __init__(self, command, log, **options):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self._options = options
        self._child = None

    def start(self):
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )
        return self

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, evidence, what, *, timeout=120, ignoring=(OSError,)):
        """Like wait_until, but gives up as soon as the process ends, and shows its log."""

        def alive_and_evident():
            assert self.running, f"exited {self._child.returncode} before {what}"
            return evidence()

        try:
            return wait_until(alive_and_evident, what, timeout=timeout, ignoring=ignoring)
        except AssertionError as error:
            raise AssertionError(f"{shlex.join(self.command)}: {error}\n{self.output()[-4000:]}") from None

    def wait(self, timeout=120):
        """Returns the exit status."""
        return self._child.wait(timeout)

    def stop(self, timeout=30):
        if self.running:
            self._child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        self.kill()

    def kill(self):
        if self._child is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()
        self._child = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class Server:
    """A context manager that undoes whatever _start() did, even if that failed half way."""

    def _start(self):
        raise NotImplementedError

    def __enter__(self):
        self.cleanup = contextlib.ExitStack()
        try:
            self.folder = self.cleanup.enter_context(scratch(type(self).__name__.lower()))
            self._start()
        except BaseException:
            self.cleanup.close()
            raise
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def spawn(self, name, command, *, graceful=True, **options):
        """Starts a process that ends with this server. Its log is NAME.log in the server's folder."""
        process = Process(command, self.folder / f"{name}.log", **options).start()
        self.cleanup.callback(process.stop if graceful else process.kill)
        return process
