import json
from pathlib import Path

import pytest

from rig import images
from rig.daemon import Client
from rig.kubeadm_images import etcd_program
from rig.kubernetes import NEW, OLD
from rig.node import KUBELET_SETTINGS, Node
from rig.process import wait_until
from rig.staticpods import ETCD_IMAGES, IMAGE, StaticPod

# Without a kubeconfig, a kubelet runs its static pods and nothing else.
KUBELET_UNIT = """[Service]
EnvironmentFile=-/etc/default/kubelet
ExecStart=/usr/bin/kubelet --config=/etc/kubernetes/kubelet.yaml --node-ip={address} $MORE
"""


@pytest.fixture(scope="package")
def host(lan):
    """A node with containerd, a kubelet and the daemon, and no API server anywhere."""
    with Node(lan) as node:
        node.start_containerd()
        node.load(IMAGE, images.busybox())
        node.install_kubelet(NEW)
        settings = {**KUBELET_SETTINGS, "fileCheckFrequency": "2s"}
        node.write("/etc/kubernetes/kubelet.yaml", json.dumps(settings))
        node.path(settings["staticPodPath"]).mkdir()
        node.add_unit("kubelet.service", KUBELET_UNIT.format(address=node.address))
        node.sh("systemctl start kubelet")
        node.start_saltbridge()
        yield node


@pytest.fixture(scope="package")
def etcd_images(host):
    for series in OLD, NEW:
        program = images.file("usr/local/bin/etcd", Path(etcd_program("etcd", series)))
        host.load(ETCD_IMAGES[series], images.busybox(images.Layer([program], None)))


@pytest.fixture
def client(host):
    return Client(host.socket)


@pytest.fixture
def make_pod(host):
    made = []

    def make():
        made.append(StaticPod(host))
        return made[-1]

    yield make
    for pod in made:
        pod.file.unlink(missing_ok=True)


@pytest.fixture
def pod(make_pod):
    return make_pod()


@pytest.fixture
def crash_daemon(host):
    """Kills the daemon, which systemd then starts again."""

    def crash():
        before = host.unit("saltbridge", "MainPID")
        host.sh(f"systemctl reset-failed saltbridge; kill -KILL {before}")
        wait_until(lambda: host.unit("saltbridge", "MainPID") not in (before, "0"), "a new daemon")

    return crash
