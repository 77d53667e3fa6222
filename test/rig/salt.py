"""A real masterless minion."""

import json
import os
import textwrap
from pathlib import Path

import yaml

from rig.process import REPOSITORY, TOOLS, needs, run

SERIES = ["3008", "3006"]


def salt_call(series=SERIES[0]):
    return needs(TOOLS / f"salt-{series}/bin/salt-call", "run `make tools`")


class Run(dict):
    """The results of a state run, by state ID. A listener's ID starts with "listener_"."""

    def __init__(self, done, minion="local"):
        self.returncode, self.stderr = done.returncode, done.stderr
        returned = json.loads(done.stdout or "{}").get(minion)
        has_states = isinstance(returned, dict) and all("_|-" in tag for tag in returned)
        assert has_states, f"the run gave no states:\n{done.stdout}{done.stderr}"
        super().__init__((tag.split("_|-")[1], state) for tag, state in returned.items())

    @property
    def changed(self):
        return {name for name, state in self.items() if state["changes"]}

    @property
    def failed(self):
        return {name: state["comment"] for name, state in self.items() if state["result"] is False}


class Minion:
    """`prefix` runs salt-call on a node, which must see `folder` and `roots` at the same paths."""

    def __init__(self, folder, socket, series=SERIES[0], config=None, prefix=(), roots=None):
        self.folder, self.series = Path(folder), series
        self.files = self.folder / "files"
        self.files.mkdir(parents=True)
        self.log_file = self.folder / "root/var/log/salt/minion"
        roots = [REPOSITORY / "states", REPOSITORY / "formulas"] if roots is None else roots
        self.config = {
            "id": "minion",
            "file_client": "local",
            "root_dir": self.folder / "root",
            "file_roots": {"base": [self.files, *roots]},
            "pillar_roots": {"base": [self.folder / "pillar"]},
            "log_level_logfile": "info",
            "enable_fqdns_grains": False,
            "enable_gpu_grains": False,
            "saltbridge": {"socket": socket},
            **(config or {}),
        }
        self._command = [
            *prefix,
            salt_call(series),
            "-c",
            self.folder,
            "--local",
            "--out=json",
            "-l",
            "error",
        ]
        self.configure()
        if roots:
            self.call("saltutil.sync_all")

    def configure(self, **changes):
        self.config.update(changes)
        (self.folder / "minion").write_text(
            yaml.safe_dump(json.loads(json.dumps(self.config, default=os.fspath)))
        )

    def set_pillar(self, pillar):
        (self.folder / "pillar").mkdir(exist_ok=True)
        (self.folder / "pillar/top.sls").write_text("base:\n  '*': [data]\n")
        (self.folder / "pillar/data.sls").write_text("#!json\n" + json.dumps(pillar, default=os.fspath))

    def command(self, *words):
        return [str(word) for word in (*self._command, *words)]

    def run(self, *words):
        return run(self.command(*words), check=False, timeout=900)

    def call(self, *words):
        """Returns what an execution function did, which must exit 0."""
        return json.loads(run(self.command(*words), timeout=900).stdout)["local"]

    def write(self, sls, name="test"):
        (self.files / f"{name}.sls").write_text(textwrap.dedent(sls))

    def apply(self, sls=None, *, name="test", test=False, pillar=None):
        """Applies the SLS text, or without any the SLS of that name."""
        if sls is not None:
            self.write(sls, name)
        inline = [f"pillar={json.dumps(pillar, default=os.fspath)}"] if pillar else []
        return Run(self.run("state.apply", name, f"test={test}", *inline))

    def log(self):
        return self.log_file.read_text()
