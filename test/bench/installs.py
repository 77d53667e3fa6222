"""The ways to install the workload's six programs: saltbridge under real Salt, and its peers."""

import collections
import hashlib
import itertools
import json
import os
import re
import shutil
import statistics
import time
from pathlib import Path

from bench import limits, workload
from bench.minion import packaged_minion

from rig.daemon import Daemon
from rig.docker import Docker
from rig.process import TOOLS, needs, scratch

MEMORY_TARGET_MIB = 150


class Installs:
    """Runs in `netns`, from where `registry` is reached at `address`."""

    def __init__(self, stack, netns, registry, address):
        self.crane = needs(TOOLS / "kubernetes-1.34/bin/crane", "run `make tools`")
        self.folder = stack.enter_context(scratch("bench"))
        self.netns, self.registry = netns, registry
        self.docker = stack.enter_context(Docker(netns))
        config = {"docker_host": self.docker.host, "log_level": "info"}
        trust = {"SSL_CERT_FILE": registry.ca} if registry.ca else {}
        self.daemon = stack.enter_context(Daemon(self.folder / "daemon", config, netns.prefix, trust))
        self.minion = packaged_minion(self.folder / "minion", self.daemon.socket)
        built, self.wanted = workload.build()
        for name, image in built.items():
            registry.push(f"{name}:1", image)
        self.url = f"{'https' if registry.ca else 'http'}://{address}"
        self.references = {name: f"{address}/{name}:1" for name in built}
        self.layers = {name: image.layers for name, image in built.items()}
        compressed = sum(len(layer.data) for layer in set().union(*self.layers.values()))
        print(f"{len(built)} images, {compressed / workload.MIB:.0f} MiB compressed", flush=True)
        self.out, self.tmp = self.folder / "out", self.folder / "tmp"
        self.unpacker = limits.build("unpack", self.folder)
        self.times = collections.defaultdict(list)
        self.peak_mib = 0

    def staged_files(self):
        return [{"image": self.references[w.repository], "source": w.source} for w in self.wanted]

    def saltbridge_formula(self, copy=False):
        states = {"stage": {"saltbridge.staged": [{"files": self.staged_files()}]}}
        for w in self.wanted:
            arguments = [{"image": self.references[w.repository]}, {"source": w.source}, {"mode": "0751"}]
            if copy:
                arguments.append({"copy": True})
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
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        self.peak_mib = max(self.peak_mib, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024)
        self.note(case, way, seconds)

    def note(self, case, way, seconds):
        self.times[case, way].append(seconds)
        print(f"  {case:15} {way:17} {seconds:7.3f} s", flush=True)

    def median(self, case, way="saltbridge"):
        return statistics.median(self.times[case, way])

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

    def with_nothing_local(self):
        """Times saltbridge, and then the machine alone on the same bytes."""
        self.docker.cli("image", "prune", "--all", "--force")
        self.start_afresh()
        self.record("nothing local", "saltbridge", self.apply(self.saltbridge_formula())[0])
        layers = list((self.daemon.state_dir / "images/blobs").iterdir())
        self.note("limit", "CPU", limits.cpu_seconds(self.unpacker, layers))
        self.note("limit", "transfer", self.transfer_seconds(layers))
        self.note("limit", "disk", limits.disk_seconds([self.out / w.name for w in self.wanted], self.tmp))

    def transfer_seconds(self, layers):
        """The CPU that it takes to send and receive the layers. The servers share the cores."""
        digests = {layer.name.replace("-", ":") for layer in layers}
        urls = {
            layer.digest: f"{self.url}/v2/{repository}/blobs/{layer.digest}"
            for repository, stack in self.layers.items()
            for layer in stack
            if layer.digest in digests
        }
        command = [needs("curl", "apt-get install curl"), "--fail", "--silent", "--noproxy", "*"]
        if self.registry.ca:
            command += ["--cacert", self.registry.ca]
        for url in urls.values():
            command += ["--output", os.devnull, url]
        return limits.busy_seconds(lambda: self.netns.run(command))

    def with_crane(self):
        self.empty(self.out)
        self.record("nothing local", "crane export", self.shell(self.crane_script()))

    def with_baseline(self, case):
        self.empty(self.out, self.tmp)
        self.record(case, "baseline formula", self.apply(self.baseline_formula())[0])

    def least_with_nothing_local(self):
        """Computing and writing the programs once can overlap."""
        cpu, transfer, disk = (self.median("limit", part) for part in ("CPU", "transfer", "disk"))
        cores = len(os.sched_getaffinity(0))
        print(f"\nOn {cores} cores, inflating and hashing take {cpu:.2f} s of CPU,", end=" ")
        print(f"and the transfer {transfer:.2f} s.", end=" ")
        print(f"Writing the programs once takes the disk {disk:.2f} s.")
        return max((cpu + transfer) / cores, disk)

    def report(self, targets, least):
        """A target is a case, a peer, and the least ratio. `least` has the machine's limit for some cases."""
        print("\n| Case | saltbridge | Range | The limit | Peer | Peer's time | Peer / saltbridge | Target |")
        print("|---" * 8 + "|")
        for case, peer, target in targets:
            ours, theirs, samples = self.median(case), self.median(case, peer), self.times[case, "saltbridge"]
            verdict = "met" if theirs / ours >= target else "MISSED"
            if verdict == "MISSED" and case in least:
                verdict += f"; the limit allows {theirs / least[case]:.1f}"
            cells = [
                case,
                f"{ours:.3f} s",
                f"{min(samples):.3f} to {max(samples):.3f}",
                f"{least[case]:.3f} s" if case in least else "",
                peer,
                f"{theirs:.2f} s",
                f"{theirs / ours:.2f}",
                f"{target}, {verdict}",
            ]
            print(f"| {' | '.join(cells)} |")
        verdict = "met" if self.peak_mib < MEMORY_TARGET_MIB else "MISSED"
        print(f"\nThe daemon's peak was {self.peak_mib:.0f} MiB. Target: {MEMORY_TARGET_MIB}, {verdict}")
