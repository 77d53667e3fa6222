"""Extracts six programs with nothing cached: with saltbridge's gzip reader, and with klauspost's, in turn.

Usage: python -m bench.bench_gunzip [ROUNDS]
"""

import contextlib
import hashlib
import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench import workload

from rig.daemon import Daemon
from rig.netns import Namespace
from rig.process import REPOSITORY, needs_root, run, scratch
from rig.registry import Registry

# The reader is worth having only if the library's time divided by its own is at least this.
TARGET = 1.2

# This takes the place of the whole package in the second build. The library has a fast path for a
# bufio.Reader.
LIBRARY_READER = """package gunzip

import (
	"bufio"
	"io"
	"testing/iotest"

	"github.com/klauspost/compress/gzip"
)

func NewReader(source io.Reader) io.Reader {
	reader, err := gzip.NewReader(bufio.NewReaderSize(source, 64<<10))
	if err != nil {
		return iotest.ErrReader(err)
	}
	return reader
}
"""


class Sample(NamedTuple):
    wall: float
    cpu: float


def build(folder: Path) -> dict[str, Path]:
    """Returns two programs that differ only in their gzip reader."""
    package = REPOSITORY / "saltbridge/image/gunzip"
    (folder / "library.go").write_text(LIBRARY_READER)
    replaced = {str(file): "" for file in package.glob("*.go")}
    replaced[str(package / "gunzip.go")] = str(folder / "library.go")
    (folder / "overlay.json").write_text(json.dumps({"Replace": replaced}))
    flags = {"own": [], "klauspost": [f"-overlay={folder}/overlay.json"]}
    for name, extra in flags.items():
        command = ["go", "build", "-ldflags=-s -w", *extra, "-o", folder / name, "./cmd/saltbridge"]
        run(command, cwd=REPOSITORY, timeout=1800)
    return {name: folder / name for name in flags}


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def extract(
    program: Path, netns: Namespace, references: dict[str, str], wanted: list[workload.Wanted]
) -> Sample:
    """Makes the calls of bench_extract's formula. The CPU time is the daemon's, from start to end."""
    os.environ["SALTBRIDGE"] = str(program)
    files = [{"image": references[w.repository], "source": w.source} for w in wanted]
    with scratch("bench") as folder:
        os.sync()
        cpu = children_cpu()
        with Daemon(folder / "daemon", {"log_level": "info"}, netns.prefix) as daemon:
            start = time.perf_counter()
            daemon.ok("stage", files=files)
            for w, file in zip(wanted, files, strict=True):
                daemon.ok("extract", folder / w.name, **file)
            wall = time.perf_counter() - start
        cpu = children_cpu() - cpu
        for w in wanted:
            assert hashlib.sha256((folder / w.name).read_bytes()).hexdigest() == w.sha256, w.name
    return Sample(wall, cpu)


def report(samples: dict[str, list[Sample]]) -> None:
    print("\n| Median | Own reader | klauspost's | klauspost's / own | Range of rounds | Target |")
    print("|---" * 6 + "|")
    for field, label in ("wall", "Elapsed time"), ("cpu", "CPU time"):
        own, library = ([getattr(one, field) for one in samples[name]] for name in ("own", "klauspost"))
        ratios = [theirs / ours for ours, theirs in zip(own, library, strict=True)]
        ratio = statistics.median(ratios)
        times = f"{statistics.median(own):.2f} s | {statistics.median(library):.2f} s"
        verdict = "met" if ratio >= TARGET else "MISSED"
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {label} | {times} | {ratio:.2f} | {spread} | {TARGET}, {verdict} |")


def main() -> None:
    needs_root()
    with contextlib.ExitStack() as stack:
        programs = build(stack.enter_context(scratch("bench")))
        netns = stack.enter_context(Namespace())
        registry = stack.enter_context(Registry(netns))
        built, wanted = workload.build()
        references = {name: registry.push(f"{name}:1", image) for name, image in built.items()}
        samples: dict[str, list[Sample]] = {name: [] for name in programs}
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 9):
            print(f"round {number + 1}, load {os.getloadavg()[0]:.1f}", flush=True)
            # Each goes first in every other round.
            for name in sorted(programs, reverse=number % 2 == 1):
                sample = extract(programs[name], netns, references, wanted)
                samples[name].append(sample)
                print(f"  {name:10} {sample.wall:7.3f} s, CPU {sample.cpu:7.3f} s", flush=True)
        report(samples)


if __name__ == "__main__":
    main()
