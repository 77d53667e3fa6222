"""Installing a staged tree of small files, against cp and sync of the same files in the same run.

Usage: python -m bench.bench_files [COUNT...]
"""

import os
import re
import statistics
import sys
import time
from pathlib import Path

from rig.daemon import Daemon
from rig.images import Image, file
from rig.process import run, scratch

TREES = [2_000, 8_000, 32_000]
ROUNDS = 9
MOST_RATIO, MEMORY_MIB = 1.8, 150


def seconds(action, destination):
    os.sync()
    started = time.perf_counter()
    action(destination)
    return time.perf_counter() - started


def prepare(folder, daemon, files):
    """Writes the files for cp, and stages an image that holds them."""
    for name, content in files.items():
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "source" / name).write_bytes(content)
    image = Image([file(f"d/{name}", content) for name, content in files.items()], compression=None)
    reference = f"oci:{image.write_layout(folder / 'image')}"
    daemon.ok("stage", "bench", files=[{"image": reference, "source": "/d"}])
    return reference


def tree(count):
    files = {f"{number // 100}/{number}": os.urandom(1024) for number in range(count)}
    with scratch("bench") as folder, Daemon(folder / "daemon") as daemon:
        reference = prepare(folder, daemon, files)

        def copy(destination):
            run(["sh", "-c", 'cp -r "$0" "$1" && sync', folder / "source", destination])

        def install(destination):
            daemon.ok("extract", destination, image=reference, source="/d")

        # Nothing is removed between the rounds: ext4 is slow to reuse fresh inodes.
        peer, ours, converged = [], [], []
        for number in range(ROUNDS):
            peer.append(seconds(copy, folder / f"peer{number}"))
            ours.append(seconds(install, folder / f"ours{number}"))
            converged.append(seconds(install, folder / f"ours{number}"))
            run(["diff", "-r", folder / f"ours{number}", folder / f"peer{number}"])
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) >> 10
    peer, ours, converged = map(statistics.median, (peer, ours, converged))
    cells = [
        f"{count:,}",
        f"{ours:.2f} s",
        f"{peer:.2f} s",
        f"{ours / peer:.2f}, {'met' if ours / peer <= MOST_RATIO else 'MISSED'}",
        f"{converged:.2f} s",
        f"{peak} MiB, {'met' if peak < MEMORY_MIB else 'MISSED'}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print(f"| Files | saltbridge | cp + sync | Ratio, {MOST_RATIO} at most | Converged | Memory |")
    print("|---" * 6 + "|")
    for count in map(int, sys.argv[1:] or TREES):
        tree(count)
