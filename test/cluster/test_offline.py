"""A whole upgrade from a bundle, under a signature policy, with the registry switched off."""

import json

import pytest

from rig.cluster import CONTROL, MINIONS, Cluster
from rig.cosign import Signer
from rig.daemon import Client
from rig.kubernetes import NEW, OLD
from rig.node import KUBECONFIG

KEY, BUNDLE = "/etc/cosign.pub", "/srv/upgrade.tar"


@pytest.mark.full
def test_an_upgrade_with_the_registry_off(tmp_path):
    with Cluster() as cluster:
        registry, signer = cluster.registry, Signer(cluster.lan, tmp_path)
        names = [
            signer.sign(f"{registry.address}/{program}:{cluster.versions[series]}", bundle=series == NEW)
            for program in ("kubelet", "kube-apiserver")
            for series in (OLD, NEW)
        ]
        names.append(signer.sign(f"{registry.address}/web:1"))
        for node in cluster.nodes.values():
            node.write(KEY, signer.public)
        config = {"kubeconfig": KUBECONFIG, "verify": {"*": {"key": KEY}}}
        cluster.set_pillar(saltbridge={"config": config, "overrides": cluster.overrides(OLD)})
        cluster.highstate()

        # The bundle is written on a compute node, so that the control node has seen nothing of 1.34.
        writer = cluster.nodes[MINIONS[-1]]
        Client(writer.socket).ok("save_images", BUNDLE, images=names)
        writer.path(BUNDLE).chmod(0o644)
        for node in cluster.nodes.values():
            if node is not writer:
                node.write(BUNDLE, writer.path(BUNDLE))
        registry.process.stop()

        (cluster.master.files / "bundle.sls").write_text(
            json.dumps({BUNDLE: {"saltbridge.images_loaded": []}})
        )
        assert cluster.highstate("bundle") == {minion: [BUNDLE] for minion in MINIONS}
        assert cluster.highstate("bundle") == {minion: [] for minion in MINIONS}

        result = cluster.upgrade(overrides=cluster.overrides(NEW), pull="never")
        assert result["result"] is True, result["comment"]
        assert cluster.kubelet_versions() == dict.fromkeys(MINIONS, cluster.versions[NEW])
        assert cluster.versions[NEW] in cluster.nodes[CONTROL].sh("kube-apiserver --version")
        cluster.settle()
        assert (cluster.cordoned(), cluster.highstate()) == ([], {minion: [] for minion in MINIONS})
