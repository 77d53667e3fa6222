"""What a new user does, outside the checkout."""

import json

import pytest

from rig import images
from rig.node import Node
from rig.process import REPOSITORY, run, scratch
from rig.registry import Registry


@pytest.fixture(scope="package")
def downloads():
    """Holds dist/. Another architecture would take minutes to compile."""
    with scratch() as folder:
        words = ["dist", f"DIST={folder}/dist", f"ARCHES={images.ARCHITECTURE}"]
        run(["make", "-C", REPOSITORY, *words], timeout=900)
        yield folder


@pytest.fixture(scope="package")
def hub(lan):
    """Mirrors Docker Hub with stand-ins for the images that the manual names."""
    with Registry(lan, host=lan.address) as registry:
        for version, path in ("v3.27.0", "calicoctl"), ("v3.28.0", "usr/bin/calicoctl"):
            script = f"#!/bin/sh\necho 'Client Version: {version}'\n"
            registry.push(f"calico/ctl:{version}", images.Image([images.file(path, script)]))
        yield registry


@pytest.fixture(scope="module")
def host(lan, hub, downloads):
    """A node with Salt and without saltbridge."""
    with Node(lan, salt="3008", binds=[downloads]) as node:
        config = {"registries": {"docker.io": {"mirrors": hub.url}}}
        node.write("/etc/saltbridge/config.yaml", json.dumps(config))
        node.write("/etc/salt/minion", "enable_fqdns_grains: false")
        yield node
