"""Images with the layouts of Calico's. Each program in them is a script that prints its version."""

from rig import images


def script(name, version):
    return f"#!/bin/sh\necho {name} {version}\n"


def publish(registry, version):
    """Returns the three images by the keys that salt-formula-kubernetes later gave them."""
    current = tuple(map(int, version.lstrip("v").split(".")[:2])) >= (3, 30)
    calico = images.file("opt/cni/bin/calico", script("calico", version))
    birdcl = script("birdcl", version)
    if current:
        ctl = [images.file("usr/bin/calicoctl", script("calicoctl", version))]
        node = [images.file("usr/bin/birdcl", birdcl), images.symlink("bin", "usr/bin")]
        cni = [calico, images.symlink("opt/cni/bin/calico-ipam", "./calico")]
    else:
        ctl = [images.file("calicoctl", script("calicoctl", version))]
        node = [images.file("bin/birdcl", birdcl)]
        cni = [calico, images.file("opt/cni/bin/calico-ipam", script("calico-ipam", version))]
    return {
        key: registry.push(f"calico/{name}:{version}", images.Image(layer))
        for key, name, layer in [
            ("image", "node", node),
            ("calicoctl_image", "ctl", ctl),
            ("cni_image", "cni", cni),
        ]
    }
