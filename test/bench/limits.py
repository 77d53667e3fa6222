"""What the machine needs for the parts of a job that no program can leave out."""

import mmap
import os
import shutil
import time
from pathlib import Path

from rig.process import REPOSITORY, run

CHUNK = 4 << 20


def build(helper, folder):
    """Builds one of the Go programs in this package's folder."""
    run(["go", "build", "-o", folder / helper, f"./test/bench/{helper}"], cwd=REPOSITORY)
    return folder / helper


def cpu_seconds(unpacker, layers):
    """To inflate the layers, and to hash them before and after."""
    assert layers
    return float(run([unpacker, *layers]).stdout)


def busy_seconds(action):
    """The CPU time of all programs and the kernel during an action."""

    def busy():
        user, nice, system, _idle, _iowait, irq, softirq = map(
            int, Path("/proc/stat").read_text().split()[1:8]
        )
        return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")

    before = busy()
    action()
    return busy() - before


def disk_seconds(files, folder):
    """To write the files from memory past the page cache, and to sync each."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()
    seconds = 0.0
    for file in files:
        with file.open("rb") as source:
            content = mmap.mmap(source.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
        with content, memoryview(content) as pages:
            start = time.perf_counter()
            copy = os.open(folder / file.name, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
            for offset in range(0, len(pages), CHUNK):
                os.write(copy, pages[offset : offset + CHUNK])
            os.fsync(copy)
            os.close(copy)
            seconds += time.perf_counter() - start
    return seconds
