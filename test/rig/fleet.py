"""A stand-in for Salt, the minions and their cluster, and a site that runs the real rollout against it."""

import base64
import json
import os
import pickle
import threading
import time
from fnmatch import fnmatch

from rig.process import wait_until

KUBELET = "kubernetes_kubelet_image"
NEW = {KUBELET: "node:v1.34.3"}
MINIONS = ["ctl1", "ctl2", "cmp1", "cmp2", "cmp3"]
TARGETS = {"control": "ctl*", "compute": "cmp*", "gate_timeout": 10}
SLOTS = ("first_control", "before_drain", "certificates", "runtime", "install", "addon_manager", "addons")
# These only look, and are left out of `calls`.
_LOOKS = ("ping", "identify", "refresh_pillar", "survey", "survey_nodes", "saved_pillar", "pin", "job")


class Refusal(Exception):
    def __init__(self, comment, code="failed", data=None):
        self.answer = {"result": False, "changes": {}, "comment": comment, "code": code, "data": data or {}}


class World:
    """What the cluster is like. `calls` lists (minion, what) in order, and a pair in `failing` fails once."""

    def __init__(self, minions):
        self.minions, self.controls = list(minions), [name for name in minions if name.startswith("ctl")]
        self.calls, self.sent, self.failing, self.silent, self.cut_off = [], [], set(), set(), set()
        self.servers = dict.fromkeys(self.controls, "v1.33.4")
        self.kubelets = dict.fromkeys(minions, "v1.33.4")
        self.cordons, self.down, self.labels, self.tainted, self.most_out = {}, set(), {}, set(), 0
        self.dead_members, self.faults, self.removed_apis = set(), "", []
        self.installed, self.busy, self.outdated, self.names = set(), set(), {}, {}
        self.tags, self.architectures, self.current, self.digest = {}, {}, {}, "sha256:0"
        self.phase, self.sick, self.datastores, self.skipped = "not started", set(), {}, []
        self.has_master = True
        self.boots, self.needs_reboot, self.pillars, self.pillar = dict.fromkeys(minions, 0), set(), {}, {}


