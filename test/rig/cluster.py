"""A Salt master and three nodes, which run Kubernetes 1.33 and a Deployment with a disruption budget."""

import contextlib
import http.client
import json
import shlex
import threading
from pathlib import Path

from rig import images
from rig.daemon import binary
from rig.kubernetes import NEW, OLD, Kubernetes, program
from rig.master import Master, by_id
from rig.netns import Lan
from rig.node import KUBECONFIG, Node
from rig.process import REPOSITORY, Server, run, wait_until
from rig.registry import Registry
from rig.salt import SERIES

CONTROL, COMPUTE = "ctl", ["cmp1", "cmp2"]
MINIONS = [CONTROL, *COMPUTE]
REPLICAS, BUDGET = 3, 2
PODS = "/api/v1/namespaces/default/pods"


class ControlPlaneOnNode(Kubernetes):
    """Its API server is a unit of `node`, so that Salt can upgrade it."""

    def __init__(self, node):
        super().__init__(node.lan, version=OLD, host=node.address, controllers=True)
        self.node, self.etcd_host = node, node.lan.address

    def restart(self):
        for path in [*self.authority.folder.iterdir(), self.folder / "tokens.csv"]:
            self.node.write(path, path)
        self.node.write("/usr/bin/kube-apiserver", Path(program("kube-apiserver", OLD)), 0o755)
        command = shlex.join(["/usr/bin/kube-apiserver", *self.apiserver_flags()])
        # Left to itself it would wait a minute for watches to end.
        unit = f"[Service]\nExecStart={command}\nKillSignal=SIGKILL\n[Install]\nWantedBy=multi-user.target\n"
        self.node.add_unit("kube-apiserver.service", unit)
        self.node.run(["systemctl", "enable", "--now", "kube-apiserver"])
        wait_until(self.ready, "the API server", timeout=300, ignoring=(OSError,))


