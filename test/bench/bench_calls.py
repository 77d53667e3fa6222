"""10,000 calls from 200 clients at once: none lost, and nothing leaked."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import zmq

from rig import images
from rig.daemon import Daemon
from rig.process import scratch, wait_until

CLIENTS, CALLS_EACH = 200, 50


def held_by(daemon):
    goroutines = daemon.ok("ping").data["goroutines"]
    return {"descriptors": len(os.listdir(f"/proc/{daemon.pid}/fd")), "goroutines": goroutines}


def client(daemon, destination, image):
    """Installs its own file, then mixes converged calls and pings. Returns how many answers were right."""
    right = 0
    for number in range(CALLS_EACH):
        if number % 2:
            pending = daemon.begin("ping")
        else:
            pending = daemon.begin("extract", destination, image=image, source="/tool")
        result = pending.result(timeout=120)
        changed = [str(destination)] if number == 0 else []
        right += (result.id, result.result, list(result.changes)) == (pending.id, True, changed)
    return right


def main():
    zmq.Context.instance().max_sockets = 4096
    with scratch() as folder, Daemon(folder / "daemon", {"log_level": "info"}) as daemon:
        image = f"oci:{images.Image([images.file('tool', 'content')]).write_layout(folder / 'layout')}"
        client(daemon, folder / "bin/warm-up", image)
        before = held_by(daemon)

        began = time.monotonic()
        with ThreadPoolExecutor(CLIENTS) as pool:
            right = sum(pool.map(lambda name: client(daemon, folder / f"bin/{name}", image), range(CLIENTS)))
        print(f"{right} of {CLIENTS * CALLS_EACH} answers right, in {time.monotonic() - began:.1f} s")

        def settled():
            now = held_by(daemon)
            assert all(now[key] <= before[key] for key in before), now
            return now

        after = wait_until(settled, "the baseline", timeout=20, ignoring=AssertionError)
        print(f"before: {before}\nafter:  {after}")
    return right != CLIENTS * CALLS_EACH


if __name__ == "__main__":
    sys.exit(main())
