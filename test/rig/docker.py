"""A Docker daemon with its own folders and socket, and no network but what a test creates."""

import json

from rig.containerd import Containerd
from rig.process import TOOLS, Server, needs, remove_cgroup, run, unique
from rig.runtimes import CONTAINERD_STORE, DOCKER_29


class Docker(Server):
    """Listens at `host`, a value for DOCKER_HOST. `settings` are added to daemon.json.

    With `tcp`, it also listens at `tcp_host`, on the loopback of its namespace.
    """

    def __init__(self, netns, settings=None, *, tcp=False):
        self.netns, self._settings = netns, settings or {}
        self.tcp_host = f"tcp://127.0.0.1:{netns.port()}" if tcp else None

    def _start(self):
        self.socket = self.folder / "docker.sock"
        self.host = f"unix://{self.socket}"
        self.process = self._serve()
        self._wait()
        self.cleanup.callback(self._remove_containers)

    def _serve(self):
        if DOCKER_29:
            program = needs(TOOLS / "docker-29/dockerd", "run `make test-docker-29`")
            of_version = {
                # Debian's runc knows no time namespaces.
                "features": {"containerd-snapshotter": CONTAINERD_STORE, "time-namespaces": False},
                "ip6tables": False,
                "userland-proxy": False,
            }
        else:
            program = needs("dockerd", "apt-get install docker.io")
            of_version = {"deprecated-key-path": str(self.folder / "key.json")}
        cgroup = unique("sb")
        self.cleanup.callback(remove_cgroup, cgroup)
        # Left to itself, dockerd would use the machine's containerd if there is one.
        self.containerd = self.cleanup.enter_context(Containerd(self.netns, cri=False, newest=DOCKER_29))
        settings = {
            "hosts": [host for host in (self.host, self.tcp_host) if host],
            "data-root": str(self.folder / "data"),
            "exec-root": str(self.folder / "exec"),
            "pidfile": str(self.folder / "pid"),
            "containerd": self.containerd.address,
            "cgroup-parent": f"/{cgroup}",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
            **of_version,
            **self._settings,
        }
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        command = [program, "--config-file", self.folder / "daemon.json"]
        return self.spawn("dockerd", self.netns.command(command))

    def restart(self):
        """Starts it again, also after process.stop()."""
        self.process.stop()
        self.process.start()
        self._wait()

    def command(self, *words):
        return ["docker", "--config", str(self.folder / "client"), "--host", self.host, *map(str, words)]

    def cli(self, *words, **options):
        """Runs docker and returns its output."""
        return run(self.command(*words), **options).stdout

    def load(self, reference, image):
        self.cli("load", input=image.archive(reference), text=False)
        return reference

    def images(self):
        return sorted(self.cli("images", "--format", "{{.Repository}}:{{.Tag}}").split())

    def containers(self):
        """Returns the ids of all containers, running or not."""
        return self.cli("ps", "--all", "--quiet", "--no-trunc").split()

    def volumes(self):
        return self.cli("volume", "ls", "--quiet").split()

    def inspect(self, name):
        return json.loads(self.cli("inspect", name))[0]

    def _wait(self):
        self.process.wait_for(lambda: run(self.command("version"), check=False).returncode == 0, "Docker")

    def _remove_containers(self):
        if self.process.running and (containers := self.containers()):
            self.cli("rm", "--force", "--volumes", *containers, check=False)
