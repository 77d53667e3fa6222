"""The rig's servers do what the other suites rely on."""

from pathlib import Path

import pytest

from rig import images
from rig.docker import Docker
from rig.etcd import Etcd
from rig.netns import Namespace
from rig.node import Node
from rig.process import Process, mounts_under, run, unique, wait_until


def test_namespaces_reach_each_other_and_nothing_else():
    with Namespace() as left, Namespace() as right:
        left.connect("192.0.2.1/24", right, "192.0.2.2/24")
        assert [line.split()[0] for line in left.ip("route").splitlines()] == ["192.0.2.0/24"]
        with Etcd(right, tls=True, host="192.0.2.2") as etcd:
            assert left.accepts(int(etcd.url.rpartition(":")[2]), "192.0.2.2")
            etcd.etcdctl("set", "/key", "old", api=2)
            etcd.etcdctl("put", "/key", "new")
            assert etcd.etcdctl("get", "/key", api=2) == "old\n"


def test_a_server_that_dies_shows_its_log(tmp_path):
    with (
        Process(["sh", "-c", "echo no $((6 * 7)); exit 3"], tmp_path / "log") as process,
        pytest.raises(AssertionError, match=r"exited 3 before readiness\nno 42"),
    ):
        process.wait_for(lambda: False, "readiness")


def test_docker_runs_a_built_image_and_leaves_nothing_behind(netns, registry):
    image = images.busybox([images.file("a/old"), images.file("a/kept")], [images.whiteout("a/old")])
    reference = registry.push(f"{unique('rig')}:1", images.Index(image))
    with Docker(netns) as docker:
        assert docker.cli("run", "--rm", reference, "ls", "/a") == "kept\n"
        container = docker.cli("run", "--detach", docker.load("idle:1", images.pause())).strip()
    assert any(image.layers[1].digest in seen.path and seen.method == "GET" for seen in registry.requests())
    assert container not in run(["ps", "-ewwo", "args"]).stdout
    assert not mounts_under(docker.folder)
    assert not docker.folder.exists()


def test_containerd_runs_a_loaded_image(containerd):
    reference = containerd.load("registry.test/rig:1", images.busybox())
    assert containerd.ctr("run", "--rm", reference, unique("rig"), "echo", "hello") == "hello\n"


def test_a_private_registry_wants_its_password(private_registry):
    private_registry.push("rig:1", images.Image([images.file("tool")]))
    assert private_registry.requests()[-1] == ("PUT", "/v2/rig/manifests/1", 201)


def test_a_node_runs_pods_and_salt_and_forgets_its_firewall_at_a_reboot(lan, control_plane):
    with Node(lan, salt="3008") as node:
        node.start_kubelet(control_plane)
        image = node.load("registry.test/rig:1", images.busybox())
        container = {"name": "main", "image": image, "command": ["echo", "hello"]}
        spec = {"nodeName": node.name, "restartPolicy": "Never", "containers": [container]}
        control_plane.api(
            "/api/v1/namespaces/default/pods", "POST", {"metadata": {"name": "rig"}, "spec": spec}
        )
        log = "/api/v1/namespaces/default/pods/rig/log"
        wait_until(lambda: control_plane.request(log).body == b"hello\n", "the pod's log")
        assert "3008" in node.sh("salt-call --local test.version")

        node.sh("iptables -N MARKER")
        node.reboot()
        assert "MARKER" not in node.sh("iptables -S")
        assert node.unit("kubelet", "ActiveState") == "active"
    assert not list(Path("/sys/fs/cgroup").glob(f"**/{node.id}"))
    assert not node.folder.exists()
