"""The daemon's memory and time for a huge file, and for an image of very many entries.

Usage: python -m bench.bench_scale
"""

import gzip
import hashlib
import json
import os
import re
import statistics
import tarfile
import threading
import time
from pathlib import Path

from bench.workload import MIB, Payload

from rig import images
from rig.daemon import Daemon
from rig.process import scratch

MEMORY_TARGET = 150 * MIB
# Four times the size may take this many times as long, which allows for noise.
LINEAR = 5
ROUNDS = 3
PIECE_MIB = 64


def member_header(name, size):
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.USTAR_FORMAT)


def write_layout(folder, pieces):
    """Writes an image of one layer, which is never whole in memory before it is compressed."""
    diff_id, members, last = hashlib.sha256(), [], None
    for piece in [*pieces, bytes(1024)]:
        diff_id.update(piece)
        members.append(members[-1] if piece is last else gzip.compress(piece, 1))
        last = piece
    layer = images.Blob(f"{images.OCI}.layer.v1.tar+gzip", b"".join(members))
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{diff_id.hexdigest()}"]}
    document = {"os": "linux", "architecture": images.ARCHITECTURE, "rootfs": rootfs}
    config = images.Blob(f"{images.OCI}.config.v1+json", json.dumps(document).encode())
    fields = {"config": config.descriptor(), "layers": [layer.descriptor()]}
    images.Manifest(f"{images.OCI}.manifest.v1+json", [config, layer], **fields).write_layout(folder)


def huge_file(folder, mib):
    pieces = [Payload().take(PIECE_MIB)] * (mib // PIECE_MIB)
    write_layout(folder, [member_header("data", mib * MIB), *pieces])
    return "/data", sha256_of(pieces)


def many_entries(folder, count):
    def package(number):
        names = (f"usr/share/packages/package-{number}/module-{n}.js" for n in range(100))
        return b"".join(member_header(name, 512) + name.encode().ljust(512) for name in names)

    write_layout(folder, map(package, range(count // 100)))
    name = "usr/share/packages/package-7/module-7.js"
    return f"/{name}", sha256_of([name.encode().ljust(512)])


def sha256_of(pieces):
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def measure(make, size):
    """Returns the median seconds and the most memory of several runs."""
    with scratch("bench") as folder:
        source, sha256 = make(folder / "image", size)
        seconds, memory = zip(
            *(extract(folder / "image", source, sha256) for _ in range(ROUNDS)), strict=True
        )
    return statistics.median(seconds), max(memory)


def extract(layout, source, sha256):
    """Returns the seconds that a fresh daemon takes, and its most anonymous memory."""
    with scratch("bench") as folder, Daemon(folder / "daemon") as daemon:
        samples, finished = [], threading.Event()

        def sample():
            while not finished.wait(0.005):
                status = Path(f"/proc/{daemon.pid}/status").read_text()
                samples.append(int(re.search(r"RssAnon:\s+(\d+)", status)[1]) * 1024)

        sampler = threading.Thread(target=sample)
        os.sync()
        sampler.start()
        start = time.perf_counter()
        try:
            daemon.ok("extract", folder / "out", image=f"oci:{layout}", source=source)
        finally:
            seconds = time.perf_counter() - start
            finished.set()
            sampler.join()
        with (folder / "out").open("rb") as out:
            assert sha256_of(iter(lambda: out.read(MIB), b"")) == sha256, "the daemon gave other bytes"
        return seconds, max(samples)


def main():
    print("| Case | Time | Against a quarter of the size | Anonymous memory | Target |\n" + "|---" * 5 + "|")
    for case, make, size in (("a 2 GiB file", huge_file, 2048), ("500,000 entries", many_entries, 500_000)):
        quarter, _ = measure(make, size // 4)
        seconds, memory = measure(make, size)
        met = memory < MEMORY_TARGET and seconds / quarter < LINEAR
        verdict = f"{MEMORY_TARGET // MIB} MiB and {LINEAR} times, {'met' if met else 'MISSED'}"
        times = f"{seconds:.2f} s | {seconds / quarter:.1f} times"
        print(f"| {case} | {times} | {memory / MIB:.0f} MiB | {verdict} |")


if __name__ == "__main__":
    main()
