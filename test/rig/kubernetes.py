"""A Kubernetes control plane: etcd and an API server, and on request the controllers and the scheduler."""

import base64
import json
import secrets

from rig.etcd import Etcd
from rig.pki import Authority
from rig.process import TOOLS, Server, needs

OLD, NEW = "1.33", "1.34"
CONTROLLERS = "deployment,replicaset,daemonset,statefulset,job,disruption,garbagecollector,namespace"


def program(name, version=NEW):
    return needs(TOOLS / f"kubernetes-{version}/bin/{name}", "run test/tools/kubernetes.sh .tools")


class ApiClient:
    """An administrator's calls, given `netns`, `folder`, `url`, `tls`, `token` and `kubeconfig`."""

    def request(self, path, method="GET", body=None):
        """Returns the raw response. A PATCH is a JSON merge patch."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body).encode()
        return self.netns.http(self.url + path, method, data, headers, self.tls)

    def api(self, path, method="GET", body=None):
        """Returns the decoded answer, or None if a GET finds nothing. Far cheaper than kubectl."""
        response = self.request(path, method, body)
        if response.status == 404 and method == "GET":
            return None
        assert response.status < 300, f"{method} {path}: {response.status} {response.body}"
        return json.loads(response.body)

    def kubectl(self, *words, **options):
        """Runs kubectl and returns its output."""
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        return self.netns.run([program("kubectl"), *flags, *words], **options).stdout

    def apply(self, *objects):
        self.kubectl("apply", "--validate=false", "--filename=-", input="\n".join(map(json.dumps, objects)))


class Kubernetes(Server, ApiClient):
    """Listens at `url` inside `netns`; `kubeconfig` is an administrator's, and refers to no other file.

    No controller watches over nodes or makes service accounts, so a test can write nodes and pods freely.
    """

    etcd_host = "127.0.0.1"

    def __init__(self, netns, *, version=NEW, controllers=False, host="127.0.0.1", flags=()):
        self.netns, self.version, self.host = netns, version, host
        self._controllers, self._flags = controllers, flags
        self.port = netns.port()
        self.url = f"https://{host}:{self.port}"
        self.token = secrets.token_hex(16)

    def _start(self):
        program("kube-apiserver", self.version)
        self.authority = Authority(self.folder / "pki")
        self.tls = self.authority.context()
        self._serving = self.authority.issue("apiserver", [self.host, "localhost"])
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig", {"token": self.token})
        self.etcd = self.cleanup.enter_context(Etcd(self.netns, host=self.etcd_host))
        self.process = None
        self.restart()
        if self._controllers:
            self.start_controllers()

    def apiserver_flags(self):
        return [
            f"--etcd-servers={self.etcd.url}",
            f"--bind-address={self.host}",
            f"--secure-port={self.port}",
            # Loopback is refused here, and nothing uses the address without a reconciler.
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self._serving.cert}",
            f"--tls-private-key-file={self._serving.key}",
            f"--client-ca-file={self.authority.cert}",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._serving.key}",
            f"--service-account-signing-key-file={self._serving.key}",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            "--allow-privileged",
            *self._flags,
        ]

    def restart(self, version=None):
        """Starts the API server again, also after process.kill(), optionally as another version."""
        self.version = version or self.version
        if self.process:
            self.process.kill()
        command = self.netns.command([program("kube-apiserver", self.version), *self.apiserver_flags()])
        self.process = self.spawn("kube-apiserver", command, graceful=False)
        self.process.wait_for(self.ready, "the API server", timeout=300)

    def ready(self):
        return all(self.request(path).status == 200 for path in ("/readyz", "/api/v1/namespaces/default"))

    def start_controllers(self):
        """Starts the scheduler, and the controllers for workloads and disruption budgets."""
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        for name, flags in (
            ("kube-controller-manager", [f"--controllers={CONTROLLERS}"]),
            ("kube-scheduler", []),
        ):
            self.spawn(
                name, self.netns.command([program(name, self.version), *common, *flags]), graceful=False
            )

    def kubelet_certificate(self, node_name):
        """Returns the certificate and key of that node's kubelet, in one PEM text."""
        pair = self.authority.issue(f"system:node:{node_name}", group="system:nodes")
        return pair.cert.read_text() + pair.key.read_text()

    def write_kubeconfig(self, path, user):
        path.write_text(self.kubeconfig_text(user))
        return path

    def kubeconfig_text(self, user):
        """Returns a kubeconfig for `user`, such as {"token": ...}."""
        trusted = base64.b64encode(self.authority.cert.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "test", "cluster": {"server": self.url, "certificate-authority-data": trusted}}
            ],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        return json.dumps(config)
