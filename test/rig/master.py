"""A real salt-master, whose minions are whole nodes."""

import json
import os

from rig.process import REPOSITORY, TOOLS, Server, needs, run
from rig.salt import SERIES

QUICK_START = {"enable_fqdns_grains": False, "enable_gpu_grains": False}


class Master(Server):
    """Serves the project's states and formulas, what is in `files`, and the pillar in `pillar`."""

    def __init__(self, lan, series=SERIES[0], roots=()):
        self.lan, self.series, self._roots = lan, series, roots

    def _start(self):
        self.files, self.pillar = self.folder / "files", self.folder / "pillar"
        self.files.mkdir()
        self.pillar.mkdir()
        roots = [self.files, *self._roots, REPOSITORY / "states", REPOSITORY / "formulas"]
        config = {
            "root_dir": self.folder / "root",
            "sock_dir": "/sock",
            "interface": self.lan.address,
            "auto_accept": True,
            "worker_threads": 3,
            "file_roots": {"base": roots},
            "pillar_roots": {"base": [self.pillar]},
            **QUICK_START,
        }
        (self.folder / "master").write_text(json.dumps(config, default=os.fspath))
        self.process = self.spawn("master", self.command("salt-master"), graceful=False)
        self.process.wait_for(lambda: self.lan.accepts(4506, self.lan.address), "the master")

    def command(self, program, *words):
        path = needs(TOOLS / f"salt-{self.series}/bin/{program}", "run `make tools`")
        return self.lan.command([path, "-c", self.folder, *words])

    def enrol(self, *nodes):
        """Starts salt-minion on each node, and waits until all listen."""
        for node in nodes:
            config = {"master": self.lan.address, "id": node.name, "acceptance_wait_time": 1, **QUICK_START}
            node.write("/etc/salt/minion", json.dumps({**config, "log_level_logfile": "info"}))
            node.add_unit("salt-minion.service", "[Service]\nExecStart=/usr/local/bin/salt-minion\n")
            node.run(["systemctl", "start", "salt-minion"])
        self.process.wait_for(lambda: all(map(self._has_started, nodes)), "the minions to start", timeout=300)

    def _has_started(self, node):
        assert "Traceback" not in self.process.output(), "the master has crashed"
        assert node.unit("salt-minion", "ActiveState") == "active", node.journal("salt-minion")
        log = node.path("/var/log/salt/minion")
        return log.exists() and "Minion is ready to receive requests" in log.read_text()

    def salt(self, minions, *words, timeout=60):
        """Returns each minion's answer. `minions` is a list of ids with commas."""
        flags = ["--out=json", "--static", f"--timeout={timeout}", "--list", minions]
        return json.loads(self._run(self.command("salt", *flags, *words)).stdout)

    def orchestration(self, name, pillar, test=False):
        words = ["--out=json", "state.orchestrate", name, f"pillar={json.dumps(pillar)}", f"test={test}"]
        return self.command("salt-run", *words)

    def orchestrate(self, name, pillar, test=False):
        """Returns the result of each state by its ID."""
        done = self._run(self.orchestration(name, pillar, test))
        (states,) = json.loads(done.stdout)["data"].values()
        assert isinstance(states, dict), f"{states}\n{done.stderr}"
        assert (done.returncode != 0) == any(state["result"] is False for state in states.values())
        return by_id(states)

    def _run(self, command):
        return run(command, check=False, timeout=1200)


def by_id(states):
    assert isinstance(states, dict), states
    return {tag.split("_|-")[1]: state for tag, state in states.items()}
