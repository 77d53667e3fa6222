"""A real salt-master, whose minions are whole nodes.

It is set up as Salt's package does it: root starts each program, which then becomes the user `salt`,
and that user owns the cache, the keys and the logs, but neither the states nor the pillar.
"""

import json
import os
import shlex
import stat
from pathlib import Path

from rig.process import REPOSITORY, TOOLS, Server, needs, run
from rig.salt import SERIES

QUICK_START = {"enable_fqdns_grains": False, "enable_gpu_grains": False}
# The user exists only in the mount namespace of the master's programs.
USER, UID = "salt", 64983
OWN_FOLDERS = ("etc/salt/pki/master", "var/cache/salt/master", "var/log/salt", "var/run", "sock")
MINION_UNIT = "[Service]\nExecStart=/usr/local/bin/salt-minion\n[Install]\nWantedBy=multi-user.target\n"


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
            "user": USER,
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
        self._prefix = self._make_user(roots)
        self.restart()

    def restart(self):
        """Starts the master, also after `process.stop()`. Its minions may not be back yet."""
        self.process = self.spawn("master", self.command("salt-master"), graceful=False)
        self.process.wait_for(lambda: self.lan.accepts(4506, self.lan.address), "the master")

    def command(self, program, *words):
        path = needs(TOOLS / f"salt-{self.series}/bin/{program}", "run `make tools`")
        return self.lan.command([*self._prefix, path, "-c", self.folder, *words])

    def sh(self, script):
        """Runs a script as root, where the user exists."""
        return run([*self._prefix, "sh", "-ec", script])

    def _make_user(self, roots):
        """Returns the words that run a command where the user exists, and can reach Salt and the roots."""
        home = self.folder / "root"
        self.folder.chmod(0o755)
        for name in OWN_FOLDERS:
            (home / name).mkdir(parents=True)
            os.chown(home / name, UID, UID)
        commands = []
        for name, entry in ("passwd", f"{UID}:{UID}::{home}:/usr/sbin/nologin"), ("group", f"{UID}:"):
            others = [
                line for line in Path("/etc", name).read_text().splitlines() if line.split(":")[0] != USER
            ]
            (self.folder / name).write_text("\n".join([*others, f"{USER}:x:{entry}", ""]))
            commands.append(["mount", "--bind", self.folder / name, f"/etc/{name}"])
        environment = TOOLS / f"salt-{self.series}"
        python = (environment / "bin/python").resolve().parents[1]
        commands += _opening([environment, python, *roots], self.folder / "closed")
        script = "".join(f"{shlex.join(map(str, command))}\n" for command in commands)
        return ["unshare", "--mount", "sh", "-ec", script + 'cd /; exec "$@"', "sh"]

    def enrol(self, *nodes):
        """Starts salt-minion on each node, also at its later boots, and waits until all listen."""
        for node in nodes:
            config = {"master": self.lan.address, "id": node.name, "acceptance_wait_time": 1, **QUICK_START}
            node.write("/etc/salt/minion", json.dumps({**config, "log_level_logfile": "info"}))
            node.add_unit("salt-minion.service", MINION_UNIT)
            node.run(["systemctl", "enable", "--now", "salt-minion"])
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

    def runner(self, function, *words):
        """Returns the answer of `salt-run`, whose exit status must agree with it."""
        done = self._run(self.command("salt-run", "--out=json", function, *words))
        answer = json.loads(done.stdout or "null")
        assert isinstance(answer, (dict, list)), f"{answer}\n{done.stderr}"
        assert done.returncode == (answer.get("retcode", 0) if isinstance(answer, dict) else 0), done.stderr
        return answer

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


def _opening(paths, stash):
    """Returns commands that show the paths to every user, though they lie in a folder such as /root."""
    closed = {}
    for path in (Path(path).resolve() for path in paths):
        folders = [folder for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH]
        if folders:
            closed.setdefault(folders[-1], []).append(path)
    commands = []
    for folder, inside in closed.items():
        original = stash / folder.relative_to("/")
        original.mkdir(parents=True)
        commands.append(["mount", "--rbind", folder, original])
        commands.append(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder])
        commands += [["mount", "--mkdir", "--rbind", original / p.relative_to(folder), p] for p in inside]
    return commands


def by_id(states):
    assert isinstance(states, dict), states
    return {tag.split("_|-")[1]: state for tag, state in states.items()}
