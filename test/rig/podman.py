"""Podman, serving Docker's API."""

import os
import re
import shutil
import signal
from pathlib import Path

from rig.docker import Docker
from rig.process import TOOLS, needs, remove_cgroup

PROGRAMS = TOOLS / "podman-5/bin"


class Podman(Docker):
    """Like Docker, and driven by Docker's client."""

    def __init__(self, netns):
        super().__init__(netns)

    def lose_power(self):
        """Ends Podman and its containers unseen, and drops what a host keeps only in memory."""
        commands = [self.inspect(name)["State"]["Pid"] for name in self.cli("ps", "--quiet").split()]
        self.process.kill()
        for pid in commands:
            monitor = int(re.search(r"PPid:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            for victim in monitor, pid:
                os.kill(victim, signal.SIGKILL)
        for folder in "run", "tmp":
            shutil.rmtree(self.folder / folder)

    def _serve(self):
        program = needs(PROGRAMS / "podman", "install micromamba, and run `make test-podman-5`")
        files = {
            "CONTAINERS_CONF": f"""
                [containers]
                default_ulimits = []
                netns = "none"
                init_path = "{needs("docker-init", "apt-get install docker.io")}"
                [engine]
                conmon_path = ["{PROGRAMS}/conmon"]
                runtime = "{PROGRAMS}/runc"
                helper_binaries_dir = ["{PROGRAMS.parent}/lib/podman"]
                cgroup_manager = "cgroupfs"
                lock_type = "file"
                events_logger = "file"
                tmp_dir = "{self.folder}/tmp"
                [network]
                network_config_dir = "{self.folder}/networks"
            """,
            "CONTAINERS_STORAGE_CONF": f"""
                [storage]
                driver = "overlay"
                graphroot = "{self.folder}/data"
                runroot = "{self.folder}/run"
            """,
        }
        env = {**os.environ, "HOME": str(self.folder)}
        for variable, text in files.items():
            (self.folder / variable).write_text(text)
            env[variable] = str(self.folder / variable)
        self.cleanup.callback(remove_cgroup, "libpod_parent")
        # Docker needs no TLS on loopback either. This build ignores CONTAINERS_REGISTRIES_CONF.
        (drop_ins := self.folder / ".config/containers/registries.conf.d").mkdir(parents=True)
        (drop_ins / "loopback.conf").write_text('[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n')
        command = [program, "system", "service", "--time=0", self.host]
        return self.spawn("podman", self.netns.command(command), env=env)
