"""Signatures of what the cluster gets: the images of a pod, and manifests from an image."""

import json

from rig import images
from rig.cosign import Signer
from rig.pods import UNPLACED, begin, end_pod, only_pod, run


def test_only_signed_digests_reach_the_cluster(bare, netns, registry, tmp_path):
    signer, image = Signer(netns, tmp_path), images.Image([images.file("a", "signed")])
    verify = {"key": signer.public}
    signed = signer.sign(registry.push("pods/signed:1", image))
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "unsigned"}}
    unsigned = registry.push("pods/other:1", images.Image([images.file("a.json", json.dumps(config_map))]))

    def manifests():
        args = {"image": unsigned, "source": "/a.json", "namespace": bare.name, "verify": verify}
        return bare.daemon.call("apply_manifests", bare.name, **args)

    refusals = [manifests(), run(bare, "true", image=unsigned, verify=verify)]
    for more in (
        {"tools": [{"name": "tool", "image": unsigned, "source": "/a"}]},
        {"pod_spec_override": {"spec": {"containers": [{}, {"name": "side", "image": unsigned}]}}},
        {"pod_spec_override": {"spec": {"initContainers": [{"name": "first", "image": unsigned}]}}},
        {"pod_spec_override": {"spec": {"volumes": [{"name": "data", "image": {"reference": unsigned}}]}}},
    ):
        refusals.append(run(bare, "true", image=signed, verify=verify, **more))
    for refusal in refusals:
        assert (refusal.code, "has no signature" in refusal.comment) == ("refused", True), refusal
    assert bare.list("Pod") == bare.list("ConfigMap") == []

    args = {"image": signed, "verify": verify, "once": True}
    pending = begin(bare, "true", **args)
    pending.wait_for_progress(UNPLACED)
    assert only_pod(bare)["spec"]["containers"][0]["image"] == f"{signed}@{image.digest}"
    end_pod(bare)
    assert pending.result().result is True
    asked = len(registry.requests())
    assert run(bare, "true", **args).changes == {}
    assert len(registry.requests()) == asked
