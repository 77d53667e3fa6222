"""Installs a release tarball under real Salt, with saltbridge and with archive.extracted in turn.

Usage: python -m bench.bench_archive [ROUNDS]
"""

import collections
import contextlib
import json
import os
import re
import shutil
import statistics
import sys
from pathlib import Path

from bench.minion import packaged_minion
from bench.workload import MIB, KeptLayer, Payload

from rig.daemon import Daemon
from rig.downloads import Downloads, sha256
from rig.images import directory, file
from rig.process import scratch

# In MiB, shaped like a release of containerd.
PROGRAMS = {"containerd": 56, "containerd-shim-runc-v2": 13, "containerd-stress": 26, "ctr": 28}
# The least that the peer's time divided by saltbridge's should be.
TARGETS = {"cold": 2, "converged": 20}
MEMORY_MIB = 150
OURS, PEER = "saltbridge.extracted", "archive.extracted"


class Bench:
    def __init__(self, stack):
        folder = stack.enter_context(scratch("bench"))
        self.web = stack.enter_context(Downloads())
        self.daemon = stack.enter_context(Daemon(folder / "daemon", {"log_level": "info"}))
        self.minion = packaged_minion(folder / "minion", self.daemon.socket)
        self.out = folder / "out"
        payload = Payload()
        contents = {f"bin/{name}": payload.take(mib) for name, mib in PROGRAMS.items()}
        self.sums = {path: sha256(data) for path, data in contents.items()}
        tarball = KeptLayer([directory("bin"), *(file(path, data) for path, data in contents.items())]).data
        print(
            f"{sum(PROGRAMS.values())} MiB of programs, {len(tarball) / MIB:.0f} MiB compressed", flush=True
        )
        archive = self.web.publish("release.tar.gz", tarball)
        self.arguments = {
            OURS: archive,
            PEER: {"source": archive["archive"], "source_hash": archive["archive_hash"]},
        }
        self.times, self.memory = collections.defaultdict(list), 0

    def apply(self, case, function):
        arguments = [{key: value} for key, value in self.arguments[function].items()]
        self.web.requests.clear()
        os.sync()
        run = self.minion.apply("#!json\n" + json.dumps({str(self.out): {function: arguments}}))
        assert not run.failed, run.failed
        assert bool(run.changed) == bool(self.web.requests) == (case == "cold"), (run, self.web.requests)
        assert {path: sha256((self.out / path).read_bytes()) for path in self.sums} == self.sums
        seconds = run[str(self.out)]["duration"] / 1000
        self.times[case, function].append(seconds)
        print(f"  {case:10} {function:21} {seconds:7.3f} s", flush=True)

    def round(self):
        self.daemon.stop()
        shutil.rmtree(self.daemon.state_dir)
        self.daemon.start()
        shutil.rmtree(self.minion.folder / "root/var/cache/salt/minion/extrn_files", ignore_errors=True)
        for function in (OURS, PEER):
            shutil.rmtree(self.out, ignore_errors=True)
            for case in TARGETS:
                self.apply(case, function)
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        self.memory = max(self.memory, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024)

    def report(self):
        print(
            f"\n| A release tarball | saltbridge | `{PEER}` | Peer / saltbridge | Target |\n"
            + "|---" * 5
            + "|"
        )
        for case, target in TARGETS.items():
            ours, theirs = (statistics.median(self.times[case, function]) for function in (OURS, PEER))
            verdict = "met" if theirs / ours >= target else "MISSED"
            print(f"| {case} | {ours:.3f} s | {theirs:.2f} s | {theirs / ours:.1f} | {target}, {verdict} |")
        verdict = "met" if self.memory < MEMORY_MIB else "MISSED"
        print(
            f"\nThe daemon's peak of resident memory: {self.memory:.0f} MiB (under {MEMORY_MIB}, {verdict})"
        )


def main():
    with contextlib.ExitStack() as stack:
        bench = Bench(stack)
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            print(f"round {number + 1}, load {os.getloadavg()[0]:.1f}", flush=True)
            bench.round()
        bench.report()


if __name__ == "__main__":
    main()
