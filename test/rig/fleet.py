"""A stand-in for the minions of a rollout, and a site that runs kube_upgrade against it."""

KUBELET = "kubernetes_kubelet_image"
NEW = {KUBELET: "node:v1.34.3"}
MINIONS = ["ctl1", "ctl2", "cmp1", "cmp2", "cmp3"]


class Minions:
    """`calls` lists (minion, what) in order. A pair in `failing` fails once."""

    def __init__(self, error, refusal, saved):
        self.error, self._refusal, self._saved = error, refusal, saved
        self.calls, self.failing, self.installed = [], set(), set()
        self.server, self.kubelets = "v1.33.4", dict.fromkeys(MINIONS, "v1.33.4")
        self.cordons, self.busy, self.phase = {}, set(), "not started"
        self.tags, self.architectures, self.current = {}, {}, {}
        self.listed, self.sick, self.datastores, self.skipped = list(MINIONS), set(), {}, []

    def muster(self, target):
        return [minion for minion in MINIONS if minion.startswith(target.rstrip("*"))]

    def refresh(self, minions):
        pass

    def possible_nodes(self):
        return {*MINIONS, "database"}

    def readers_of_saved_overrides(self, minions):
        return [minion for minion in minions if minion in MINIONS]

    def await_state_runs(self, minion):
        self._note(minion, "await_state_runs")

    def compile(self, minion, slot, pillar):
        self._note(minion, f"compile {slot.sls[0]}")

    def apply(self, minion, slot, pillar, changes):
        self._note(minion, slot.sls[0] + ("" if pillar["saltbridge"]["overrides"] else " as before"))
        if slot.sls == ["first_control"]:
            self.server = "v1.34.3"

    def call_all(self, minions, function, **args):
        return {minion: self.call(minion, function, **args) for minion in minions}

    def call(self, minion, function, **args):
        function = function.partition(".")[2]
        if not args.get("test"):
            detail = {
                "drain": args.get("name"),
                "uncordon": args.get("name"),
                "restart_kubelet": args.get("version"),
            }
            self._note(minion, f"{function} {detail.get(function) or ''}".strip())
        data = getattr(self, f"_{function}", lambda *_, **__: {})(minion, **args)
        return {"changes": {}, "data": data, "comment": "Would wait. bgp: a peer is down."}

    def _note(self, *call):
        self.calls.append(call)
        if call in self.failing:
            self.failing.remove(call)
            raise self.error("it broke")

    def _pin(self, _, overrides, **__):
        return {key: f"{value}@sha256:0" if "image" in key else value for key, value in overrides.items()}

    def _survey(self, minion, overrides, **_):
        behind = KUBELET in overrides and self.kubelets[minion][:5] not in overrides[KUBELET]
        behind = behind and minion not in self.installed
        return {
            **{"node": minion, "target": overrides, "files": ["kubelet"], "overrides": {}},
            "current": self.current,
            "saved": {"format": 1},
            "tags": self.tags.get(minion, {}),
            "architecture": self.architectures.get(minion, "x86_64"),
            "kubelet": {"name": "kubelet", "version": overrides.get("kubernetes_version")},
            **{"calico_node": {"name": "calico-node"}, "calico_health": {"name": "calico"}, "journals": []},
            "pending": {"kubelet": "/usr/bin/kubelet"} if behind else {},
        }

    def _saved_pillar(self, _):
        token = self._saved.read_text().partition('"token": "')[2].partition('"')[0]
        return {"overrides": {}, "saved": {"token": token}}

    def _statuses(self, minion, nodes, **_):
        return {name: self._node_status(minion, name) for name in nodes}

    def _node_status(self, _, name):
        cordon = {"unschedulable": name in self.cordons, "cordon_owner": self.cordons.get(name)}
        return {"kubelet_version": self.kubelets[name], "server_version": self.server, **cordon}

    def _drain(self, _, name, owner, test=False, **__):
        if not test:
            self.cordons.setdefault(name, owner)

    def _uncordon(self, _, name, owner):
        if self.cordons.get(name, owner) != owner:
            raise self._refusal({"code": "refused", "comment": f"node {name} stays cordoned"})
        self.cordons.pop(name, None)

    def _restart_kubelet(self, minion, version, **_):
        self.kubelets[minion] = "v" + (version or self.kubelets[minion]).lstrip("v")

    def _confirm(self, minion, idle, **_):
        return {"busy": idle and minion in self.busy}

    def _restore(self, minion, **_):
        return {"version": "v1.33.4"}

    def _calico_check_migration(self, *_, **__):
        return {"phase": self.phase}

    def _calico_health(self, minion, test=False, skip=(), **_):
        if not test:
            self.skipped.append(list(skip))
        return {"healthy": minion not in self.sick}

    def _calico_status(self, minion, **_):
        return {"datastore": {"type": self.datastores.get(minion, "etcdv3")}}

    def _list_nodes(self, *_, **__):
        return {"nodes": dict.fromkeys(self.listed)}


class Site:
    def __init__(self, load, folder):
        load("kube_upgrade.rollout")
        self._package, self._check = load("kube_upgrade"), load("kube_images").checked
        self._error = self._package.report.UpgradeError
        self._opts = {"pillar_roots": {"base": [folder]}, "cachedir": folder}
        self.path = folder / "kube_upgrade_saved/init.sls"
        self.path.parent.mkdir()
        self.path.touch()
        self.minions = Minions(self._error, self._package.fleet.RefusalError, self.path)

    def open_saved(self):
        return self._package.saved.SavedOverrides(None, self._opts)

    def saved(self):
        with self.open_saved() as saved:
            return saved

    def upgrade(self, test=False, **pillar):
        package, report = self._package, self._package.report.Report(lambda _: None)
        slots = {name: name for name in package.settings.SLOTS}
        pillar = {"control": "ctl*", "compute": "cmp*", "overrides": NEW, "slots": slots, **pillar}
        self.minions.calls.clear()
        try:
            with self.open_saved() as saved:
                package.rollout.run(
                    package.settings.read(pillar, self._check), self.minions, saved, report, test
                )
        except self._error as error:
            return report.result("upgrade", str(error))
        return report.result("upgrade", test=test)

    def did(self, *starts):
        return [f"{minion} {what}" for minion, what in self.minions.calls if what.startswith(starts)]
