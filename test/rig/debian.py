"""The root file system of a test node, built once and kept under .tools."""

import hashlib
import shutil

from rig.process import TOOLS, locked, needs, run

PACKAGES = (
    "systemd,systemd-sysv,dbus,iptables,iproute2,procps,busybox-static,"
    "containerd,runc,containernetworking-plugins,docker.io,"
    # For the Python that Salt runs on.
    "libssl3,libffi8,libsqlite3-0,libreadline8,libexpat1"
)


def tree():
    folder = TOOLS / f"node-{hashlib.sha256(PACKAGES.encode()).hexdigest()[:8]}"
    with locked(TOOLS / "node.lock"):
        if not folder.exists():
            program = needs("debootstrap", "apt-get install debootstrap")
            partial = TOOLS / "node.partial"
            shutil.rmtree(partial, ignore_errors=True)
            # In a mount namespace of its own, an interrupted run leaves nothing mounted.
            command = ["unshare", "--mount", program, "--variant=minbase", f"--include={PACKAGES}"]
            run([*command, "bookworm", partial, *_mirror()], timeout=1200)
            shutil.rmtree(partial / "var/cache/apt/archives")
            partial.rename(folder)
    return folder


def _mirror():
    """Returns the Debian mirror that this machine uses, as a list that is empty if it uses none."""
    targets = run(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
    return targets.stdout.split()[:1]


if __name__ == "__main__":
    print(tree())
