"""The guides to archives and to setting up a node, under real Salt, with the real oras and cosign."""

import contextlib
import io
import json
import shutil
import ssl
import zipfile

import pytest

from rig.cosign import Signer
from rig.downloads import Downloads, oras, sha256
from rig.images import Image, Layer, busybox, file
from rig.manual import DOCS, follow
from rig.node import Node
from rig.pki import Authority
from rig.process import scratch
from rig.registry import Registry
from rig.salt import Run

SET_UP = DOCS / "how-to/set-up-a-node-from-any-source.md"
WEB = "downloads.example.com"


def script(name):
    return f"#!/bin/sh\necho {name}\n".encode()


class World:
    """What the guides download, and the nodes that follow them."""

    def __init__(self, stack, lan):
        self.lan, self.folder = lan, stack.enter_context(scratch())
        self.registry = stack.enter_context(Registry(lan, host=lan.address, tls=True))
        self.signer = Signer(lan, self.folder / "signer")
        self.authority = Authority(self.folder / "pki")
        with lan.entered():
            self.web = Downloads(lan.address, 443)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self.authority.issue("web", [WEB]))
        self.web.socket = tls.wrap_socket(self.web.socket, server_side=True)
        stack.enter_context(self.web)

        self.registry.push("app:2", busybox())
        self.registry.push("calico/cni:v3.28.0", Image([file("opt/cni/bin/calico", script("calico"))]))
        artifact = f"{self.registry.address}/ops/node-check:1"
        (self.folder / "node-check").write_bytes(script("node-check"))
        oras(lan, self.folder, "push", "--ca-file", self.registry.ca, artifact, "node-check")
        self.signer.sign(artifact)
        helm = [file("linux-amd64/helm", script("helm")), file("linux-amd64/LICENSE", "text", mode=0o644)]
        for name, ending, data in [
            ("helm-v3.19.0-linux-amd64.tar.gz", "sha256sum", Layer(helm).data),
            ("crictl-v1.34.0-linux-amd64.tar.gz", "sha256", Layer([file("crictl", script("crictl"))]).data),
            ("v1.34.3/kubeadm", "sha256", script("kubeadm")),
        ]:
            self.web.publish(name, data)
            self.web.publish(f"{name}.{ending}", sha256(data).encode())

    @contextlib.contextmanager
    def node(self, *, online):
        with Node(self.lan, salt="3008") as node:
            config = {}
            if online:
                node.trust(self.authority.cert)
                node.trust(self.registry.ca)
                node.sh(f"echo {self.lan.address} {WEB} >>/etc/hosts")
                config = {"registries": {"registry.example.com": {"mirrors": self.registry.url}}}
            node.write("/etc/ca.pem", self.authority.cert)
            minion = {"file_client": "local", "enable_fqdns_grains": False, "ca_bundle": "/etc/ca.pem"}
            node.write("/etc/salt/minion", json.dumps(minion))
            node.write("/srv/salt/files/cosign.pub", self.signer.public)
            node.start_containerd()
            node.start_saltbridge(config)
            node.sh("saltbridge export-salt /srv/salt && salt-call saltutil.sync_all")
            yield node

    def requests(self):
        return len(self.registry.requests()), len(self.web.requests)


@pytest.fixture(scope="module")
def world(lan):
    with contextlib.ExitStack() as stack:
        yield World(stack, lan)


@pytest.fixture(scope="module")
def online(world):
    with world.node(online=True) as node:
        yield node


def apply(node, *words):
    return Run(node.run(["salt-call", "--out=json", "state.apply", *words], check=False))


def assert_is_set_up(node):
    assert node.sh("/opt/cni/bin/calico; crictl; node-check").split() == ["calico", "crictl", "node-check"]
    assert "registry.example.com/app:2" in node.sh("ctr -n k8s.io images ls -q").split()


def test_installing_archives(online):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as agent:
        agent.writestr("agent-2.1/agent", script("agent"))
        agent.writestr("agent-2.1/agent.conf", "text")
    online.write("/srv/salt/files/agent-2.1.zip", packed.getvalue())
    follow(DOCS / "how-to/install-an-archive.md", online)
    assert online.sh("helm; kubeadm; cat /opt/agent/agent.conf").split() == ["helm", "kubeadm", "text"]


def test_one_formula_sets_a_node_up_online_and_from_a_bundle(world, online, tmp_path):
    connected, cut_off = SET_UP.read_text().split("## Without a network")
    formula = connected.partition("## With a network")[0]
    (page := tmp_path / "part.md").write_text(connected)
    follow(page, online)
    assert_is_set_up(online)
    before = world.requests()
    again = apply(online, "node-files")
    assert (again.failed, again.changed) == ({}, set())

    with world.node(online=False) as node:
        shutil.copytree(online.path("/srv/bundle"), node.path("/srv/bundle"))
        page.write_text(formula + cut_off)
        follow(page, node)
        assert_is_set_up(node)

        node.sh("rm /usr/local/bin/node-check")
        node.write("/srv/salt/files/cosign.pub", Signer(world.lan, tmp_path / "other").public)
        refused = apply(node, "node-files", "pillar={bundle: /srv/bundle}")
        assert refused.changed == {"/etc/cosign.pub"}
        assert "signature" in refused.failed["/usr/local/bin/node-check"]
        assert not node.path("/usr/local/bin/node-check").exists()
    assert world.requests() == before
