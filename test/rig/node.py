"""A machine that can run containerd, Docker, a kubelet, saltbridge and Salt."""

import json
import re
from pathlib import Path

from rig import images
from rig.containerd import CRI_NAMESPACE, PAUSE_IMAGE, cni_network, cri_settings
from rig.kubernetes import NEW, program
from rig.machine import Machine
from rig.process import REPOSITORY, TOOLS, needs, wait_until

KUBECONFIG = "/etc/kubernetes/kubelet.conf"
ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
KUBELET_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem"
KUBELET_SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "staticPodPath": "/etc/kubernetes/manifests",
    "failSwapOn": False,
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
}
KUBELET_UNIT = """[Unit]
After=containerd.service
[Service]
ExecStart={command} --config=/etc/kubernetes/kubelet.yaml --kubeconfig={kubeconfig} --node-ip={address}
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
"""
# The packaged units ask for limits that need CAP_SYS_RESOURCE.
RUNTIME_LIMITS = "[Service]\nExecStartPre=\nOOMScoreAdjust=0\nLimitNOFILE=\nLimitNPROC=\nLimitCORE=\n"


class Node(Machine):
    """Boots with systemd alone. What the start_ methods add is enabled, and so survives a reboot.

    With `salt`, such as "3008", salt-call and salt-minion of that version are on its PATH.
    """

    def __init__(self, lan, name=None, *, salt=None, binds=()):
        self._salt = salt and TOOLS / f"salt-{salt}"
        if salt:
            needs(self._salt / "bin/salt-call", "run make tools")
            binds = [*binds, self._salt, *_python_of(self._salt)]
        super().__init__(lan, name, binds=binds)

    def _start(self):
        super()._start()
        self.socket = self.folder / "sockets/saltbridge.sock"
        for name in ("salt-call", "salt-minion") if self._salt else ():
            self.path(f"/usr/local/bin/{name}").symlink_to(self._salt / "bin" / name)

    def trust(self, certificate):
        """Makes programs that start from now on trust an authority, such as a registry's `ca`."""
        self.write(f"/etc/ssl/certs/{images.digest_of(certificate.read_bytes())[-8:]}.pem", certificate)

    def start_saltbridge(self, config=None):
        """Runs bin/saltbridge under the units that it ships with. Tests reach it at `socket`."""
        self.write("/usr/bin/saltbridge", Path(needs(REPOSITORY / "bin/saltbridge", "run make build")), 0o755)
        self.write("/etc/saltbridge/config.yaml", json.dumps(config or {}))
        for unit in "saltbridge.socket", "saltbridge.service":
            self.write(f"/etc/systemd/system/{unit}", REPOSITORY / "formulas/saltbridge/files" / unit)
        self._enable("saltbridge")

    def start_containerd(self):
        if self.unit("containerd", "ActiveState") == "active":
            return
        self.write("/etc/containerd/config.toml", "version = 2\n" + cri_settings("/etc/cni/net.d"))
        self.write("/etc/cni/net.d/pods.conflist", cni_network("203.0.113.0/24", "/run/cni-leases"))
        self.write("/etc/systemd/system/containerd.service.d/limits.conf", RUNTIME_LIMITS)
        self._enable("containerd")
        self.load(PAUSE_IMAGE, images.pause())

    def start_docker(self):
        self.start_containerd()
        settings = {"bridge": "none", "iptables": False, "exec-opts": ["native.cgroupdriver=cgroupfs"]}
        self.write("/etc/docker/daemon.json", json.dumps(settings))
        self.write("/etc/systemd/system/docker.service.d/limits.conf", RUNTIME_LIMITS)
        self._enable("docker")

    def load(self, reference, image):
        """Puts an image where the kubelet finds it."""
        command = ["ctr", "--namespace", CRI_NAMESPACE, "images", "import", "-"]
        self.run(command, input=image.archive(reference), text=False)
        return reference

    def install_kubelet(self, version):
        """Replaces /usr/bin/kubelet, and restarts nothing."""
        self.write("/usr/bin/kubelet", Path(program("kubelet", version)), 0o755)

    def start_kubelet(self, kubernetes, version=NEW, *, wait=True):
        """Joins a control plane on the same Lan, with a kubelet's own rights, which are in KUBECONFIG."""
        self.install_kubelet(version)
        self.prepare_kubelet(kubernetes)
        self._enable("kubelet")
        if wait:
            self.wait_until_ready(kubernetes)

    def prepare_kubelet(self, kubernetes, command="/usr/bin/kubelet"):
        """Gives the node all that a kubelet needs, apart from the program."""
        self.start_containerd()
        self.issue_kubelet_credentials(kubernetes)
        self.write("/etc/kubernetes/kubelet.yaml", json.dumps(KUBELET_SETTINGS))
        self.path(KUBELET_SETTINGS["staticPodPath"]).mkdir(exist_ok=True)
        unit = KUBELET_UNIT.format(command=command, kubeconfig=KUBECONFIG, address=self.address)
        self.write("/etc/systemd/system/kubelet.service", unit)

    def issue_kubelet_credentials(self, kubernetes, node_name=None):
        """Writes KUBECONFIG as kubeadm leaves it. It is good only for a node of that name."""
        self.write(KUBELET_CERTIFICATE, kubernetes.kubelet_certificate(node_name or self.name), 0o600)
        user = {"client-certificate": KUBELET_CERTIFICATE, "client-key": KUBELET_CERTIFICATE}
        self.write(KUBECONFIG, kubernetes.kubeconfig_text(user), 0o600)

    def issue_admin_credentials(self, kubernetes):
        """Writes ADMIN_KUBECONFIG, which only a control node has."""
        self.write(ADMIN_KUBECONFIG, kubernetes.kubeconfig, 0o600)

    def wait_until_ready(self, kubernetes):
        def ready():
            status = (kubernetes.api(f"/api/v1/nodes/{self.name}") or {}).get("status", {})
            return any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", []))

        try:
            wait_until(ready, f"node {self.name} to be Ready")
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.journal('kubelet', 30)}") from None

    def _enable(self, unit):
        self.run(["systemctl", "enable", unit])
        restart = self.run(["systemctl", "restart", unit], check=False)
        assert restart.returncode == 0, restart.stderr + self.journal(unit)


def _python_of(environment):
    """Returns what a virtual environment needs from outside itself."""
    settings = dict(re.findall(r"(\w+) = (.*)", (environment / "pyvenv.cfg").read_text()))
    interpreter = (environment / "bin/python").resolve()
    if (prefix := interpreter.parents[1]) != Path("/usr"):
        return [prefix]
    library = "python" + ".".join(settings["version"].split(".")[:2])
    return [interpreter, prefix / "lib" / library]
