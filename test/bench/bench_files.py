"""Installing staged files, against cp and sync of the same files in the same run."""

import os
import re
import shutil
import statistics
import sys
import time
from pathlib import Path

from rig.daemon import Daemon
from rig.images import Image, file
from rig.process import run, scratch

ROUNDS = 5
# The sizes in MiB of hyperkube, calicoctl, calico, calico-ipam, birdcl and loopback.
SIZES = [213, 63, 50, 49, 1, 3]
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


def compare(folder, install, rounds):
    """Returns the median seconds of cp and sync, and of install(destination)."""
    ours, peer, times = folder / "ours", folder / "peer", []
    for _ in range(rounds):
        shutil.rmtree(ours, ignore_errors=True)
        shutil.rmtree(peer, ignore_errors=True)
        copy = seconds(lambda: run(["sh", "-c", 'cp -r "$0" "$1" && sync', folder / "source", peer]))
        times.append((copy, seconds(lambda: install(ours))))
    run(["diff", "-r", ours, peer])
    return [statistics.median(column) for column in zip(*times, strict=True)]


def six_binaries():
    files = {f"tool-{number}": os.urandom(size << 20) for number, size in enumerate(SIZES)}
    with scratch("bench") as folder, Daemon(folder / "daemon") as daemon:
        reference = prepare(folder, daemon, files)

        def install(destination):
            for name in files:
                daemon.ok("extract", destination / name, image=reference, source=f"/d/{name}")

        install(folder / "first")
        peer, ours = compare(folder, install, ROUNDS)
        converged = seconds(lambda: install(folder / "ours"))
    print(f"six files, {sum(SIZES)} MiB, a call each: {ours:.2f} s, cp + sync {peer:.2f} s", end="")
    print(f", ratio {ours / peer:.2f} (target: at most 2); converged {converged * 1000:.0f} ms")


def tree(count):
    files = {f"{number // 100}/{number}": os.urandom(1024) for number in range(count)}
    with scratch("bench") as folder, Daemon(folder / "daemon") as daemon:
        reference = prepare(folder, daemon, files)

        def install(destination):
            daemon.ok("extract", destination, image=reference, source="/d")

        peer, ours = compare(folder, install, 1)
        converged = seconds(lambda: install(folder / "ours"))
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1])
    print(f"{count} small files: {ours / count * 1e6:.0f} µs each, {ours / peer:.1f} times cp + sync", end="")
    print(f"; converged {converged / count * 1e6:.0f} µs each; peak memory {peak >> 10} MiB")


if __name__ == "__main__":
    six_binaries()
    for count in map(int, sys.argv[1:] or TREES):
        tree(count)
