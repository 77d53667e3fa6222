"""containerd's garbage collector, at work during a pull."""

import os

from rig.images import Image, digest_of, file
from rig.process import unique
from rig.shelf import Shelf


def test_a_pull_keeps_the_layers_that_a_removed_image_shared(make_daemon, containerd):
    content = Image([file("tool", os.urandom(1 << 20))])
    # CRI watches another namespace, so it gives the other image no further names.
    namespace, other = unique("collected"), "registry.test/other:1"
    daemon = make_daemon(prefix=(), containerd_namespace=namespace)
    with Shelf() as shelf:
        shelf.gate.clear()
        pulling = daemon.begin("pull", shelf.push("1", content), runtime="containerd")
        assert shelf.halfway.wait(60)
        containerd.load(other, Image(*content.layers, Cmd=["other"]), namespace)
        containerd.ctr("images", "remove", "--sync", other, namespace=namespace)
        snapshots = containerd.ctr("snapshots", "list", namespace=namespace).splitlines()
        shelf.gate.set()
        result = pulling.result()
    assert [digest_of(content.layers[0].tar), "Committed"] in [line.split() for line in snapshots]
    assert result.result is True, result.comment
