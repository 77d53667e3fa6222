"""A Salt master and three nodes, which run Kubernetes 1.33 and a Deployment with a disruption budget."""

import json
import shlex
import shutil
from pathlib import Path

from rig import images
from rig.kubernetes import NEW, OLD, Kubernetes, program
from rig.master import Master, by_id
from rig.netns import Lan
from rig.node import ADMIN_KUBECONFIG, KUBECONFIG, Node
from rig.process import REPOSITORY, Server, needs, run, wait_until
from rig.registry import Registry
from rig.watch import watching

CONTROL, COMPUTE = "ctl", ["cmp1", "cmp2"]
MINIONS = [CONTROL, *COMPUTE]
REPLICAS, BUDGET = 3, 2
NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"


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
    """The nodes have a kubelet and salt-minion, and nothing of saltbridge until their first highstate.

    That highstate also applies the states named in `site`, which are in test/cluster/site.
    """

    def __init__(self, site=()):
        self._site = site

    def _start(self):
        enter = self.cleanup.enter_context
        self.lan = enter(Lan())
        self.registry = enter(Registry(self.lan, tls=True, host=self.lan.address))
        self.master = enter(Master(self.lan, roots=[REPOSITORY / "test/cluster/site"]))
        self.nodes = {name: enter(Node(self.lan, name, salt=self.master.series)) for name in MINIONS}
        self.kubernetes = enter(ControlPlaneOnNode(self.nodes[CONTROL]))
        self.nodes[CONTROL].issue_admin_credentials(self.kubernetes)
        for node in self.nodes.values():
            node.trust(self.registry.ca)
            node.start_kubelet(self.kubernetes, OLD, wait=False)
        self.versions = {
            series: run([program("kubelet", series), "--version"]).stdout.split()[1] for series in (OLD, NEW)
        }
        self.kubelet_images = {series: self._publish("kubelet", series) for series in (OLD, NEW)}
        for series in OLD, NEW:
            self._publish("kube-apiserver", series)
        self._write_roots()
        self.master.runner("saltutil.sync_runners")
        self.master.enrol(*self.nodes.values())
        self._deploy()

    def _write_roots(self):
        files, pillar = self.master.files, self.master.pillar
        (files / "saltbridge/files").mkdir(parents=True)
        shutil.copy(needs(REPOSITORY / "bin/saltbridge", "run make build"), files / "saltbridge/files")
        top = {"*": ["saltbridge", *self._site, "kube_node"], CONTROL: ["apiserver"]}
        (files / "top.sls").write_text(json.dumps({"base": top}))
        manual = (REPOSITORY / "docs/how-to/upgrade-a-cluster.md").read_text()
        first_step = manual.partition("```sh")[2].partition("```")[0]
        self.master.sh(first_step.replace("/srv/pillar", str(pillar)))
        self.saved = pillar / "kube_upgrade_saved/init.sls"
        self.set_pillar_top()
        targets = {"control": CONTROL, "compute": "cmp*", "kubeconfig": ADMIN_KUBECONFIG}
        (pillar / "targets.sls").write_text(json.dumps({"kube_upgrade": targets}))
        self.set_pillar()

    def overrides(self, series):
        return {
            "kubernetes_kubelet_image": self.kubelet_images[series],
            "kubernetes_version": self.versions[series],
        }

    def set_pillar_top(self, listed=("site", "kube_upgrade_saved")):
        top = {"*_master": ["targets"], "c*": listed}
        (self.master.pillar / "top.sls").write_text(json.dumps({"base": top}))

    def set_pillar(self, **more):
        saltbridge = {"config": {"kubeconfig": KUBECONFIG}, "overrides": self.overrides(OLD)}
        addresses = {
            "registry": self.registry.address,
            "apiserver": self.kubernetes.url.removeprefix("https://"),
            "etcd": self.kubernetes.etcd.url,
        }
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
        """The targets are in the master's own pillar."""
        slots = {"first_control": "apiserver", **settings.pop("slots", {})}
        return {"kube_upgrade": {"slots": slots, "timeout": 120, **settings}}

    def upgrade(self, test=False, **settings):
        return self.master.orchestrate("kube_upgrade", self.upgrade_pillar(**settings), test)["kube_upgrade"]

    def rollout(self, function, **settings):
        """Calls the runner for the plan kubernetes."""
        arguments = self.upgrade_pillar(**settings)["kube_upgrade"]
        words = [f"{key}={json.dumps(value)}" for key, value in arguments.items()]
        return self.master.runner(f"rollout.{function}", "kubernetes", *words)

    def node_objects(self):
        return {node["metadata"]["name"]: node for node in self.kubernetes.api(NODES)["items"]}

    def cordoned(self):
        return cordoned(self.node_objects())

    def kubelet_versions(self):
        return kubelet_versions(self.node_objects())

    def settle(self):
        wait_until(lambda: sum(map(serves, self.kubernetes.api(PODS)["items"])) == REPLICAS, "the Deployment")

    def watching(self, path):
        return watching(self.kubernetes, path)

    def _publish(self, name, series):
        layer = images.Layer([images.file(f"usr/local/bin/{name}", Path(program(name, series)))], None)
        return self.registry.push(f"{name}:{self.versions[series]}", images.busybox(layer))

    def _deploy(self):
        for node in self.nodes.values():
            node.wait_until_ready(self.kubernetes)
        labels = {"app": "web"}
        spread = {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
        }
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


def cordoned(nodes):
    return sorted(name for name, node in nodes.items() if node["spec"].get("unschedulable"))


def kubelet_versions(nodes):
    return {name: node["status"]["nodeInfo"]["kubeletVersion"] for name, node in nodes.items()}


def serves(pod):
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]