class Fleet:
    """`before` maps (minion, what) to a function that is called first, with the call's limits."""

    def __init__(self, load, minions, saved):
        self.world, self.before, self._saved = World(minions), {}, saved
        self._reply, self._call = load("rollout.calls").Reply, threading.local()
        self._errors = load("rollout.errors")

    def send(self, target, function, args, kwargs, limits):
        world = self.world
        self._need_master()
        minions = target if isinstance(target, list) else [m for m in world.minions if fnmatch(m, target)]
        self._call.limits = limits
        world.sent += [(minion, function) for minion in minions]
        replies = {}
        for minion in minions:
            value = None if minion in world.silent else self._answer(minion, function, args, kwargs)
            failed = isinstance(value, dict) and value.get("result") is False
            replies[minion] = None if minion in world.silent else self._reply(value, int(failed))
        self._need_master()
        return replies

    def _need_master(self):
        if not self.world.has_master:
            raise self._errors.MasterGoneError("salt-master is not running")

    def notify(self, minions, function):
        pass

    def announce(self, tag, data):
        pass

    def possible_nodes(self):
        return {*self.world.minions, "database"}

    def pillar(self):
        return self.world.pillar

    def encrypt(self, value):
        return base64.b85encode(json.dumps(value).encode()).decode()

    def decrypt(self, text):
        return json.loads(base64.b85decode(text))

    def close(self):
        pass

    def _answer(self, minion, function, args, kwargs):
        module, _, name = function.partition(".")
        if module == "state":
            return self._states(minion, **kwargs)
        try:
            if minion in self.world.cut_off and name in (
                "survey_nodes",
                "cluster_health",
                "drain",
                "uncordon",
            ):
                raise Refusal("the API server refuses connections", "unavailable")
            if name not in (*_LOOKS, "steps") and not kwargs.get("test") and kwargs.get("wait") is not False:
                about = {"restart_kubelet": kwargs.get("version"), "run": args and args[0]}.get(name)
                about = kwargs["name"] if name in ("drain", "uncordon", "wait_evicted") else about
                self._note(minion, f"{name} {about or ''}".strip())
            data = getattr(self, f"_{name}", lambda *_, **__: {})(minion, *args, **kwargs)
        except Refusal as refusal:
            return refusal.answer
        return {"result": True, "changes": {}, "data": data, "comment": "Would wait. bgp: a peer is down."}

    def _note(self, *call):
        self.world.calls.append(call)
        if action := self.before.pop(call, None):
            action(self._call.limits)
        if call in self.world.failing:
            self.world.failing.remove(call)
            raise Refusal("it broke")

    def _states(self, minion, mods, pillar, test, mock=False, **_):
        world, sls = self.world, mods.split(",")[0]
        restoring = pillar.get("kube_upgrade", {}).get("restoring")
        state = {"result": True, "changes": {}, "comment": "", "__sls__": f"{sls}.part"}
        try:
            if mock or not test:
                self._note(minion, f"compile {sls}" if mock else sls + (" as before" if restoring else ""))
        except Refusal as refusal:
            if mock:
                return [refusal.answer["comment"]]
            state.update(result=False, comment=f"it broke{pillar.get('password', '')}")
        if not test and state["result"]:
            world.pillars[minion, sls] = pillar
            if sls in ("first_control", "before_drain") and minion in world.servers:
                world.servers[minion] = "v1.34.3"
        id = "kube_node kubelet" if sls == "kube_node" else sls
        module, name = "pkg" if sls == "kernel" else "file", world.names.get(sls, "/usr/bin/kubelet")
        return {f"{module}_|-{id}_|-{name}_|-managed": state}

    def _steps(self, minion, calls):
        answers = []
        for function, kwargs in calls:
            answers.append({**self._answer(minion, function, [], kwargs), "seconds": 0})
            if not answers[-1]["result"]:
                break
        return answers

    def _identify(self, minion, **_):
        return {"node": minion, "kubelet": {"name": "kubelet"}}

    def _survey_nodes(self, _, nodes=None, selector=None, **__):
        world = self.world

        def status(name):
            return {
                "ready": name not in world.down,
                "unschedulable": name in world.cordons,
                "cordon_owner": world.cordons.get(name),
                "kubelet_version": world.kubelets[name],
                "labels": world.labels.get(name, {}),
                "budgets": {},
            }

        names = [name for name in nodes or world.kubelets if name in world.kubelets]
        if selector:
            names = [name for name in names if tuple(selector.split("=")) in status(name)["labels"].items()]
        return {
            "cluster": "uid",
            "nodes": {name: status(name) for name in names},
            "missing": [name for name in nodes or [] if name not in world.kubelets],
            "out": {name: status(name) for name in {*world.cordons, *world.down} if name in world.kubelets},
            "blocked": {},
            "budgets": {},
            "api_servers": [
                {"url": name, "node": name, "ready": name not in world.down} for name in world.servers
            ],
        }

    def _cluster_health(self, _, tolerate, **__):
        world = self.world
        down = sorted((world.down | world.dead_members) - set(tolerate))
        fault = f"{', '.join(down)} is down" if down else world.faults
        # A witness gives etcd three members.
        members = [
            {"name": name, "learner": False, "healthy": name not in world.dead_members, "endpoint": ""}
            for name in [*world.controls, "witness"]
        ]
        check = {"status": "failed" if fault else "passed", "detail": fault}
        data = {"checks": {"nodes": check}, "etcd": {"members": members}}
        if fault:
            raise Refusal(f"the cluster is not healthy: {fault}", "unhealthy", data)
        return data

    def _check_api_servers(self, _, kubelet_version=None, upgrade_to=None, **__):
        world = self.world
        data = {
            "oldest": min(world.servers.values()),
            "removed_apis": world.removed_apis if upgrade_to else [],
        }
        if data["removed_apis"]:
            raise Refusal(f"{upgrade_to} removes {world.removed_apis[0]}", "refused", data)
        if kubelet_version and data["oldest"] < "v" + kubelet_version.lstrip("v")[:4]:
            raise Refusal(f"{min(world.servers, key=world.servers.get)} is {data['oldest']}", "refused", data)
        return data

    def _drain(self, _, name, owner, **__):
        self.world.cordons.setdefault(name, owner)
        self.world.most_out = max(self.world.most_out, len({*self.world.cordons, *self.world.down}))

    def _uncordon(self, _, name, owner, **__):
        self.world.tainted.discard(name)
        if self.world.cordons.get(name, owner) != owner:
            raise Refusal(f"node {name} stays cordoned", "refused")
        self.world.cordons.pop(name, None)
        return {"workloads": ["web"]}

    def _avoid_nodes(self, _, nodes, **__):
        self.world.tainted = set(nodes)

    def _await_idle(self, *_, **__):
        return {"rebooting": False}

    def _download(self, *_, **__):
        return []

    def _reboot_needed(self, minion):
        return {"reasons": ["a new kernel"] if minion in self.world.needs_reboot else []}

    def _reboot(self, minion, if_needed, **_):
        if if_needed and minion not in self.world.needs_reboot:
            return {}
        self.world.boots[minion] += 1
        return {"job": "job-1"}

    def _job(self, *_):
        return {"outcome": {"result": True, "changes": {"boot_id": "new"}}}

    def _ensure_kubelet(self, minion, **_):
        self.world.down.discard(minion)

    def _pin(self, _, overrides, **__):
        digest = self.world.digest
        return {key: f"{value}@{digest}" if "image" in key else value for key, value in overrides.items()}

    def _survey(self, minion, overrides, **_):
        world = self.world
        behind = KUBELET in overrides and world.kubelets[minion][:5] not in overrides[KUBELET]
        behind = (behind and minion not in world.installed) or minion in world.outdated
        return {
            **{
                "target": {**world.current, **overrides},
                "files": ["kubelet"],
                "only_files": True,
                "overrides": {},
            },
            "current": world.current,
            "outdated": world.outdated.get(minion, {"files": [], "values": {}}),
            "saved": {"format": 1},
            "tags": world.tags.get(minion, {}),
            "architecture": world.architectures.get(minion, "x86_64"),
            "kubelet": {"name": "kubelet", "version": overrides.get("kubernetes_version")},
            **{"calico_node": {"name": "calico-node"}, "calico_health": {"name": "calico"}, "journals": []},
            "pending": {"kubelet": "/usr/bin/kubelet"} if behind else {},
        }

    def _saved_pillar(self, minion):
        token = self._saved.read_text().partition('"token": "')[2].partition('"')[0]
        return {"overrides": {}, "saved": {"token": token} if minion in self.world.minions else {}}

    def _check_flags(self, *_, **__):
        return {"unchecked": None}

    def _restart_kubelet(self, minion, version, **_):
        self.world.kubelets[minion] = "v" + (version or self.world.kubelets[minion]).lstrip("v")

    def _confirm(self, minion, idle, **_):
        return {"busy": idle and minion in self.world.busy}

    def _restore(self, *_, **__):
        return {"version": "v1.33.4"}

    def _calico_check_migration(self, *_, **__):
        return {"phase": self.world.phase}

    def _calico_health(self, minion, test=False, skip=(), **_):
        if not test:
            self.world.skipped.append(list(skip))
        return {"healthy": minion not in self.world.sick}

    def _calico_status(self, minion, **_):
        return {"datastore": {"type": self.world.datastores.get(minion, "etcdv3")}}

    def _list_nodes(self, *_, **__):
        return {"nodes": self.world.kubelets}


