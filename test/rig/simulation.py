"""A stand-in for a cluster, on a clock of its own, that answers what the rollout's gates ask."""

import collections
import heapq
import importlib
import itertools
import sys
from dataclasses import dataclass, field

from rig.process import REPOSITORY

OWNER = "kube_upgrade"
# A Monday, at midnight in UTC.
MONDAY = 1_767_571_200


def runner(module):
    """Imports a module of the rollout runner that needs no Salt."""
    folder = str(REPOSITORY / "states/_runners")
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(f"rollout.{module}")


@dataclass
class Host:
    minion: str
    zone: str = ""
    # Seconds that the work on it takes.
    takes: float = 60
    # Its pods, by disruption budget.
    pods: dict = field(default_factory=dict)
    exists: bool = True
    ready: bool = True
    # Whose cordon it has.
    cordon: str | None = None
    drained: bool = False
    etcd: bool = True
    api: bool = True
    annotated: bool = False
    busy: bool = False

    @property
    def name(self):
        return f"node-{self.minion}"

    @property
    def control(self):
        return self.minion.startswith("ctl")

    @property
    def broken(self):
        return not (self.ready and self.etcd and self.api)

    @property
    def out(self):
        return self.exists and (self.broken or self.cordon is not None)


class World:
    """`budgets` says how many pods each may lack. `entries` counts the nodes in all answers."""

    def __init__(self, hosts, budgets=None):
        self.hosts = {host.minion: host for host in hosts}
        self.by_name = {host.name: host for host in hosts}
        self.controls = [host for host in hosts if host.control]
        self.budgets = budgets or {}
        self.now, self.silent, self.entries = MONDAY, False, 0
        self._events, self._order = [], itertools.count()

    def after(self, seconds, action):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def advance(self, seconds):
        """Lets the time pass, but only up to the next event."""
        self.now = min(self.now + seconds, self._events[0][0] if self._events else float("inf"))
        while self._events and self._events[0][0] <= self.now:
            heapq.heappop(self._events)[2]()

    def members(self):
        member = runner("progress").Member
        return [
            member(host.minion, host.name, "control" if host.control else "compute", zone=host.zone)
            for host in self.hosts.values()
        ]

    def ask(self, minion, function, args, kwargs):
        return self.hosts[minion].busy

    def query(self, function, /, **args):
        if self.silent:
            raise TimeoutError("the minion did not answer")
        return getattr(self, function)(**args)

    def survey_nodes(self, nodes, blocking_annotations=(), **_):
        def status(host):
            owner = OWNER if host.cordon == OWNER else None
            return {"ready": host.ready, "unschedulable": host.cordon is not None, "cordon_owner": owner}

        present = [host for host in self.hosts.values() if host.exists]
        asked = [self.by_name[name] for name in nodes if self.by_name[name].exists]
        missing = collections.Counter()
        for host in present:
            if host.drained:
                missing.update(host.pods)
        data = {
            "nodes": {
                host.name: {**status(host), "budgets": {} if host.drained else host.pods} for host in asked
            },
            "missing": [name for name in nodes if not self.by_name[name].exists],
            "out": {host.name: status(host) for host in present if host.cordon or not host.ready},
            "blocked": {
                host.name: ["annotated"] for host in present if host.annotated and blocking_annotations
            },
            "budgets": {
                name: {"allowed": max(0, self.budgets[name] - missing[name]), "whole": not missing[name]}
                for host in asked
                for name in host.pods
            },
            "api_servers": [
                {"url": host.minion, "node": host.name, "ready": host.api} for host in self.controls
            ],
        }
        self.entries += len(nodes) + len(data["out"]) + len(data["blocked"])
        return {"result": True, "data": data}

    def cluster_health(self, tolerate, **_):
        broken = [
            host for host in self.hosts.values() if host.exists and host.broken and host.name not in tolerate
        ]
        detail = ", ".join(f"{host.name} is broken" for host in broken)
        members = [{"name": host.name, "learner": False, "healthy": host.etcd} for host in self.controls]
        data = {
            "checks": {"nodes": {"status": "failed" if broken else "passed", "detail": detail}},
            "nodes": {"faults": {host.name: "is not Ready" for host in broken if not host.ready}},
            "etcd": {"members": members},
        }
        return {"result": not broken, "comment": detail, "data": data}


class Rollout:
    """Does with the gates' decisions what the engine does, in the world's time."""

    def __init__(self, world, *, control_leads=False, **settings):
        self.world = world
        compute = len(world.hosts) - len(world.controls)
        self.policy = runner("policy").read_policy(settings, compute, control_leads=control_leads)
        self.progress = runner("progress").Progress(world.members())
        self.gates = runner("gates").Gates(self.policy, world)
        self.started = []

    def decide(self):
        decision = self.gates.decide(self.progress, self.world.now)
        for minion in decision.skip:
            self.progress.move(minion, "skipped", self.world.now)
        for minion in decision.start:
            self.begin(self.world.hosts[minion])
        return decision

    def begin(self, host):
        self.started.append(host.minion)
        self.progress.move(host.minion, "running", self.world.now)
        self.work(host)

    def work(self, host):
        host.cordon, host.drained = host.cordon or OWNER, True
        self.world.after(host.takes, lambda: self.finish(host))

    def finish(self, host):
        host.ready = host.etcd = host.api = True
        host.cordon, host.drained = None if host.cordon == OWNER else host.cordon, False
        self.progress.move(host.minion, "done", self.world.now)

    def run(self, poll=30):
        """Returns the decision that ends or pauses the run."""
        while (decision := self.decide()).state == "running":
            if not decision.skip:
                self.world.advance(decision.wake_at - self.world.now if decision.wake_at else poll)
            assert self.world.now < MONDAY + 365 * 86400, f"the run never ends: {decision}"
        return decision

    def resume(self):
        """Starts afresh from what a run stores."""
        members = list(self.progress.members.values())
        for member in members:
            if member.state in ("running", "failed"):
                member.state = "pending"
        self.progress = runner("progress").Progress(members, canary_approved=self.progress.canary_approved)
        self.gates = runner("gates").Gates(self.policy, self.world)
