"""Installs six programs from four images on loopback: saltbridge under real Salt, and its peers, in turn.

Usage: python -m bench.bench_extract [ROUNDS]
"""

import contextlib
import os
import sys

from bench.installs import Installs

from rig.netns import Namespace
from rig.process import needs_root
from rig.registry import Registry

# The case, the peer, and the least that the peer's time divided by saltbridge's should be.
TARGETS = [
    ("nothing local", "baseline formula", 9),
    ("nothing local", "crane export", 2.5),
    ("in Docker", "baseline formula", 1.5),
    ("staged earlier", "cp + sync", 0.5),
    ("staged, copied", "cp + sync", 0.5),
    ("converged", "baseline formula", 120),
]
# A run of some milliseconds varies by half from one process to the next.
CONVERGED_RUNS = 5


def from_the_registry(bench):
    formula = bench.saltbridge_formula()
    bench.with_nothing_local()
    for _ in range(CONVERGED_RUNS):
        seconds, changes = bench.without_network(formula)
        assert changes == 0
        bench.record("converged", "saltbridge", seconds)
    idle_states = {name: {"test.nop": []} for name in formula}
    bench.note("limit", "Salt", bench.apply(idle_states)[0])

    for case, copy in ("staged earlier", False), ("staged, copied", True):
        bench.start_afresh()
        bench.daemon.ok("stage", files=bench.staged_files())
        bench.record(case, "saltbridge", bench.without_network(bench.saltbridge_formula(copy))[0])


def peers(bench):
    bench.with_crane()
    bench.with_baseline("nothing local")
    bench.record("converged", "baseline formula", bench.apply(bench.baseline_formula())[0])
    bench.with_baseline("in Docker")
    bench.empty(bench.out)
    seconds = bench.shell(f"cp {bench.tmp}/* {bench.out}; sync {bench.out}/*")
    bench.record("staged earlier", "cp + sync", seconds)
    bench.note("staged, copied", "cp + sync", seconds)


def from_docker(bench):
    bench.start_afresh()
    bench.record("in Docker", "saltbridge", bench.without_network(bench.saltbridge_formula())[0])


def main():
    needs_root()
    with contextlib.ExitStack() as stack:
        netns = stack.enter_context(Namespace())
        registry = stack.enter_context(Registry(netns))
        bench = Installs(stack, netns, registry, registry.address)
        from_the_registry(bench)
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 2):
            print(f"round {number + 1}, load {os.getloadavg()[0]:.1f}", flush=True)
            peers(bench)
            from_docker(bench)
            from_the_registry(bench)
        least = {
            "nothing local": bench.least_with_nothing_local(),
            "staged, copied": bench.median("limit", "disk"),
            "converged": bench.median("limit", "Salt"),
        }
        bench.report(TARGETS, least)


if __name__ == "__main__":
    main()
