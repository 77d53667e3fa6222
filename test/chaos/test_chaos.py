"""Installs and container runs under random kills.

CHAOS_SEED fixes what is called and what is killed when; the machine's timing still varies.
CHAOS_COUNT is the number of calls, and CHAOS_RESTARTS that of the restarts of each engine.
"""

import contextlib
import hashlib
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import images
from rig.chaos import CALLER, DAEMON, ENGINE, LOCAL, Chaos
from rig.engines import IMAGE, Engine
from rig.process import mounts_under, wait_until

SEED = int(os.environ.get("CHAOS_SEED") or 1)
COUNT = int(os.environ.get("CHAOS_COUNT") or 200)
RESTARTS = int(os.environ.get("CHAOS_RESTARTS") or 1)
CALLERS = 4
FILES = [f"{folder}/{number}" for folder in ("bin", "lib") for number in range(4)]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Version:
    def __init__(self, folder, number):
        contents = {name: random.Random(f"{number} {name}").randbytes(256 << 10) for name in FILES}
        layer = [images.file(f"d/{name}", content) for name, content in contents.items()]
        self.image = f"oci:{images.Image(layer, compression=None).write_layout(folder / f'image-{number}')}"
        self.hashes = {name: sha256(content) for name, content in contents.items()}


class Caller:
    """One formula's calls, one after another."""

    def __init__(self, chaos, folder, versions):
        self.chaos, self.folder, self.versions = chaos, folder, versions
        self.installed = folder / "installed"
        self.installs = 0
        self.runs = {}
        (folder / "marks").mkdir(parents=True)

    def install(self, victim, moment, same_id):
        self.installs += 1
        version = self.versions[self.installs % len(self.versions)]
        args = {"name": str(self.installed), "image": version.image, "source": "/d"}
        done = self.chaos.call("extract", args, victim=victim, moment=moment, same_id=same_id)
        assert done.result is True, (victim, done)
        assert self.hashes() == version.hashes
        reported = {name: done.changes.get(f"{self.installed}/{name}", {}).get("new", {}) for name in FILES}
        assert {name: new.get("sha256") for name, new in reported.items()} == version.hashes, (victim, done)

    def hashes(self):
        return {name: sha256((self.installed / name).read_bytes()) for name in FILES}

    def run(self, victim, moment, same_id, engine, code):
        name = f"{self.folder.name}-{len(self.runs)}"
        # Only `once` keeps a call with a new id from being a new run.
        once = victim == LOCAL or not same_id
        code, result = (0 if once else code), self.folder / f"result-{name}"
        script = f"echo >>/marks/{name}; echo begun; sleep 0.1; echo {name} | tee /volume/result; exit {code}"
        args = {
            "name": name,
            "image": IMAGE,
            "runtime": engine.name,
            "once": once,
            "command": ["sh", "-c", script],
        }
        args |= {"binds": f"{self.folder}/marks:/marks", "collect": f"/volume/result:{result}"}
        engine_was_away = self.chaos.watch(engine)
        done = self.chaos.call(
            "run_container", args, victim=victim, moment=moment, engine=engine, same_id=same_id
        )
        self.runs[name] = starts = self.starts(name)
        if engine_was_away():
            # The first of two calls may have failed honestly, which lets the second run again.
            assert starts <= (2 if once and victim in (CALLER, LOCAL) else 1), (victim, done)
            if done.result is False:
                assert not result.exists()
                return
        else:
            assert starts == 1, (victim, done)
        assert (done.result, done.changes.get("exit_code")) == (code == 0, code), (victim, done)
        admits_a_gap = engine_was_away() and done.data.get("log_complete") is False
        assert admits_a_gap or done.changes.get("stdout") == f"begun\n{name}", (victim, done)
        assert list(done.changes.get("collected", {})) == [str(result)] * (code == 0), (victim, done)
        assert result.read_text() == f"{name}\n" if code == 0 else not result.exists()

    def starts(self, name):
        mark = self.folder / "marks" / name
        return len(mark.read_text()) if mark.exists() else 0


