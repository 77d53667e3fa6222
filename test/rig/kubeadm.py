"""A cluster that the real kubeadm sets up, with stacked etcd and a load balancer before its API servers."""

import concurrent.futures
import json
import secrets
import ssl
import time

from rig import kubeadm_images
from rig.balancer import Balancer
from rig.kubeadm_images import COMPONENTS, RELEASES
from rig.kubernetes import OLD, ApiClient
from rig.netns import Lan
from rig.node import ADMIN_KUBECONFIG, KUBECONFIG, Node
from rig.process import Server, wait_until
from rig.registry import Registry

API_PORT, ETCD_PORT = 6443, 2379
PKI, MANIFESTS = "/etc/kubernetes/pki", "/etc/kubernetes/manifests"
STATIC_PODS = ("etcd", *COMPONENTS)
CONFIG = "/etc/kubernetes/kubeadm.yaml"
KUBEADM_API = "kubeadm.k8s.io/v1beta4"

# The two units do what those of Kubernetes' own packages do.
KUBELET_UNIT = """[Unit]
Wants=network-online.target
After=network-online.target
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
StartLimitInterval=0
RestartSec=10
[Install]
WantedBy=multi-user.target
"""
KUBELET_DROP_IN = f"""[Service]
Environment=KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml
Environment="KUBELET_KUBECONFIG_ARGS=--kubeconfig={KUBECONFIG} \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS \\
    $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""
# kubeadm wants a default route. This one ends in the Lan, which has none.
NETWORK_UNIT = """[Unit]
Before=containerd.service kubelet.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip route replace default via {gateway}
ExecStart=sysctl -w net.ipv4.ip_forward=1
[Install]
WantedBy=multi-user.target
"""
# These keep the swap and the disk of the real machine from mattering.
KUBELET_SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
}
# Without kube-proxy, CoreDNS could not reach the API.
COREFILE = ".:53 {\n    errors\n    health\n    ready\n}\n"


class KubeadmNode(Node):
    """A node that has kubeadm, kubelet and kubectl of one series in /usr/bin."""

    def __init__(self, lan, name, series, **options):
        super().__init__(lan, name, **options)
        self._series = series

    def _layers(self):
        return [kubeadm_images.programs_layer(self._series), *super()._layers()]

    def prepare(self, registry):
        """Does what an operator does before running kubeadm."""
        self.trust(registry.ca)
        self.write("/usr/lib/systemd/system/kubelet.service", KUBELET_UNIT)
        self.write("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", KUBELET_DROP_IN)
        self.write("/etc/systemd/system/network.service", NETWORK_UNIT.format(gateway=self.lan.address))
        self.sh("systemctl enable kubelet network; systemctl start network")
        self.start_containerd()

    def configure(self, *documents):
        self.write(CONFIG, "\n---\n".join(map(json.dumps, documents)), 0o600)

    def kubeadm(self, *words):
        """Runs kubeadm and returns its output. A failure shows the kubelet's log too."""
        done = self.run(["kubeadm", *words], check=False, timeout=900)
        assert done.returncode == 0, f"{self.name}: {done.stdout}{done.stderr}{self.journal('kubelet', 30)}"
        return done.stdout

    def etcdctl(self, *words, **options):
        """Runs etcdctl against this node's member, and returns the finished process."""
        flags = [
            f"--endpoints=https://{self.address}:{ETCD_PORT}",
            f"--cacert={self.path(PKI)}/etcd/ca.crt",
            f"--cert={self.path(PKI)}/etcd/healthcheck-client.crt",
            f"--key={self.path(PKI)}/etcd/healthcheck-client.key",
        ]
        return self.lan.run([kubeadm_images.etcd_program("etcdctl"), *flags, *words], **options)


