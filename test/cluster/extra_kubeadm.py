"""The kubeadm example, on the oldest Salt. It needs a cluster of its own, so pytest runs it only when named.

apt and the kubelets are real. kubeadm is a script that notes its arguments and replaces the API server.
"""

import hashlib
from pathlib import Path

import pytest
import yaml

from rig.cluster import COMPUTE, CONTROL, MINIONS, Cluster
from rig.kubernetes import NEW, OLD, program
from rig.master import by_id
from rig.node import ADMIN_KUBECONFIG
from rig.process import REPOSITORY, run
from rig.salt import SERIES

BROKEN = "v1.34.1"
KUBEADM = """#!/bin/sh
echo "{version} $*" >>/var/log/kubeadm
[ "$2" = apply ] || exit 0
install /opt/kube-apiserver /usr/bin/kube-apiserver
systemctl restart kube-apiserver
"""


def build_repository(folder, kubelets):
    """Makes a flat apt repository with the three packages for each version in `kubelets`."""
    index = []
    for version, kubelet in kubelets.items():
        programs = {"kubelet": kubelet, "kubeadm": KUBEADM.format(version=version).encode(), "kubectl": b""}
        for name, content in programs.items():
            tree, deb = folder / "trees" / name / version, folder / f"{name}-{version}.deb"
            control = (
                f"Package: {name}\nVersion: {version.lstrip('v')}-1.1\nArchitecture: all\n"
                "Maintainer: tests\nDescription: for a test\n"
            )
            for path, data in {"DEBIAN/control": control.encode(), f"usr/bin/{name}": content}.items():
                (tree / path).parent.mkdir(parents=True)
                (tree / path).write_bytes(data)
            (tree / "usr/bin" / name).chmod(0o755)
            run(["dpkg-deb", "-Znone", "--build", tree, deb])
            digest = hashlib.sha256(deb.read_bytes()).hexdigest()
            index.append(f"{control}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n")
    (folder / "Packages").write_text("\n".join(index))
    return [folder / "Packages", *folder.glob("*.deb")]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(SERIES[-1]) as started:
        old = started.versions[OLD]
        kubelets = {
            started.versions[series]: Path(program("kubelet", series)).read_bytes() for series in (OLD, NEW)
        }
        kubelets[BROKEN] = f'#!/bin/sh\n[ "$1" = --version ] && echo Kubernetes {BROKEN}\n'.encode()
        files = build_repository(started.folder, kubelets)
        for node in started.nodes.values():
            for file in files:
                node.write(f"/srv/apt/{file.name}", file)
            node.write("/etc/apt/sources.list", "deb [trusted=yes] file:/srv/apt ./\n")
            node.sh(f"dpkg -i /srv/apt/*-{old}.deb; apt-mark hold kubelet kubeadm kubectl")
            node.sh("systemctl restart kubelet")
        started.nodes[CONTROL].write("/opt/kube-apiserver", Path(program("kube-apiserver", NEW)))
        started.set_pillar(saltbridge={"overrides": {"kubernetes_version": old}})
        for states in started.master.salt(",".join(MINIONS), "state.apply", "saltbridge").values():
            assert all(state["result"] for state in by_id(states).values()), states
        yield started


def upgrade(cluster, version):
    example = yaml.safe_load((REPOSITORY / "formulas/kube_upgrade/kubeadm/pillar.example").read_text())
    own = {"kubeconfig": ADMIN_KUBECONFIG, "overrides": {"kubernetes_version": version}}
    return cluster.upgrade(**{**example["kube_upgrade"], **own})


def packaged(node):
    return node.sh("dpkg-query -W -f 'v${Version} ${db:Status-Want}' kubelet")


def test_a_broken_package_is_taken_back(cluster):
    result, old = upgrade(cluster, BROKEN), cluster.versions[OLD]
    assert result["comment"].startswith('ctl failed at "restart the kubelet"'), result["comment"]
    assert f"kubelet {old} is ready" in result["comment"]
    assert {packaged(node) for node in cluster.nodes.values()} == {f"{old}-1.1 hold"}


def test_the_packages_are_upgraded_and_held(cluster):
    new = cluster.versions[NEW]
    result = upgrade(cluster, new)
    assert result["result"] is True, result["comment"]
    assert (cluster.kubelet_versions(), cluster.cordoned()) == (dict.fromkeys(MINIONS, new), [])
    assert {packaged(node) for node in cluster.nodes.values()} == {f"{new}-1.1 hold"}
    calls = {name: node.sh("cat /var/log/kubeadm").splitlines() for name, node in cluster.nodes.items()}
    assert calls[CONTROL][-1] == f"{new} upgrade apply --yes {new}"
    assert [calls[name] for name in COMPUTE] == [[f"{new} upgrade node"]] * 2
    assert upgrade(cluster, new)["changes"] == {}
