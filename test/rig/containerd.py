"""A containerd with its own folders and socket."""

import os

from rig import images
from rig.process import TOOLS, Server, needs, remove_cgroup, run

PAUSE_IMAGE = "registry.test/pause:1"
CRI_NAMESPACE = "k8s.io"
NEWEST = TOOLS / "containerd-2.4.2"


def cri_settings(cni_folder):
    """Returns the part of config.toml that lets CRI run pods without a registry or CAP_SYS_RESOURCE."""
    return f"""
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{cni_folder}"
"""


def cni_network(subnet, leases):
    """Returns a CNI configuration that gives pods an address and no route out."""
    ipam = f'{{"type": "host-local", "subnet": "{subnet}", "dataDir": "{leases}"}}'
    return f'{{"cniVersion": "0.4.0", "name": "pods", "plugins": [{{"type": "ptp", "ipam": {ipam}}}]}}'


class Containerd(Server):
    """Listens at `address`. With `cri`, it serves CRI too and holds PAUSE_IMAGE.

    It is the system's, or with `newest` the one that `make tools` builds.
    """

    def __init__(self, netns, *, cri=True, newest=False):
        self.netns, self.cri, self.newest = netns, cri, newest

    def _start(self):
        program = needs("containerd", "apt-get install containerd runc containernetworking-plugins")
        env, self._ctr = dict(os.environ), NEWEST / "ctr" if self.newest else "ctr"
        self.address = str(self.folder / "containerd.sock")
        disabled = ["io.containerd.internal.v1.opt", *([] if self.cri else ["io.containerd.grpc.v1.cri"])]
        if self.newest:
            program = needs(NEWEST / "containerd", "run `make tools`")
            env["PATH"] = f"{NEWEST}:{env['PATH']}"
            # NRI would listen outside the test's folder.
            disabled.append("io.containerd.nri.v1.nri")
        config = self.folder / "config.toml"
        config.write_text(
            f'version = 2\nroot = "{self.folder}/root"\nstate = "{self.folder}/state"\n'
            f'disabled_plugins = {disabled}\n[grpc]\naddress = "{self.address}"\n'
            + cri_settings(self.folder / "cni")
        )
        (self.folder / "cni").mkdir()
        (self.folder / "cni/pods.conflist").write_text(cni_network("203.0.113.0/24", self.folder / "leases"))
        self.process = self.spawn("containerd", self.netns.command([program, "--config", config]), env=env)
        self._wait()
        self.cleanup.callback(self._end_tasks)
        if self.cri:
            self.load(PAUSE_IMAGE, images.pause())

    def restart(self):
        """Starts it again, also after process.stop(). Its containers keep running."""
        self.process.stop()
        self.process.start()
        self._wait()

    def ctr(self, *words, namespace=CRI_NAMESPACE, **options):
        """Runs ctr and returns its output."""
        command = [self._ctr, "--address", self.address, "--namespace", namespace, *words]
        return self.netns.run(command, **options).stdout

    def load(self, reference, image, namespace=CRI_NAMESPACE):
        self.ctr("images", "import", "-", namespace=namespace, input=image.archive(reference), text=False)
        return reference

    def images(self, namespace=CRI_NAMESPACE):
        return sorted(self.ctr("images", "list", "--quiet", namespace=namespace).split())

    def containers(self, namespace=CRI_NAMESPACE):
        return self.ctr("containers", "list", "--quiet", namespace=namespace).split()

    def _wait(self):
        version = [self._ctr, "--address", self.address, "version"]
        self.process.wait_for(lambda: run(version, check=False).returncode == 0, "containerd")

    def _end_tasks(self):
        # Tasks and their shims outlive containerd, and only it can end them.
        if not self.process.running:
            self.restart()
        for namespace in self.ctr("namespaces", "list", "--quiet").split():
            for task in self.ctr("tasks", "list", "--quiet", namespace=namespace).split():
                self.ctr("tasks", "delete", "--force", task, namespace=namespace, check=False)
            remove_cgroup(namespace, children=False)
