"""Installs six programs from four images: saltbridge under real Salt, and its peers, in turn.

Usage: python -m bench.bench_extract [ROUNDS]
"""

import collections
import contextlib
import hashlib
import itertools
import json
import os
import shutil
import statistics
import sys
import time

from bench import workload

from rig.daemon import Daemon
from rig.docker import Docker
from rig.netns import Namespace
from rig.process import TOOLS, needs, needs_root, scratch
from rig.registry import Registry
from rig.salt import Minion

# The case, the peer, and the least that the peer's time divided by saltbridge's should be.
TARGETS = [
    ("nothing local", "baseline formula", 6),
    ("nothing local", "crane export", 2.5),
    ("in Docker", "baseline formula", 1.5),
    ("staged earlier", "cp + sync", 0.5),
    ("converged", "baseline formula", 50),
]


class Bench:
    def __init__(self, stack):
        self.crane = needs(TOOLS / "kubernetes-1.34/bin/crane", "run `make tools`")
        self.folder = stack.enter_context(scratch("bench"))
        self.netns = stack.enter_context(Namespace())
        self.registry = stack.enter_context(Registry(self.netns))
        self.docker = stack.enter_context(Docker(self.netns))
        self.daemon = Daemon(
            self.folder / "daemon", {"docker_host": self.docker.host, "log_level": "info"}, self.netns.prefix
        )
        stack.enter_context(self.daemon)
        self.minion = Minion(self.folder / "minion", self.daemon.socket)
        built, self.wanted = workload.build()
        self.references = {name: self.registry.push(f"{name}:1", image) for name, image in built.items()}
        compressed = sum(len(layer.data) for layer in {x for image in built.values() for x in image.layers})
        print(f"{len(built)} images, {compressed / workload.MIB:.0f} MiB compressed", flush=True)
        self.out, self.tmp = self.folder / "out", self.folder / "tmp"
        self.times = collections.defaultdict(list)

    def staged_state(self):
        files = [{"image": self.references[w.repository], "source": w.source} for w in self.wanted]
        return {"stage": {"saltbridge.staged": [{"files": files}]}}

    def saltbridge_formula(self):
        states = self.staged_state()
        for w in self.wanted:
            arguments = [{"image": self.references[w.repository]}, {"source": w.source}, {"mode": "0751"}]
            states[str(self.out / w.name)] = {"saltbridge.extracted": arguments}
        return states

    def baseline_formula(self):
        """One container for each directory of an image, then one file.managed for each file."""
        states = {}
        for (repository, _), group in itertools.groupby(
            self.wanted, lambda w: (w.repository, os.path.dirname(w.source))
        ):
            sources = [w.source for w in group]
            words = ("run", "--rm", "--network=none", "-v", f"{self.tmp}:/out", "--entrypoint", "cp")
            command = self.docker.command(*words, self.references[repository], *sources, "/out/")
            states[f"copy {sources[0]}"] = {"cmd.run": [{"name": " ".join(command)}]}
        for w in self.wanted:
            arguments = [{"source": str(self.tmp / w.name)}, {"mode": "0751"}]
            states[str(self.out / w.name)] = {"file.managed": arguments}
        return states

    def apply(self, states):
        """Returns the sum of the states' durations, and how many reported changes."""
        ordered = {
            name: {fun: [*arguments, {"order": order}] for fun, arguments in state.items()}
            for order, (name, state) in enumerate(states.items(), 1)
        }
        os.sync()
        results = self.minion.apply("#!json\n" + json.dumps(ordered))
        assert not results.failed, results.failed
        return sum(state["duration"] for state in results.values()) / 1000, len(results.changed)

    def shell(self, script):
        os.sync()
        start = time.perf_counter()
        self.netns.run(["bash", "-euo", "pipefail", "-c", script], env=self.daemon.env)
        return time.perf_counter() - start

    def crane_script(self):
        lines = []
        for repository, reference in self.references.items():
            paths = " ".join(w.source[1:] for w in self.wanted if w.repository == repository)
            lines.append(f"{self.crane} export {reference} - | tar -xC {self.out} --xform='s|.*/||' {paths}")
        return "\n".join(lines)

    def record(self, case, way, seconds):
        for w in self.wanted:
            actual = hashlib.sha256((self.out / w.name).read_bytes()).hexdigest()
            assert actual == w.sha256, f"{way} gave other bytes for {w.name}"
        self.times[case, way].append(seconds)
        print(f"  {case:15} {way:17} {seconds:7.3f} s", flush=True)

    def empty(self, *folders):
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()

    def start_afresh(self):
        self.daemon.stop()
        shutil.rmtree(self.daemon.state_dir)
        self.daemon.start()
        self.empty(self.out)

    def without_network(self, states):
        before = len(self.registry.requests())
        outcome = self.apply(states)
        assert len(self.registry.requests()) == before, "the registry was asked"
        return outcome

    def round(self):
        ours, baseline = self.saltbridge_formula(), self.baseline_formula()
        self.docker.cli("image", "prune", "--all", "--force")
        self.start_afresh()
        self.record("nothing local", "saltbridge", self.apply(ours)[0])
        seconds, changes = self.without_network(ours)
        assert changes == 0
        self.record("converged", "saltbridge", seconds)

        self.start_afresh()
        self.apply(self.staged_state())
        self.record("staged earlier", "saltbridge", self.without_network(ours)[0])

        self.empty(self.out)
        self.record("nothing local", "crane export", self.shell(self.crane_script()))

        self.empty(self.out, self.tmp)
        self.record("nothing local", "baseline formula", self.apply(baseline)[0])
        self.record("converged", "baseline formula", self.apply(baseline)[0])
        self.empty(self.out, self.tmp)
        self.record("in Docker", "baseline formula", self.apply(baseline)[0])

        self.empty(self.out)
        self.record(
            "staged earlier", "cp + sync", self.shell(f"cp {self.tmp}/* {self.out}; sync {self.out}/*")
        )

        self.start_afresh()
        self.record("in Docker", "saltbridge", self.without_network(ours)[0])

    def report(self):
        print(
            "\n| Case | saltbridge | Peer | Peer's time | Peer / saltbridge | Target |\n" + "|---" * 6 + "|"
        )
        for case, peer, target in TARGETS:
            ours, theirs = (statistics.median(self.times[case, way]) for way in ("saltbridge", peer))
            verdict = "met" if theirs / ours >= target else "MISSED"
            times = f"{ours:.3f} s | {peer} | {theirs:.2f} s"
            print(f"| {case} | {times} | {theirs / ours:.2f} | {target}, {verdict} |")


def main():
    needs_root()
    with contextlib.ExitStack() as stack:
        bench = Bench(stack)
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            print(f"round {number + 1}, load {os.getloadavg()[0]:.1f}", flush=True)
            bench.round()
        bench.report()


if __name__ == "__main__":
    main()
