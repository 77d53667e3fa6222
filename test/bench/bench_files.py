"""Installing a staged tree of small files, against cp and sync of the same files in the same run.

Usage: python -m bench.bench_files [COUNT...]
"""

import os
import re
import sys
import time
from pathlib import Path

from rig.daemon import Daemon
from rig.images import Image, file
from rig.process import run, scratch

TREES = [2_000, 8_000, 32_000]


def seconds(action):
    os.sync()
    started = time.perf_counter()
    action()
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

        def install(destination):
            daemon.ok("extract", destination, image=reference, source="/d")

        peer = seconds(
            lambda: run(["sh", "-c", 'cp -r "$0" "$1" && sync', folder / "source", folder / "peer"])
        )
        ours = seconds(lambda: install(folder / "ours"))
        run(["diff", "-r", folder / "ours", folder / "peer"])
        converged = seconds(lambda: install(folder / "ours"))
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1])
    print(f"{count} small files: {ours / count * 1e6:.0f} µs each, {ours / peer:.1f} times cp + sync", end="")
    print(f"; converged {converged / count * 1e6:.0f} µs each; peak memory {peak >> 10} MiB")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or TREES):
        tree(count)
