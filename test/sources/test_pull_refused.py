"""A runtime may have a login that saltbridge lacks."""

import pytest
from sources.runtimes import cri_image_id, image_id, tool

from rig.containerd import Containerd
from rig.images import Index
from rig.process import Server, needs, unique
from rig.registry import PASSWORD, USERNAME, Registry
from rig.runtimes import NEWEST_CONTAINERD, PODMAN

WRONG = {"username": USERNAME, "password": "not-the-password"}


@pytest.fixture(scope="module")
def guarded(netns):
    with Registry(netns, password=True) as server:
        yield server


@pytest.fixture(scope="module")
def logged_in(netns, guarded):
    with Containerd(netns, newest=NEWEST_CONTAINERD) as server:
        with (server.folder / "config.toml").open("a") as config:
            config.write(f'[plugins."io.containerd.grpc.v1.cri".registry.configs."{guarded.address}".auth]\n')
            config.write(f'username = "{USERNAME}"\npassword = "{PASSWORD}"\n')
        server.restart()
        yield server


@pytest.mark.parametrize("login", [None, WRONG], ids=["no login", "a stale login"])
def test_the_runtime_is_tried_after_a_refusal(login, make_daemon, guarded, logged_in, tmp_path):
    daemon = make_daemon(containerd_address=logged_in.address)
    logins = {"registries": {guarded.address: login}}

    image = guarded.push(f"{unique('files')}:1", tool(text := unique("text")))
    wanted = {"image": image, "source": "/tool", **logins}
    for refused in {"via": "registry"}, {"test": True}:
        assert daemon.call("extract", tmp_path / "tool", **wanted, **refused).code == "denied"
    assert image not in logged_in.images()
    daemon.ok("extract", tmp_path / "tool", **wanted)
    assert (tmp_path / "tool").read_text() == text

    image = guarded.push(f"{unique('present')}:1", content := tool())
    assert daemon.call("pull", image, runtime="containerd", via="registry", **logins).code == "denied"
    daemon.ok("pull", image, runtime="containerd", **logins)
    assert cri_image_id(logged_in, image) == content.config.digest


@pytest.mark.skipif(PODMAN, reason="Podman cannot be asked what a registry has")
def test_a_dry_run_predicts_dockers_refusal(host, guarded):
    image = guarded.push(f"{unique('docker')}:1", tool())
    for login in None, WRONG:
        refused = host.call("pull", image, runtime="docker", auth=login, test=True)
        assert refused.code == "denied" and WRONG["password"] not in refused.comment


class Gate(Server):
    """HAProxy in front of a registry. It answers saltbridge with 403 for paths that hold `forbidden`."""

    def __init__(self, netns, registry, forbidden):
        self.netns, self.port = netns, netns.port()
        self.address = f"127.0.0.1:{self.port}"
        self.config = f"""
global
    maxconn 100
listen gate
    mode http
    bind {self.address}
    http-request deny if {{ hdr(user-agent) saltbridge }} {{ path_sub {forbidden} }}
    server registry {registry.address}
"""

    def _start(self):
        (self.folder / "haproxy.cfg").write_text(self.config)
        command = [needs("haproxy", "apt-get install haproxy"), "-db", "-f", self.folder / "haproxy.cfg"]
        process = self.spawn("haproxy", self.netns.command(command))
        process.wait_for(lambda: self.netns.accepts(self.port), "the gate")


@pytest.mark.parametrize("forbidden", ["/v2/", "/blobs/"])
def test_the_runtime_is_tried_after_a_403(
    forbidden, runtime, host, netns, registry, docker, containerd, tmp_path
):
    with Gate(netns, registry, forbidden) as gate:

        def push(content):
            # With an index, resolving the tag needs no blob.
            name = f"{unique('gated')}:1"
            registry.push(name, Index(content))
            return f"{gate.address}/{name}"

        wanted = {"image": push(tool(text := unique("text"))), "source": "/tool"}
        refused = host.call("extract", tmp_path / "tool", via="registry", **wanted)
        assert refused.code == "denied" and "403" in refused.comment
        host.ok("extract", tmp_path / "tool", **wanted)
        assert (tmp_path / "tool").read_text() == text

        image = push(content := tool())
        assert host.call("pull", image, runtime=runtime, via="registry").code == "denied"
        host.ok("pull", image, runtime=runtime)
        assert image_id(runtime, docker, containerd, image) == content.config.digest
