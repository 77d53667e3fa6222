"""image_present puts an image where the kubelet looks, under the name that was asked for."""

import pytest
from sources.runtimes import cri_image_id, image_id, tool

from rig import images
from rig.contract import check_contract
from rig.daemon import Client
from rig.process import unique
from rig.salt import Minion

K3S = "/run/k3s/containerd/containerd.sock"


def test_a_rewritten_image_has_both_names(runtime, host, registry, docker, containerd, short_tmp):
    name, first, second = f"{unique('app')}:1", tool(), tool()
    asked, mirrored = f"127.0.0.1:1/team/{name}", registry.push(f"mirror/{name}", first)
    minion = Minion(short_tmp / "minion", host.socket)
    minion.set_pillar({"saltbridge": {"rewrite": {"127.0.0.1:1/team": f"{registry.address}/mirror"}}})

    def held():
        return {image_id(runtime, docker, containerd, reference) for reference in (asked, mirrored)}

    run = minion.apply(f"'{asked}': {{saltbridge.image_present: [runtime: {runtime}]}}")
    assert not run.failed and held() == {first.config.digest}

    registry.push(f"mirror/{name}", second)
    made = check_contract(host, "pull", mirrored, held, alias=asked, runtime=runtime, pull="always")
    assert made.changes["alias"]["new"] == second.digest
    assert held() == {second.config.digest}


def test_an_alias_for_an_image_that_is_there(runtime, host, registry, docker, containerd):
    content, alias = tool(), f"127.0.0.1:1/{unique('alias')}:1"
    image = registry.push(f"{unique('there')}:1", content)
    host.ok("pull", image, runtime=runtime)

    def held():
        return image_id(runtime, docker, containerd, alias)

    made = check_contract(host, "pull", image, held, alias=alias, runtime=runtime)
    assert (made.changes, held()) == ({"alias": {"old": None, "new": content.digest}}, content.config.digest)


def test_an_alias_with_a_digest(host, registry, containerd):
    content = tool()
    image = registry.push(f"{unique('pinned')}:1", content) + f"@{content.digest}"
    alias = f"127.0.0.1:1/{unique('alias')}@{content.digest}"
    refused = host.call("pull", image, alias=alias, runtime="docker")
    assert (refused.code, refused.changes) == ("bad_argument", {}) and "by its tag" in refused.comment
    assert host.call("pull", image.partition("@")[0], alias=alias).code == "bad_argument"
    host.ok("pull", image, alias=alias, runtime="containerd")
    assert cri_image_id(containerd, alias) == content.config.digest


@pytest.fixture
def k3s_host(make_daemon, netns, tmp_path):
    """Starts a daemon with a /run of its own, in which k3s's socket leads to the given one."""

    def make(socket):
        script = f'mount -t tmpfs tmpfs /run && mkdir -p $(dirname {K3S}) && ln -s "$0" {K3S} && exec "$@"'
        prefix = [*netns.prefix, "unshare", "--mount", "sh", "-c", script, socket]
        return make_daemon(prefix, containerd_address=tmp_path / "none")

    return make


def test_k3s_comes_before_docker(k3s_host, registry, docker, containerd):
    daemon, content = k3s_host(containerd.address), tool()
    image = registry.push(f"{unique('k3s')}:1", content)
    check_contract(daemon, "pull", image, lambda: cri_image_id(containerd, image))
    assert cri_image_id(containerd, image) == content.config.digest and image not in docker.images()
    daemon.ok("pull", image, runtime="docker")
    assert image in docker.images()


def test_a_running_kubelet_names_the_socket(node, control_plane):
    """As under RKE2, whose containerd is not at the default address."""
    node.start_docker()
    node.prepare_kubelet(control_plane, f"/usr/bin/kubelet --container-runtime-endpoint=unix://{K3S}")
    node.sh(f"mkdir -p $(dirname {K3S}) && ln -s /run/containerd/containerd.sock {K3S}")
    node.install_kubelet("1.34")
    node.sh("systemctl daemon-reload && systemctl start kubelet")
    node.wait_until_ready(control_plane)
    node.sh(f"rm {K3S}")
    node.start_saltbridge({"containerd_address": "/run/none.sock"})
    node.write("/srv/app.tar", images.busybox().archive("example.test/app:1"))
    client = Client(node.socket)

    gone = client.call("pull", "docker-archive:/srv/app.tar")
    assert gone.code == "unavailable" and K3S in gone.comment

    node.sh(f"ln -s /run/containerd/containerd.sock {K3S}")
    assert client.ok("pull", "docker-archive:/srv/app.tar").data["runtime"] == "containerd"
    assert "example.test/app:1" in node.sh("ctr --namespace k8s.io images list --quiet")
    assert node.sh("docker images --quiet") == ""