class Site:
    def __init__(self, load, folder, minions=MINIONS):
        self._load, self.folder = load, folder
        self._opts = {"pillar_roots": {"base": [folder]}, "cachedir": folder}
        self.path = folder / "kube_upgrade_saved/init.sls"
        self.path.parent.mkdir()
        self.path.touch()
        self.fleet = Fleet(load, minions, self.path)
        self.commands = load("rollout.commands").Commands(self._opts, lambda: self.fleet, lambda _: None)

    @property
    def world(self):
        return self.fleet.world

    def saved(self):
        saved = self._load("rollout.saved").SavedOverrides(None, self._opts)
        saved.read()
        return saved

    def upgrade(self, test=False, **pillar):
        """As the orchestration does it."""
        slots = {name: name for name in (*SLOTS, "calico_config")}
        pillar = {**TARGETS, "overrides": NEW, "slots": slots, **pillar}
        self.world.calls.clear()
        return self.commands.orchestrate("upgrade", {"kube_upgrade": pillar}, test)

    def start(self, plan="states", detach=False, **settings):
        settings = {**TARGETS, "update": ["compute"], **settings}
        self.world.calls.clear()
        return self.commands.start(
            plan, {**({"sls": "change"} if plan == "states" else {}), **settings}, detach, False
        )

    def resume(self, **settings):
        self.world.calls.clear()
        return self.commands.resume(None, settings, False)

    def status(self):
        return self.commands.status(None)

    def hold(self, *call):
        """Holds that call until the returned `Hold` is released."""
        hold = self.fleet.before[call] = Hold(self._load("rollout.errors"))
        return hold

    def lose_master_at(self, *call):
        """That call is made, and the master stops before its answer."""
        self.fleet.before[call] = lambda _: setattr(self.world, "has_master", False)

    def killed_at(self, call, work):
        """Does the work in a process that dies, without any tidying, when it makes that call."""
        remains = self.folder / "world"

        def die(_):
            remains.write_bytes(pickle.dumps(self.world))
            os._exit(0)

        if (child := os.fork()) == 0:
            self.fleet.before[call] = die
            try:
                work()
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0, f"{call} was not made"
        self.fleet.world = pickle.loads(remains.read_bytes())

    def did(self, *starts):
        return [f"{minion} {what}" for minion, what in self.world.calls if what.startswith(starts)]


class Hold:
    """Waits as the real fleet does."""

    def __init__(self, errors):
        self._errors, self._reached, self._released = errors, threading.Event(), threading.Event()
        self.release = self._released.set

    def __call__(self, limits):
        self._reached.set()
        deadline = time.monotonic() + min(limits.deadline, 60)
        while not self._released.wait(0.005):
            if limits.interrupted():
                raise self._errors.Interrupted
            if time.monotonic() > deadline:
                raise self._errors.OverdueError("it had not ended")

    def reached(self):
        wait_until(self._reached.is_set, "the call that is held")


def states(run):
    return {minion: node["state"] for minion, node in run["nodes"].items()}
