"""The earlier release, built from this repository's history, and a daemon that is upgraded from it."""

from rig.daemon import Daemon
from rig.process import TOOLS, Process, needs

SOURCE = TOOLS / "release/source"


def binary():
    return needs(TOOLS / "release/saltbridge", "run `make tools` in a full clone")


class UpgradedDaemon(Daemon):
    """Runs the release until upgrade() puts this build in its place, on the same state folder."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._present = self.process
        command = [*self.prefix, binary(), "serve", "--config", self.config_file]
        self.process = Process(command, self._present.log, env=self.env)

    def upgrade(self):
        self.stop()
        self.process = self._present
        return self.start()
