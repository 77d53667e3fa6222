"""Throws failures, pauses, kills and vanishing nodes at the gates, and checks each start."""

import collections
import os
import random

from rig.simulation import MONDAY, OWNER, Host, Rollout, World

SEEDS = int(os.environ.get("SCHEDULE_SEEDS", 60))
# After so many seconds nothing goes wrong any more, and the run must come to its end.
STORM = 4 * 3600


class StormyRollout(Rollout):
    def __init__(self, seed, tally):
        self.random, self.tally = random.Random(seed), tally
        choose = self.random.choice
        zones, budgets = choose([[""], ["a", "b", "c"]]), {"web": 1, "db": 2, "cache": 3}
        minions = [f"ctl{n}" for n in range(choose([1, 3, 3, 5]))] + [
            f"cmp{n}" for n in range(choose([3, 12, 50]))
        ]
        hosts = [Host(minion, choose(zones), self.random.randint(30, 600)) for minion in minions]
        for host in hosts:
            host.pods = {name: choose([1, 1, 2]) for name in budgets if self.random.random() < 0.2}
        self.settings = {
            "at_once": choose([1, 2, 3, 6]),
            "max_failures": choose([0, 0, 2]),
            "tolerate": choose([[], [], self.random.sample(minions, 2), ["ctl0"]]),
            "canary": choose([0, 0, 1, 2]),
            "soak": choose([0, 900]),
            "pause_after_canary": choose([False, True]),
            "windows": choose([None, None, "23:00-01:00"]),
            "blockers": [{"annotation": "hold"}, {"function": "site.busy"}],
        }
        self.control_leads = choose([False, True])
        super().__init__(World(hosts, budgets), control_leads=self.control_leads, **self.settings)
        # The test's own record, which the scheduler has no part in.
        self.running, self.failed, self.ends = set(), set(), {}
        self.life, self.approved = 0, False
        if self.settings["tolerate"] == ["ctl0"]:
            # It is excused and cannot be mended yet, so only the quorum holds the others back.
            self.for_a_while(hosts[0], "etcd", False, True)
            self.for_a_while(hosts[0], "annotated", True, False)
        for _ in range(25):
            self.world.after(self.random.randint(0, STORM // 2), self.mishap)

    def mishap(self):
        host = self.random.choice([*self.world.hosts.values(), *self.world.controls])
        kinds = ["ready", "cordon", "annotated", "busy", "silent", "pause", "kill"]
        kind = self.random.choice(kinds + (["etcd", "api"] * 2 if host.control else ["vanish"]))
        self.tally[kind] += 1
        if kind == "vanish":
            host.exists = False
        elif kind == "pause":
            self.progress.paused = True
        elif kind == "kill":
            self.resume()
        elif kind == "silent":
            self.for_a_while(self.world, "silent", True, False)
        elif kind == "cordon" and host.cordon is None:
            self.for_a_while(host, "cordon", "administrator", None)
        elif kind != "cordon":
            usual = kind in ("ready", "etcd", "api")
            self.for_a_while(host, kind, not usual, usual)

    def for_a_while(self, subject, key, value, usual):
        setattr(subject, key, value)
        self.world.after(self.random.randint(10, 1500), lambda: setattr(subject, key, usual))

    def resume(self):
        self.life += 1
        self.running.clear()
        self.failed.clear()
        super().resume()

    def work(self, host):
        def later(share, action):
            life = self.life
            self.world.after(int(host.takes * share), lambda: life == self.life and action())

        def drain():
            host.cordon, host.drained = host.cordon or OWNER, True

        def restart():
            for key in ("ready", "etcd", "api") if host.control else ("ready",):
                setattr(host, key, False)
                self.world.after(int(host.takes * 0.3), lambda key=key: setattr(host, key, True))

        def end():
            self.running.remove(host.minion)
            if not host.exists:
                self.progress.move(host.minion, "skipped", self.world.now)
            elif self.world.now < MONDAY + STORM and self.random.random() < 0.1:
                self.tally["failure"] += 1
                self.failed.add(host.minion)
                self.progress.move(host.minion, "failed", self.world.now)
            else:
                self.ends[host.minion] = self.world.now
                self.finish(host)

        self.check_turn(host)
        self.check_capacity(host)
        self.running.add(host.minion)
        later(0.2, drain)
        later(0.5, restart)
        later(1, end)

    def check_turn(self, host):
        world, settings = self.world, self.settings
        others = [world.hosts[minion] for minion in self.running]
        assert host.minion not in self.ends, "it is done twice"
        assert host.exists and not (host.annotated or host.busy or world.silent or self.progress.paused)
        assert len(self.failed) <= settings["max_failures"]
        assert not settings["windows"] or not 3600 <= world.now % 86400 < 23 * 3600
        assert all(other.zone == host.zone and not other.control and not host.control for other in others)
        waiting = [other for other in world.controls if other.minion not in self.ends]
        if self.control_leads:
            assert host.control or not waiting
        else:
            assert host.control or host.out or all(other.minion in self.failed for other in waiting)
        if len(self.ends) < settings["canary"]:
            assert len(self.ends) + len(others) < settings["canary"] and not self.failed
        elif settings["canary"]:
            assert world.now >= sorted(self.ends.values())[settings["canary"] - 1] + settings["soak"]
            assert self.approved or not settings["pause_after_canary"]

    def check_capacity(self, host):
        world, settings = self.world, self.settings
        assert len(self.running) < settings["at_once"]
        out = {each.minion for each in world.hosts.values() if each.out} - set(settings["tolerate"])
        if host.out:
            self.tally["cure"] += 1
        else:
            assert len(out | self.running) < settings["at_once"], "too many nodes are out"
            assert not (host.control and any(world.hosts[minion].control for minion in out))
            assert not any(world.hosts[minion].broken for minion in out - set(self.started)), (
                "it is unhealthy"
            )
        if host.control and (rest := [other for other in world.controls if other is not host]):
            assert not host.etcd or sum(other.etcd for other in rest) > len(world.controls) // 2, "no quorum"
            assert not host.api or any(other.api for other in rest), "no API server"
        for budget, pods in {} if host.out or host.drained else host.pods.items():
            others = [world.hosts[minion] for minion in self.running if world.hosts[minion].exists]
            if taken := sum(other.pods.get(budget, 0) for other in others):
                assert taken + pods <= world.budgets[budget], "two drains block each other"

    def see_it_through(self):
        while (decision := self.run(poll=300)).state != "done":
            self.tally[decision.state] += 1
            assert decision.reason and not self.running
            assert self.world.now < MONDAY + 30 * 86400, decision
            for host in self.world.hosts.values():
                member = self.progress.members[host.minion]
                if host.exists and host.cordon == OWNER:
                    assert member.state == "failed" or member.minion in self.progress.interrupted
            if decision.canary_pause and decision.state == "paused":
                self.approved = self.progress.canary_approved = True
            self.world.advance(600)
            self.resume()


def test_no_storm_breaks_a_promise():
    tally = collections.Counter()
    for seed in range(SEEDS):
        rollout = StormyRollout(seed, tally)
        try:
            rollout.see_it_through()
            left = [host for host in rollout.world.hosts.values() if host.exists]
            assert all(host.minion in rollout.ends and host.cordon != OWNER for host in left)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}, with {rollout.settings}") from error
    for kind in "vanish", "kill", "etcd", "api", "failure", "cure", "paused", "failed":
        assert tally[kind] > SEEDS // 3, tally
