"""run_container against `docker run --rm` and `ctr run --rm`, taking turns in the same run."""

import json
import statistics
import sys
import time

from rig.containerd import Containerd
from rig.docker import Docker
from rig.engines import IMAGE, Engine
from rig.netns import Namespace
from rig.process import run, scratch, unique

ROUNDS = 100


def peer(engine):
    """Runs the engine's own client, with the confinement that saltbridge applies."""
    if engine.name == "docker":
        return engine.server.cli("run", "--rm", IMAGE, "echo", "done")
    return engine.server.ctr("run", "--rm", "--seccomp", IMAGE, unique("bench"), "echo", "done")


def compare(engine):
    """Returns the median seconds of the peer, of a call over the socket, and of the command line."""
    with scratch("bench") as folder, engine.daemon(folder) as daemon:
        words = ["run_container", "bench", f"image={IMAGE}", "command=echo done", "--json"]
        ways = [
            lambda: peer(engine),
            lambda: daemon.ok("run_container", "bench", image=IMAGE, command="echo done").data["stdout"],
            lambda: json.loads(run(daemon.command(*words)).stdout)["data"]["stdout"],
        ]
        times = [[] for _ in ways]
        for turn in range((ROUNDS + 1) * len(ways)):
            # Each round starts with another way, so that none always follows the same one.
            way = (turn + turn // len(ways)) % len(ways)
            started = time.perf_counter()
            assert ways[way]() == "done\n"
            times[way].append(time.perf_counter() - started)
    assert engine.leftovers() == []
    return [statistics.median(seconds[1:]) for seconds in times]


def main():
    ratios = {}
    with Namespace() as netns:
        for server, name in (Docker, "docker run --rm"), (Containerd, "ctr run --rm"):
            with server(netns) as started:
                theirs, call, command_line = compare(Engine(started))
            ratios[server] = call / theirs
            print(f"{name:<30}{theirs * 1000:6.0f} ms")
            for label, ours in (
                ("  run_container, as Salt calls", call),
                ("  saltbridge run_container", command_line),
            ):
                print(f"{label:<30}{ours * 1000:6.0f} ms  {ours / theirs:.2f} of its time")
    if ratios[Docker] > 1:
        sys.exit("missed the target: run_container is slower than docker run --rm")


if __name__ == "__main__":
    main()
