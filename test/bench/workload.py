"""The images that a Kubernetes node takes its programs from, with real Go binaries as payload."""

import gzip
import hashlib
from pathlib import Path
from typing import NamedTuple

from rig import images
from rig.images import Layer, directory, file
from rig.process import TOOLS, needs

MIB = 1 << 20


class Wanted(NamedTuple):
    repository: str
    source: str
    sha256: str

    @property
    def name(self):
        return Path(self.source).name


class Payload:
    """Hands out consecutive pieces of the Kubernetes programs, so that no two files are alike."""

    def __init__(self):
        programs = ("kube-apiserver", "kube-controller-manager", "kubelet", "kube-scheduler", "kube-proxy")
        self._paths = [
            Path(needs(TOOLS / f"kubernetes-{version}/bin/{program}", "run `make tools`"))
            for version in ("1.34", "1.33")
            for program in programs
        ]
        self._left = b""

    def take(self, mib):
        size = int(mib * MIB)
        while len(self._left) < size:
            self._paths.append(self._paths.pop(0))
            self._left += self._paths[-1].read_bytes()
        piece, self._left = self._left[:size], self._left[size:]
        return piece


class KeptLayer(Layer):
    """Compressed as a registry's layers are. That takes a minute in all, so the result is kept."""

    def __init__(self, entries):
        self.tar = Layer(entries, compression=None).tar
        kept = TOOLS / "bench" / f"{hashlib.sha256(self.tar).hexdigest()}.tar.gz"
        if not kept.exists():
            kept.parent.mkdir(exist_ok=True)
            kept.with_suffix(".new").write_bytes(gzip.compress(self.tar, 6, mtime=0))
            kept.with_suffix(".new").rename(kept)
        images.Blob.__init__(self, f"{images.OCI}.layer.v1.tar+gzip", kept.read_bytes())


def build():
    """Returns the images by repository, and the six files that are installed from them."""
    payload = Payload()
    plugins = {f"opt/cni/bin/{name}": 2.75 for name in ["loopback", *(f"plugin{n}" for n in range(15))]}
    layouts = {
        "hyperkube": [{f"usr/lib/lib{n}.so": 0.25 for n in range(1000)}, plugins, {"hyperkube": 213}],
        "calico/ctl": [{"calicoctl": 63}],
        "calico/node": [{"bin/bird": 1, "bin/birdcl": 1, "bin/confd": 16}],
        "calico/cni": [{"opt/cni/bin/calico": 49.5, "opt/cni/bin/calico-ipam": 49.5}],
    }
    installed = ("hyperkube", "loopback", "calicoctl", "birdcl", "calico", "calico-ipam")
    built, wanted = {}, []
    for repository, layers in layouts.items():
        stack = []
        for sizes in layers:
            contents = {path: payload.take(mib) for path, mib in sizes.items()}
            parents = sorted({str(parent) for path in sizes for parent in Path(path).parents} - {"."})
            entries = [*map(directory, parents), *(file(path, data) for path, data in contents.items())]
            stack.append(KeptLayer(entries))
            wanted += [
                Wanted(repository, f"/{path}", hashlib.sha256(data).hexdigest())
                for path, data in contents.items()
                if Path(path).name in installed
            ]
        built[repository] = images.busybox(*stack)
    return built, wanted