class KubeadmCluster(Server, ApiClient):
    """Has `controls` (ctl1, ctl2, ...), `workers` (cmp1, ...), and both by name in `nodes`.

    `api` and `kubectl` go through the load balancer at `url`, as an administrator.
    With `saltbridge`, each node runs the daemon: with admin.conf if it has one, or else kubelet.conf.
    `salt` and `binds` are passed to each Node.
    """

    def __init__(self, controls=3, workers=0, *, series=OLD, saltbridge=True, salt=None, binds=()):
        self._names = [f"ctl{n + 1}" for n in range(controls)], [f"cmp{n + 1}" for n in range(workers)]
        self._series, self._saltbridge = series, saltbridge
        self._node_options = {"salt": salt, "binds": binds}
        self._join_token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
        self._certificate_key = secrets.token_hex(32)

    def _start(self):
        enter = self.cleanup.enter_context
        self.netns = self.lan = enter(Lan())
        self.registry = enter(Registry(self.lan, tls=True, host=self.lan.address))
        kubeadm_images.publish(self.registry)
        self.controls, self.workers = (
            [enter(KubeadmNode(self.lan, name, self._series, **self._node_options)) for name in names]
            for names in self._names
        )
        self.nodes = {node.name: node for node in [*self.controls, *self.workers]}
        self.balancer = enter(Balancer(self.lan, {n.name: f"{n.address}:{API_PORT}" for n in self.controls}))
        self.host, self.port = self.balancer.host, self.balancer.port
        self.url = f"https://{self.host}:{self.port}"

        first, *others = self.controls
        _together(self._prepare, [*others, *self.workers], meanwhile=lambda: self._init(first))
        self._join_all()
        if self._saltbridge:
            _together(self._start_saltbridge, self.nodes.values())
        self.wait_until_whole()

    def stop(self, node):
        """Cuts a node's power. Kubernetes takes about 50 seconds to call it NotReady."""
        node.power_off()

    def start(self, node):
        """Boots a stopped node. Follow it with wait_until_whole."""
        node.boot()

    def wait_until_whole(self, timeout=600):
        """Waits until there are no faults."""

        def whole():
            faults = self.faults()
            assert not faults, "; ".join(faults)
            return True

        wait_until(whole, "the cluster to be whole", timeout=timeout, ignoring=(AssertionError, OSError))

    def faults(self):
        """Returns a line for each API server, etcd member, node and pod of kube-system that is not well."""
        if down := [node.name for node in self.controls if not self.serves(node)]:
            return [f"the API server of {name} is not ready, or its etcd member is not" for name in down]
        found = []
        listed = {item["metadata"]["name"]: item for item in self.api("/api/v1/nodes")["items"]}
        for name, node in self.nodes.items():
            if name not in listed or not _is_ready(listed[name]):
                found.append(f"node {name} is not ready")
            elif listed[name]["status"]["nodeInfo"]["bootID"] != node.boot_id:
                found.append(f"node {name} has not reported since it booted")
        pods = self.api("/api/v1/namespaces/kube-system/pods")["items"]
        ready = {pod["metadata"]["name"]: _is_ready(pod) and self._is_current(pod) for pod in pods}
        expected = {f"{pod}-{node.name}" for pod in STATIC_PODS for node in self.controls}
        found += [f"pod {name} is not ready" for name in sorted({*expected, *ready}) if not ready.get(name)]
        return found

    def serves(self, node):
        """Says whether this control node's own API server is ready, which includes its etcd member."""
        url = f"https://{node.address}:{API_PORT}/readyz"
        try:
            return self.lan.http(url, tls=self.tls).status == 200
        except OSError:
            return False

    def _is_current(self, pod):
        """For a while after a reboot, a pod's status still tells of the containers from before."""
        node = self.nodes.get(pod["spec"].get("nodeName"))
        if not node:
            return True
        booted = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(node.booted_at))
        states = [container["state"] for container in pod["status"].get("containerStatuses", [])]
        return all(state.get("running", {}).get("startedAt", "") >= booted for state in states)

    def _prepare(self, node):
        node.prepare(self.registry)
        if node in self.controls:
            node.configure(self._cluster_configuration())
            node.kubeadm("config", "images", "pull", "--config", CONFIG)

    def _cluster_configuration(self):
        return {
            "apiVersion": KUBEADM_API,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": RELEASES[self._series].kubernetes,
            "imageRepository": self.registry.address,
            "controlPlaneEndpoint": f"{self.host}:{self.port}",
            "networking": {"serviceSubnet": "198.51.100.0/24"},
            "proxy": {"disabled": True},
        }

    def _init(self, node):
        node.prepare(self.registry)
        init = {
            "apiVersion": KUBEADM_API,
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": self._join_token}],
            "certificateKey": self._certificate_key,
            "localAPIEndpoint": {"advertiseAddress": node.address},
        }
        node.configure(init, self._cluster_configuration(), KUBELET_SETTINGS)
        node.kubeadm("init", "--config", CONFIG, "--upload-certs", "--skip-phases=addon")
        self._log_in(node)
        # kubeadm keeps a Corefile that it finds.
        corefile = {"metadata": {"name": "coredns"}, "data": {"Corefile": COREFILE}}
        self.api("/api/v1/namespaces/kube-system/configmaps", "POST", corefile)
        node.kubeadm("init", "phase", "addon", "coredns", "--config", CONFIG)

    def _log_in(self, node):
        """Gets credentials of our own, which no test of the nodes' certificates can spoil."""
        self.kubeconfig = self.folder / "kubeconfig"
        self.kubeconfig.write_text(node.path(ADMIN_KUBECONFIG).read_text())
        self.tls = ssl.create_default_context(cadata=node.path(f"{PKI}/ca.crt").read_text())
        self.kubectl("create", "serviceaccount", "rig", "--namespace=kube-system")
        binding = ["--clusterrole=cluster-admin", "--serviceaccount=kube-system:rig"]
        self.kubectl("create", "clusterrolebinding", "rig", *binding)
        self.token = self.kubectl(
            "create", "token", "rig", "--namespace=kube-system", "--duration=24h"
        ).strip()

    def _join_all(self):
        """Overlaps the joins as far as etcd allows, which takes one new member at a time."""
        with concurrent.futures.ThreadPoolExecutor(len(self.nodes)) as pool:
            joins = [pool.submit(self._join, node) for node in self.workers]
            for node in self.controls[1:]:
                joins.append(pool.submit(self._join, node))
                self._wait_for_vote(node, joins[-1])
            for join in joins:
                join.result()

    def _wait_for_vote(self, node, join):
        def votes():
            if join.done():
                join.result()
            listed = self.controls[0].etcdctl("member", "list", "--write-out=json", check=False)
            members = json.loads(listed.stdout)["members"] if listed.returncode == 0 else []
            return any(m.get("name") == node.name and not m.get("isLearner") for m in members)

        wait_until(votes, f"etcd to promote {node.name}", timeout=900)

    def _join(self, node):
        discovery = {
            "token": self._join_token,
            "apiServerEndpoint": f"{self.host}:{self.port}",
            "unsafeSkipCAVerification": True,
        }
        join = {"apiVersion": KUBEADM_API, "kind": "JoinConfiguration"}
        join["discovery"] = {"bootstrapToken": discovery}
        if node in self.controls:
            join["controlPlane"] = {
                "certificateKey": self._certificate_key,
                "localAPIEndpoint": {"advertiseAddress": node.address},
            }
        node.configure(join)
        node.kubeadm("join", "--config", CONFIG)

    def _start_saltbridge(self, node):
        node.start_saltbridge({"kubeconfig": ADMIN_KUBECONFIG if node in self.controls else KUBECONFIG})


def _together(step, nodes, meanwhile=lambda: None):
    """Runs step(node) for all nodes at once."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        results = [pool.submit(step, node) for node in nodes]
        meanwhile()
        for result in results:
            result.result()


def _is_ready(item):
    conditions = item["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