def schedule(engines):
    """Returns each caller's calls. An engine is restarted during some."""
    dice = random.Random(SEED)
    restarts = dict(zip(dice.sample(range(COUNT), len(engines) * RESTARTS), engines * RESTARTS, strict=True))
    calls = []
    for number in range(COUNT):
        [victim] = dice.choices([None, DAEMON, CALLER, LOCAL], [4, 3, 2, 1])
        kill = {"victim": victim, "moment": dice.random(), "same_id": dice.random() < 0.5}
        if number in restarts:
            calls.append((Caller.run, kill | {"victim": ENGINE, "engine": restarts[number], "code": 0}))
        elif dice.random() < 0.5:
            calls.append((Caller.install, kill))
        else:
            calls.append(
                (Caller.run, kill | {"engine": dice.choice(engines), "code": dice.choice([0, 0, 7])})
            )
    return [calls[first::CALLERS] for first in range(CALLERS)]


def read_until(finished, callers, versions):
    """Returns how many files it read, each of them whole."""
    reads = 0
    while not finished.wait(0.05):
        for caller in callers:
            with contextlib.suppress(FileNotFoundError):
                for name, found in caller.hashes().items():
                    assert found in [version.hashes[name] for version in versions], f"{name} was partial"
                    reads += 1
    return reads


def shims(engine):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            words = path.read_text(errors="replace").split("\0")
            if "containerd-shim" in words[0] and engine.server.address in words:
                found.append(" ".join(words))
    return found


def runc_containers(engine):
    """Returns those that runc has for the engine, also if containerd has forgotten them."""
    found = []
    for path in Path("/run/containerd/runc").glob("*/saltbridge-*/state.json"):
        with contextlib.suppress(OSError):
            if str(engine.server.folder) in path.read_text():
                found.append(path.parent.name)
    return found


def test_nothing_is_partial_lost_doubled_or_left(docker, containerd, short_tmp):
    print(f"CHAOS_SEED={SEED} CHAOS_COUNT={COUNT}")
    engines = [Engine(docker), Engine(containerd)]
    versions = [Version(short_tmp, number) for number in range(3)]
    with engines[0].daemon(short_tmp / "daemon", **engines[1].config) as daemon:
        chaos, finished = Chaos(daemon), threading.Event()
        callers = [Caller(chaos, short_tmp / f"caller{number}", versions) for number in range(CALLERS)]

        def work(caller, calls):
            try:
                for action, options in calls:
                    if not finished.is_set():
                        action(caller, **options)
            except BaseException:
                finished.set()
                raise

        with ThreadPoolExecutor(CALLERS + 1) as pool:
            reads = pool.submit(read_until, finished, callers, versions)
            try:
                list(pool.map(work, callers, schedule(engines)))
            finally:
                finished.set()
        print(f"killed {dict(chaos.kills)}; read {reads.result()} files meanwhile")
        assert chaos.kills[ENGINE] == len(engines) * RESTARTS
        assert chaos.kills[DAEMON] and chaos.kills[CALLER] and chaos.kills[LOCAL] and reads.result()

        # A container whose creation outlasted a daemon is the next run's to remove.
        for engine in engines:
            daemon.ok("run_container", "last", image=IMAGE, command="true", runtime=engine.name)
        wait_until(
            lambda: not list((daemon.state_dir / "jobs/open").iterdir()), "all jobs to end", timeout=60
        )
        described = docker.cli("ps", "--all", "--format={{.Names}} {{.Status}} {{.Labels}}")
        assert [engine.leftovers() for engine in engines] == [[], []], described
        wait_until(lambda: not shims(engines[1]), f"the end of {shims(engines[1])}", timeout=30)
        assert runc_containers(engines[1]) == []
        assert mounts_under(short_tmp) == []
        for pattern in (
            "**/.saltbridge-*",
            "daemon/state/install/pending/*",
            "daemon/state/jobs/kept/*/*/",
            "**/once/.*",
        ):
            assert list(short_tmp.glob(pattern)) == []
        for caller in callers:
            assert {name: caller.starts(name) for name in caller.runs} == caller.runs, "one started late"
