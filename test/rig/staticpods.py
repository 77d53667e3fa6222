"""Static pods on a node, seen through containerd's own tool and the pods' own files."""

import itertools

import yaml

from rig.containerd import CRI_NAMESPACE
from rig.kubeadm_images import RELEASES
from rig.process import unique, wait_until

IMAGE = "example.test/busybox:1"
ETCD_IMAGES = {series: f"example.test/etcd:{release.etcd}-0" for series, release in RELEASES.items()}
# The server answers only once /data/hold is gone.
SERVER = """#!/bin/sh
trap 'exit 0' TERM
echo "started with $* and $PASSWORD"
echo "$*" >>/data/starts
case "$*" in *--crash*) exit 3 ;; esac
while [ -e /data/hold ]; do sleep 0.1; done
httpd -f -p "$PORT" -h /data &
wait
"""
_ports = itertools.count(20000)


def running_containers(node, pod):
    """Returns the IDs of a static pod's running containers, without its sandbox."""
    ctr = ["ctr", "--namespace", CRI_NAMESPACE]
    wanted = f'labels."io.kubernetes.pod.name"=={pod}-{node.name},labels."io.cri-containerd.kind"==container'
    own = node.run([*ctr, "containers", "list", "--quiet", wanted]).stdout.split()
    tasks = [line.split() for line in node.run([*ctr, "tasks", "list"]).stdout.splitlines()]
    return sorted(task[0] for task in tasks if task[0] in own and task[-1] == "RUNNING")


class StaticPod:
    """A name, two ports and a folder on the node, with manifests that use them."""

    def __init__(self, node):
        self.node, self.name = node, unique("pod")
        self.port, self.peer_port = next(_ports), next(_ports)
        self.path = f"/etc/kubernetes/manifests/{self.name}.yaml"
        self.folder = f"/var/lib/{self.name}"
        self.file, self.data = node.path(self.path), node.path(self.folder)
        self.url, self.peer_url = (f"http://127.0.0.1:{port}" for port in (self.port, self.peer_port))
        node.write(f"{self.folder}/serve", SERVER, 0o755)
        node.write(f"{self.folder}/ready", "")

    def manifest(self, *flags, password="unset", **container):
        environment = {"PORT": str(self.port), "PASSWORD": password}
        main = {
            "name": "main",
            "image": IMAGE,
            "command": ["/data/serve", *flags],
            "env": [{"name": name, "value": value} for name, value in environment.items()],
            "readinessProbe": {"httpGet": {"port": self.port, "path": "/ready"}},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            **container,
        }
        spec = {
            "hostNetwork": True,
            "terminationGracePeriodSeconds": 2,
            "containers": [main],
            "volumes": [{"name": "data", "hostPath": {"path": self.folder}}],
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.name}, "spec": spec}

    def etcd(self, members, series):
        """Returns the manifest of one of these members."""
        flags = {
            "name": self.name,
            "data-dir": "/data/etcd",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{member.name}={member.peer_url}" for member in members),
        }
        return self.manifest(
            image=ETCD_IMAGES[series],
            command=["etcd", *(f"--{name}={value}" for name, value in flags.items())],
            readinessProbe={"httpGet": {"host": "127.0.0.1", "port": self.port, "path": "/health"}},
        )

    def write(self, manifest, comment="by hand"):
        self.node.write(self.path, f"# {comment}\n{yaml.safe_dump(manifest)}", 0o640)

    def start(self, manifest):
        """Has the kubelet run it, without saltbridge."""
        self.write(manifest)
        wait_until(self.running, f"{self.name} to run")

    def running(self):
        return running_containers(self.node, self.name)

    def starts(self):
        """Returns the flags of each start of the server."""
        starts = self.data / "starts"
        return starts.read_text().splitlines() if starts.exists() else []

    def observe(self):
        return self.file.exists() and self.file.read_bytes(), self.running()
