"""Follows the how-to guides that one node can carry out, and compares what it prints with the page."""

import json
from pathlib import Path

import pytest

from rig import images
from rig.cosign import Signer
from rig.kubernetes import Kubernetes
from rig.manual import DOCS, follow
from rig.node import Node
from rig.process import needs
from rig.registry import Registry

# In this order: there is a cache to prune only after the others, and the drain takes the only node.
GUIDES = [
    "install-files",
    "install-tools",
    "stage-files",
    "roll-back",
    "roll-back-a-release",
    "uninstall",
    "find-drift",
    "pull-an-image",
    "verify-signatures",
    "use-a-bundle",
    "run-a-container",
    "pass-secrets",
    "run-once",
    "run-a-pod",
    "run-in-the-background",
    "preview-changes",
    "use-a-function-as-a-condition",
    "restart-a-service",
    "restart-the-kubelet",
    "run-at-boot",
    "redirect-pod-traffic",
    "wait-for-a-rollout",
    "drain-a-node",
    "free-disk-space",
]
APP = "registry.example.com/app:2"
WEB_UNIT = """[Service]
EnvironmentFile=/etc/default/web
ExecStart=/usr/local/bin/busybox httpd -f -p 8080 -h /srv/web
[Install]
WantedBy=multi-user.target
"""


def script(path, text):
    return images.file(path, f"#!/bin/sh\n{text}\n")


def app(version):
    migrate = script("bin/migrate", "echo applied 3 migrations")
    return images.busybox([migrate, script("opt/app/serve", f"echo version {version}")])


@pytest.fixture(scope="module")
def mirror(lan):
    """Holds stand-ins for the images that the guides name."""
    plugins = [script(f"opt/cni/bin/{name}", f"echo {name}") for name in ("calico", "install")]
    certgen = script("bin/certgen", 'mkdir "$2" && echo certificate >"$2/tls.crt" && echo wrote tls.crt')
    stand_ins = {
        "calico/cni:v3.28.0": images.Image(plugins),
        "calico/ctl:v3.28.0": images.Image([script("usr/bin/calicoctl", "echo v3.28.0")]),
        "app:1": app(1),
        "app:2": app(2),
        "certgen:1": images.busybox([certgen]),
        "plugins:1": images.busybox([script("bin/install-plugins", 'echo plugin >"$1/bandwidth"')]),
    }
    with Registry(lan, host=lan.address) as registry:
        for name, image in stand_ins.items():
            registry.push(name, image)
        yield registry


def deploy_shop(cluster):
    labels = {"app": "shop"}
    container = {"name": "main", "image": APP, "command": ["sleep", "86400"]}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 1}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    cluster.api("/api/v1/namespaces", "POST", {"metadata": {"name": "apps"}})
    cluster.api(
        "/apis/apps/v1/namespaces/apps/deployments", "POST", {"metadata": {"name": "shop"}, "spec": spec}
    )


def add_web_service(node):
    node.write("/usr/local/bin/busybox", Path(needs("busybox", "apt-get install busybox-static")), 0o755)
    node.write("/srv/web/health", "ok")
    node.write("/etc/default/web", "")
    node.add_unit("web.service", WEB_UNIT)


@pytest.fixture(scope="module")
def worker(lan, mirror, tmp_path_factory):
    """The only node of a cluster, with what the guides take for granted."""
    with Kubernetes(lan, host=lan.address) as cluster, Node(lan, "worker-1", salt="3008") as node:
        cluster.start_controllers()
        node.start_kubelet(cluster)
        node.issue_admin_credentials(cluster)
        mirrors = {name: {"mirrors": mirror.url} for name in ("docker.io", "registry.example.com")}
        node.start_saltbridge({"registries": mirrors})
        node.write("/etc/salt/minion", json.dumps({"file_client": "local", "enable_fqdns_grains": False}))
        node.write("/srv/pillar/top.sls", "base: {'*': [db]}")
        node.write("/srv/pillar/db.sls", "{}")
        node.sh("saltbridge export-salt /srv/salt && salt-call saltutil.sync_all")
        signer = Signer(lan, tmp_path_factory.mktemp("keys"))
        signer.sign(f"{mirror.address}/app:2", "--allow-http-registry")
        node.write("/etc/saltbridge/cosign.pub", signer.public)
        add_web_service(node)
        deploy_shop(cluster)
        yield node


@pytest.mark.parametrize("guide", GUIDES)
def test_the_guide_prints_what_it_shows(worker, guide):
    follow(DOCS / f"how-to/{guide}.md", worker)
