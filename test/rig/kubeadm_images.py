"""The programs and images of the Kubernetes releases that kubeadm installs, built once under .tools."""

import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

from rig import images
from rig.kubernetes import NEW, OLD, program
from rig.netns import Namespace
from rig.process import TOOLS, locked, needs, run
from rig.registry import Registry


class Release(NamedTuple):
    """The versions that `kubeadm config images list` names."""

    kubernetes: str
    etcd: str
    pause: str
    coredns: str


RELEASES = {
    OLD: Release("v1.33.4", "3.5.21", "3.10", "v1.12.0"),
    NEW: Release("v1.34.3", "3.6.5", "3.10.1", "v1.12.1"),
}
COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
# conda-forge's programs name the loader, though they load no library.
LOADER = "lib64/ld-linux-x86-64.so.2"
# The health check of `kubeadm upgrade` runs it with -v.
PAUSE = """#!/bin/sh
[ "$1" = -v ] && exit 0
trap 'exit 0' TERM INT
sleep 2147483647 &
wait
"""


def etcd_program(name, series=OLD):
    """Returns the path of etcd, etcdctl or etcdutl, in the version that this series of Kubernetes runs."""
    return needs(TOOLS / f"etcd-{RELEASES[series].etcd}/{name}", "run make tools")


def node_programs(series):
    """Returns the paths of the programs that a node has from packages, by name."""
    kubectl = needs(TOOLS / f"kubectl-{OLD}/bin/kubectl", "run make tools")
    return {
        "kubeadm": program("kubeadm", series),
        "kubelet": program("kubelet", series),
        "kubectl": kubectl if series == OLD else program("kubectl"),
    }


def cached(kind, inputs, build):
    """Returns a folder that build(folder) has filled. It is built again when a file in `inputs` changes."""
    digest = hashlib.sha256()
    for path in map(Path, inputs):
        is_source = path.suffix == ".py"
        digest.update(path.read_bytes() if is_source else f"{path} {path.stat().st_mtime_ns}".encode())
    folder = TOOLS / f"{kind}-{digest.hexdigest()[:8]}"
    with locked(TOOLS / f"{kind}.lock"):
        if not folder.exists():
            partial = TOOLS / f"{kind}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder


def programs_layer(series):
    """Returns a layer for a node's root file system, with kubeadm, kubelet and kubectl in /usr/bin."""
    programs = node_programs(series).values()

    def build(folder):
        (folder / "usr/bin").mkdir(parents=True)
        for path in programs:
            shutil.copy(path, folder / "usr/bin")

    return cached("kubeadm-programs", programs, build)


def publish(registry):
    """Gives a registry that is still empty the images of every release. Pushing more changes no cache."""
    programs = [path for series in RELEASES for paths in _contents(series).values() for path in paths]
    store = cached("kubeadm-images", [__file__, *programs], _build_store)
    upper, work, storage = (registry.folder / name for name in ("upper", "work", "docker"))
    for folder in upper, work, storage:
        folder.mkdir()
    layers = f"lowerdir={store}/docker,upperdir={upper},workdir={work}"
    run(["mount", "-t", "overlay", "overlay", "-o", layers, storage])


def _contents(series):
    """Returns the programs of each image. The first is its entry point."""
    release = RELEASES[series]
    return {
        **{f"{name}:{release.kubernetes}": [program(name, series)] for name in COMPONENTS},
        f"etcd:{release.etcd}-0": [etcd_program(name, series) for name in ("etcd", "etcdctl", "etcdutl")],
        # One version of CoreDNS goes under both tags.
        f"coredns:{release.coredns}": [needs(TOOLS / "coredns/bin/coredns", "run make tools")],
    }


def _build_store(folder):
    loader = [images.file(LOADER, Path("/", LOADER))]
    pause = images.busybox([images.file("pause", PAUSE)], Entrypoint=["/pause"])
    with Namespace() as netns, Registry(netns) as registry:
        for series, release in RELEASES.items():
            registry.push(f"pause:{release.pause}", pause)
            for name, paths in _contents(series).items():
                files = [images.file(f"usr/local/bin/{Path(path).name}", Path(path)) for path in paths]
                # Without compression, a pull costs a node far less.
                layer = images.Layer(files, None)
                registry.push(name, images.busybox(loader, layer, Entrypoint=[Path(paths[0]).name]))
        shutil.move(registry.folder / "docker", folder)
