"""Three kubeadm control nodes and a worker, a workload under a budget, and a master set up by the manual."""

import contextlib
import http.client
import itertools
import json
import shutil
import threading
import time

import yaml

from rig import images, kubeadm_packages
from rig.kubeadm import API_PORT, KubeadmCluster
from rig.kubeadm_images import RELEASES
from rig.kubernetes import NEW, OLD
from rig.master import Master, by_id
from rig.process import REPOSITORY, Server, run, wait_until
from rig.salt import SERIES
from rig.watch import watching
from rig.workloads import Space, pod_spec

EXAMPLE = yaml.safe_load((REPOSITORY / "formulas/kube_upgrade/kubeadm/pillar.example").read_text())
BEFORE, AFTER = RELEASES[OLD].kubernetes, RELEASES[NEW].kubernetes
NODES = "/api/v1/nodes"
REPLICAS = 3
# The load balancer takes a while to drop a server, and etcd to elect a leader. A reboot takes longer.
LONGEST_OUTAGE = 30


class KubeadmSite(Server):
    """It runs the oldest Salt, and the programs are Debian packages."""

    def _start(self):
        enter = self.cleanup.enter_context
        self.cluster = enter(KubeadmCluster(controls=3, workers=1, saltbridge=False, salt=SERIES[-1]))
        for node in self.cluster.nodes.values():
            kubeadm_packages.install(node, OLD)
        self.master = enter(Master(self.cluster.lan, SERIES[-1]))
        self.set_up_salt()
        self.cluster.wait_until_whole()
        self.deploy()

    def set_up_salt(self):
        master = self.master
        (master.files / "saltbridge/files").mkdir(parents=True)
        shutil.copy(REPOSITORY / "bin/saltbridge", master.files / "saltbridge/files")
        pillar = {
            "top": {"base": {"*_master": ["upgrade"], "c*": ["site", "kube_upgrade_saved"]}},
            # A busy machine must not pass for a dead minion.
            "upgrade": {"kube_upgrade": {**EXAMPLE["kube_upgrade"], "timeout": 120}},
            "site": {"saltbridge": {"overrides": {"kubernetes_version": BEFORE}}},
        }
        for name, content in pillar.items():
            (master.pillar / f"{name}.sls").write_text("#!json\n" + json.dumps(content))
        master.sh(manual_step("install -d").replace("/srv/pillar", str(master.pillar)))
        master.enrol(*self.cluster.nodes.values())
        self.apply_formula()

    def apply_formula(self):
        answers = self.master.salt(",".join(self.cluster.nodes), "state.apply", "saltbridge", timeout=300)
        for states in answers.values():
            assert all(state["result"] for state in by_id(states).values()), states

    def deploy(self):
        self.space = Space(self.cluster).__enter__()
        image = self.cluster.registry.push("shop:1", images.busybox())
        anywhere = [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]
        pod = pod_spec(container={"image": image}, tolerations=anywhere)
        self.space.workload("Deployment", "shop", pod, replicas=REPLICAS)
        budget = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "shop"}}}
        self.space.create("PodDisruptionBudget", "shop", spec=budget)
        self.space.create("ConfigMap", "client")
        self.space.running(REPLICAS)

    def salt_run(self, *words):
        """Returns the runner's answer, and its exit status under `exit`."""
        done = run(self.master.command("salt-run", "--out=json", *words), check=False, timeout=3600)
        assert done.stdout.strip(), done.stderr
        answer = json.loads(done.stdout)
        return {**answer, "exit": done.returncode} if isinstance(answer, dict) else answer

    def nodes(self):
        listed = wait_until(lambda: self.cluster.api(NODES), "the nodes", ignoring=(OSError, AssertionError))
        return {node["metadata"]["name"]: node for node in listed["items"]}

    def server_versions(self):
        def version(node):
            url = f"https://{node.address}:{API_PORT}/version"
            return json.loads(self.cluster.lan.http(url, tls=self.cluster.tls).body)["gitVersion"]

        return {version(node) for node in self.cluster.controls}

    @contextlib.contextmanager
    def watched(self):
        with (
            self._client() as writes,
            watching(self.cluster, NODES) as self.history,
            watching(self.cluster, self.space.path("Pod")) as pods,
        ):
            yield
        outage = max(later - earlier for earlier, later in itertools.pairwise(writes))
        print(f"The client made {len(writes) - 2} writes, and waited {outage:.1f} s at the longest.")
        assert outage < LONGEST_OUTAGE
        assert min(sum(map(_serves, moment.values())) for moment in pods) >= REPLICAS - 1
        assert max(len(cordoned(moment)) for moment in self.history) <= 1

    @contextlib.contextmanager
    def _client(self):
        """Yields the times of the start, of each write that succeeds, and of the end."""
        times, done = [time.monotonic()], threading.Event()

        def write():
            while not done.wait(0.5):
                with contextlib.suppress(OSError, AssertionError, http.client.HTTPException):
                    path = self.space.path("ConfigMap", "client") + "?timeout=5s"
                    self.cluster.api(path, "PATCH", {"data": {"writes": str(len(times))}})
                    times.append(time.monotonic())

        thread = threading.Thread(target=write)
        thread.start()
        try:
            yield times
        finally:
            done.set()
            thread.join()
            times.append(time.monotonic())


def manual_step(words):
    """Returns the first block of commands in the how-to that has those words."""
    manual = (REPOSITORY / "docs/how-to/upgrade-a-cluster.md").read_text()
    return next(block for part in manual.split("```sh")[1:] if words in (block := part.partition("```")[0]))


def cordoned(nodes):
    return [name for name, node in nodes.items() if node["spec"].get("unschedulable")]


def _serves(pod):
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]
