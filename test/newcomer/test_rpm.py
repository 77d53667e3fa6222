"""The real rpm, on a node with systemd."""

import os
import re
from pathlib import Path

import pytest

from rig import images
from rig.daemon import Client
from rig.node import Node
from rig.process import REPOSITORY, TOOLS, needs, run

pytestmark = pytest.mark.full


@pytest.fixture
def host(lan, downloads):
    """The node is a Debian as this machine is, so it can run a copy of this machine's rpm."""
    rpm = needs("rpm", "apt-get install rpm")
    with Node(lan, binds=[downloads, "/usr/lib/rpm"]) as node:
        for path in [rpm, *re.findall(r"=> (/\S+)", run(["ldd", rpm]).stdout)]:
            if node.run(["test", "-e", path], check=False).returncode:
                node.write(path, Path(path), 0o755)
        yield node


@pytest.fixture
def later(downloads):
    """The same files as a later version."""
    package, binary = downloads / "later.rpm", downloads / f"dist/saltbridge-linux-{images.ARCHITECTURE}"
    variables = {"VERSION": "999.0.0", "GOARCH": images.ARCHITECTURE, "BINARY": str(binary)}
    words = ["package", "--config", "packaging/nfpm.yaml", "--target", package]
    run([TOOLS / "bin/nfpm", *words], cwd=REPOSITORY, env={**os.environ, **variables})
    return package


def test_the_life_of_the_rpm(host, downloads, later):
    [package], client = downloads.glob("dist/*.rpm"), Client(host.socket)
    host.run(["rpm", "--upgrade", package])
    host.run(["rpm", "--verify", "saltbridge"])
    assert host.unit("saltbridge", "UnitFileState") == "enabled"
    first = client.ok("ping").data

    # rpm runs the old version's script for removal after the new one's for installing.
    host.run(["rpm", "--upgrade", later])
    assert host.sh("rpm --query --queryformat '%{VERSION}' saltbridge").strip() == "999.0.0"
    assert host.unit("saltbridge", "UnitFileState") == "enabled"
    upgraded = client.ok("ping").data
    assert upgraded["pid"] != first["pid"] and upgraded["instance"] == first["instance"]

    host.sh("saltbridge add_redirect proxy destination=198.51.100.254 --local")
    refused = host.run(["rpm", "--erase", "saltbridge"], check=False)
    assert refused.returncode and "saltbridge-redirect-proxy.service" in refused.stderr
    client.ok("ping")
    host.sh("saltbridge remove_redirect proxy --local")

    host.run(["rpm", "--erase", "saltbridge"])
    assert host.unit("saltbridge.socket", "ActiveState") == "inactive"
    assert not host.path("/usr/bin/saltbridge").exists()
    assert host.path("/var/lib/saltbridge").is_dir()
