"""The rollout's schedule, against waves and against the best that is possible, and the master's work."""

import heapq
import random
import statistics
import sys
import time

from rig.fleet import Site
from rig.process import scratch
from rig.simulation import MONDAY, Host, Rollout, World, runner

ROUNDS = 5
AGAINST_WAVES, AGAINST_BEST, GROWTH = 1.5, 1.15, 5


def uneven(nodes, seed, unit):
    """Four nodes in five take 1 to 2 units. The others take 4 to 6, as if a pod were slow to leave."""
    chance = random.Random(seed)
    return [
        unit * (chance.uniform(4, 6) if chance.random() < 0.2 else chance.uniform(1, 2)) for _ in range(nodes)
    ]


def in_waves(durations, size):
    return sum(max(durations[start : start + size]) for start in range(0, len(durations), size))


def in_a_window(durations, size):
    """A sliding window that has no overhead, and takes the nodes in their order."""
    ends = [0] * size
    for duration in durations:
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def at_best(durations, size):
    """No schedule is shorter, even one that knows the durations beforehand."""
    return max(sum(durations) / size, *durations)


def by_the_engine(durations, at_once):
    """Runs rollout.start against minions that only take their time. Returns the elapsed and the CPU time."""
    minions = [f"cmp{number:04}" for number in range(len(durations))]
    with scratch("bench") as folder:
        site = Site(lambda name: runner(name.removeprefix("rollout.")), folder, ["ctl1", *minions])
        for minion, seconds in zip(minions, durations, strict=True):
            site.fleet.before[minion, "change"] = lambda _, seconds=seconds: time.sleep(seconds)
        began = time.monotonic(), time.process_time()
        run = site.start(at_once=at_once, reboot=False)
        taken = time.monotonic() - began[0], time.process_time() - began[1]
    assert run["counts"] == {"done": len(minions)} and not site.fleet.before, run
    assert site.world.most_out <= at_once
    return taken


class SlowWorld(World):
    """Each look at the cluster takes a second, as a job of Salt's does."""

    def survey_nodes(self, *args, **kwargs):
        self.now += 1
        return super().survey_nodes(*args, **kwargs)


def on_a_simulated_clock(durations, at_once, zones, budgets):
    """Returns the scheduler's time over the best possible. Each node has pods under two of the budgets."""
    chance, names = random.Random(0), [f"budget{number}" for number in range(budgets)]
    hosts = [
        Host(
            f"cmp{number}",
            str(number % zones),
            takes,
            dict.fromkeys(chance.sample(names, min(2, budgets)), 1),
        )
        for number, takes in enumerate(durations)
    ]
    rollout = Rollout(SlowWorld(hosts, dict.fromkeys(names, 1)), at_once=at_once)
    assert rollout.run().state == "done"
    return (rollout.world.now - MONDAY) / sum(
        at_best(durations[zone::zones], at_once) for zone in range(zones)
    )


def main():
    samples = [uneven(40, seed, unit=0.2) for seed in range(ROUNDS)]
    gains = [in_waves(durations, 5) / by_the_engine(durations, 5)[0] for durations in samples]
    gain = statistics.median(gains)
    print(f"Waves over the engine, 40 nodes, 5 at once: {gain:.2f} ({min(gains):.2f} to {max(gains):.2f})")
    limit = statistics.median(in_waves(durations, 5) / in_a_window(durations, 5) for durations in samples)
    print(f"  Waves over a window without overhead: {limit:.2f}")

    cpu = {}
    for nodes in 250, 1000:
        durations = uneven(nodes, seed=0, unit=0.5)
        elapsed, cpu[nodes] = by_the_engine(durations, 20)
        ratio = elapsed / at_best(durations, 20)
        print(f"The engine over the best, {nodes} nodes, 20 at once: {ratio:.2f}; {cpu[nodes]:.1f} s of CPU")
        print(f"  Waves over the engine: {in_waves(durations, 20) / elapsed:.2f}")
    growth = cpu[1000] / cpu[250]
    print(f"Four times the nodes take {growth:.1f} times the CPU")

    print("The scheduler over the best, 1000 nodes of 1 to 6 minutes, on a simulated clock")
    for at_once, zones, budgets in (10, 1, 0), (50, 1, 0), (100, 1, 0), (10, 3, 200), (50, 3, 200):
        simulated = on_a_simulated_clock(uneven(1000, 0, unit=60), at_once, zones, budgets)
        print(f"  {at_once:3} at once, {zones} zones, {budgets:3} budgets: {simulated:.2f}")
    print(f"Targets: {AGAINST_WAVES} or more, {AGAINST_BEST} or less for 1000 nodes, {GROWTH} or less")
    return int(gain < AGAINST_WAVES or ratio > AGAINST_BEST or growth > GROWTH)


if __name__ == "__main__":
    sys.exit(main())
