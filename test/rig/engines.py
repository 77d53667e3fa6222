"""Docker and containerd behind one interface, for tests that run containers on both."""

import contextlib
from pathlib import Path

from rig import images
from rig.containerd import Containerd
from rig.daemon import Daemon
from rig.process import wait_until

IMAGE = "registry.test/box:1"


def box():
    """A shell, the user "app", and a VOLUME, so that each run makes an anonymous one."""
    accounts = [
        images.file("etc/passwd", "root:x:0:0::/:/bin/sh\napp:x:1000:1001::/:/bin/sh\n", mode=0o644),
        images.file("etc/group", "root:x:0:\napp:x:1001:\nstaff:x:50:app\n", mode=0o644),
    ]
    return images.busybox(accounts, Volumes={"/volume": {}})


def relays(daemon):
    """Returns the ids of the processes that serve the streams of this daemon's containers."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (
                (process / "cmdline")
                .read_bytes()
                .startswith(f"saltbridge-relay\0{daemon.state_dir}/".encode())
            ):
                found.append(int(process.name))
    return found


class Engine:
    """A server that holds IMAGE. `config` points a daemon at it."""

    def __init__(self, server):
        self.server = server
        # Leftovers that a test has already failed for.
        self.blamed = set()
        if isinstance(server, Containerd):
            self.name, self.config = "containerd", {"containerd_address": server.address}
        else:
            self.name, self.config = "docker", {"docker_host": server.host}
        server.load(IMAGE, box())

    def daemon(self, folder, **config):
        return Daemon(folder, {**self.config, **config}, prefix=self.server.netns.prefix)

    def leftovers(self):
        """Returns everything that a run makes in the engine and must remove."""
        if self.name == "docker":
            return self.server.containers() + self.server.volumes()
        return [
            f"{kind}/{word}"
            for kind in ("containers", "tasks", "snapshots", "leases")
            for word in self.server.ctr(kind, "list").split()
            if word.startswith("saltbridge-")
        ]

    def remove(self, container):
        """Does what an administrator might, behind saltbridge's back."""
        if self.name == "docker":
            self.server.cli("rm", "--force", "--volumes", container)
        else:
            self.server.ctr("tasks", "delete", "--force", container)

    def cpu_share(self, container):
        """Returns how many CPUs' time the kernel gives a running container."""
        if self.name == "docker":
            pid = self.server.inspect(container)["State"]["Pid"]
        else:
            [pid] = [
                line.split()[1] for line in self.server.ctr("tasks", "list").splitlines() if container in line
            ]
        groups = dict(line.split(":", 2)[1:] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
        if version_1 := [names for names in groups if "cpu" in names.split(",")]:
            folder = Path(f"/sys/fs/cgroup/cpu{groups[version_1[0]]}")
            quota, period = ((folder / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
        else:
            quota, period = Path(f"/sys/fs/cgroup{groups['']}/cpu.max").read_text().split()
        return int(quota) / int(period)

    def running(self):
        if self.name == "docker":
            return self.server.cli("ps", "--format", "{{.Names}}").split()
        return [
            line.split()[0] for line in self.server.ctr("tasks", "list").splitlines() if "RUNNING" in line
        ]


class Gate:
    """Arguments for a container that counts its starts, and waits until the test lets it go on."""

    def __init__(self, folder):
        self.folder = folder

    def args(self, before=":", after=":"):
        script = f"{before}; echo >>/gate/starts; until [ -e /gate/open ]; do sleep 0.05; done; {after}"
        return {"image": IMAGE, "binds": [f"{self.folder}:/gate"], "command": ["sh", "-c", script]}

    def starts(self):
        path = self.folder / "starts"
        return len(path.read_text()) if path.exists() else 0

    def reached(self):
        wait_until(self.starts, "the container to start")

    def open(self):
        (self.folder / "open").touch()