class Cluster(Server):
    """The nodes have a kubelet and salt-minion, and nothing of saltbridge until their first highstate."""

    def __init__(self, series=SERIES[0], compression=None):
        self._series, self._compression = series, compression

    def _start(self):
        enter = self.cleanup.enter_context
        self.lan = enter(Lan())
        self.registry = enter(Registry(self.lan, tls=True, host=self.lan.address))
        self.master = enter(Master(self.lan, self._series, roots=[REPOSITORY / "test/cluster/site"]))
        self.nodes = {name: enter(Node(self.lan, name, salt=self._series)) for name in MINIONS}
        self.kubernetes = enter(ControlPlaneOnNode(self.nodes[CONTROL]))
        for node in self.nodes.values():
            node.trust(self.registry.ca)
            node.start_kubelet(self.kubernetes, OLD, wait=False)
        self.versions = {series: run([program("kubelet", series), "--version"]).stdout.split()[1] for series in (OLD, NEW)}
        self.kubelet_images = {series: self._publish("kubelet", series) for series in (OLD, NEW)}
        for series in OLD, NEW:
            self._publish("kube-apiserver", series)
        self.serve_binary(Path(binary()).read_bytes())
        (self.master.files / "top.sls").write_text(
            "base:\n  '*': [saltbridge, kube_node]\n  ctl: [apiserver]\n"
        )
        self.saved = self.master.pillar / "kube_upgrade_saved.sls"
        self.saved.touch()
        (self.master.pillar / "top.sls").write_text("base:\n  '*': [site, kube_upgrade_saved]\n")
        self.set_pillar()
        self.master.enrol(*self.nodes.values())
        self._deploy()

    def serve_binary(self, content):
        path = self.master.files / "saltbridge/files/saltbridge"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def overrides(self, series):
        return {"kubernetes_kubelet_image": self.kubelet_images[series], "kubernetes_version": self.versions[series]}

    def set_pillar(self, **more):
        saltbridge = {"config": {"kubeconfig": KUBECONFIG}, "overrides": self.overrides(OLD)}
        addresses = {"registry": self.registry.address, "apiserver": self.kubernetes.url.removeprefix("https://")}
        pillar = {**addresses, "saltbridge": saltbridge, **more}
        (self.master.pillar / "site.sls").write_text("#!json\n" + json.dumps(pillar))

    def highstate(self, *words):
        """Returns the IDs of the states that changed on each minion. None may fail."""
        changed = {}
        for minion, states in self.master.salt(",".join(MINIONS), "state.apply", *words).items():
            states = by_id(states)
            assert not {name: s["comment"] for name, s in states.items() if s["result"] is not True}, minion
            changed[minion] = sorted(name for name, state in states.items() if state["changes"])
        return changed

    def upgrade_pillar(self, **settings):
        slots = {"first_control": "apiserver", **settings.pop("slots", {})}
        return {"kube_upgrade": {"control": CONTROL, "compute": "cmp*", "slots": slots, **settings}}

    def upgrade(self, test=False, **settings):
        return self.master.orchestrate("kube_upgrade", self.upgrade_pillar(**settings), test)["kube_upgrade"]

    def node_objects(self):
        return {node["metadata"]["name"]: node for node in self.kubernetes.api("/api/v1/nodes")["items"]}

    def cordoned(self):
        return sorted(name for name, node in self.node_objects().items() if node["spec"].get("unschedulable"))

    def kubelet_versions(self):
        return {name: node["status"]["nodeInfo"]["kubeletVersion"] for name, node in self.node_objects().items()}

    def settle(self):
        wait_until(lambda: sum(map(serves, self.kubernetes.api(PODS)["items"])) == REPLICAS, "the Deployment")

    @contextlib.contextmanager
    def watching(self, path):
        """Yields a list that gets the objects at `path`, by name, after each change to them."""
        history, done = [], threading.Event()

        def follow():
            while not done.is_set():
                # The API server restarts during an upgrade.
                with contextlib.suppress(OSError, AssertionError, http.client.HTTPException, ValueError):
                    self._watch(path, history, done)
                done.wait(0.1)

        thread = threading.Thread(target=follow)
        thread.start()
        try:
            wait_until(lambda: history, f"the first list of {path}")
            yield history
        finally:
            done.set()
            thread.join()

    def _watch(self, path, history, done):
        listed = self.kubernetes.api(path)
        objects = {item["metadata"]["name"]: item for item in listed["items"]}
        history.append(dict(objects))
        version = listed["metadata"]["resourceVersion"]
        while not done.is_set():
            reply = self.kubernetes.request(f"{path}?watch=1&timeoutSeconds=1&resourceVersion={version}")
            for event in map(json.loads, reply.body.splitlines()):
                if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    return
                name, version = (event["object"]["metadata"][key] for key in ("name", "resourceVersion"))
                objects[name] = event["object"]
                if event["type"] == "DELETED":
                    del objects[name]
                history.append(dict(objects))

    def _publish(self, name, series):
        layer = images.Layer([images.file(f"usr/local/bin/{name}", Path(program(name, series)))], self._compression)
        return self.registry.push(f"{name}:{self.versions[series]}", images.busybox(layer))

    def _deploy(self):
        for node in self.nodes.values():
            node.wait_until_ready(self.kubernetes)
        labels = {"app": "web"}
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
        pod = {
            "containers": [{"name": "web", "image": self.registry.push("web:1", images.pause())}],
            "topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": labels}}],
        }
        template = {"metadata": {"labels": labels}, "spec": pod}
        for path, spec in {
            "apps/v1/namespaces/default/deployments": {"replicas": REPLICAS, "template": template},
            "policy/v1/namespaces/default/poddisruptionbudgets": {"minAvailable": BUDGET},
        }.items():
            body = {"metadata": {"name": "web"}, "spec": {**spec, "selector": {"matchLabels": labels}}}
            self.kubernetes.api(f"/apis/{path}", "POST", body)
        self.settle()


def serves(pod):
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]
