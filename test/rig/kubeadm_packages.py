"""Debian packages of kubeadm, kubelet and kubectl, for a node's apt."""

import hashlib
import shutil
from pathlib import Path

from rig.kubeadm_images import RELEASES, cached, node_programs
from rig.process import run, scratch

REPOSITORY = "/srv/apt"


def build(folder, name, version, program):
    """Writes a package that holds /usr/bin/NAME, and beside it its entry for an index. Returns its path."""
    package = folder / f"{name}_{version}.deb"
    control = (
        f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: tests\nDescription: for tests\n"
    )
    with scratch() as tree:
        tree.chmod(0o755)
        (tree / "DEBIAN").mkdir()
        (tree / "DEBIAN/control").write_text(control)
        (tree / "usr/bin").mkdir(parents=True)
        Path(shutil.copyfile(program, tree / "usr/bin" / name)).chmod(0o755)
        run(["dpkg-deb", "-Znone", "--build", tree, package])
    data = package.read_bytes()
    entry = f"Filename: ./{package.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
    package.with_suffix(".entry").write_text(control + entry)
    return package


def packages(series):
    """Returns the paths of one release's packages by name. Their versions are like 1.33.4-1.1."""
    programs, version = node_programs(series), RELEASES[series].kubernetes.removeprefix("v") + "-1.1"

    def build_all(folder):
        for name, program in programs.items():
            build(folder, name, version, program)

    folder = cached("kubeadm-packages", [__file__, *programs.values()], build_all)
    return {name: folder / f"{name}_{version}.deb" for name in programs}


def offer(node, paths):
    """Adds packages to a flat repository on the node, which is its apt's only source."""
    for path in paths:
        node.write(f"{REPOSITORY}/{path.name}", path)
        with node.path(f"{REPOSITORY}/Packages").open("a") as index:
            index.write(path.with_suffix(".entry").read_text() + "\n")
    node.write("/etc/apt/sources.list", f"deb [trusted=yes] file:{REPOSITORY} ./\n")


def install(node, series):
    """Puts the node's programs under dpkg, and holds them as Kubernetes' installation guide says."""
    paths = packages(series).values()
    offer(node, paths)
    node.run(["dpkg", "--install", *(f"{REPOSITORY}/{path.name}" for path in paths)])
    node.sh("apt-mark hold kubeadm kubelet kubectl; systemctl restart kubelet")
