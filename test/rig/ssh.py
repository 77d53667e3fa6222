"""Real salt-ssh, and a real sshd for it in a network namespace."""

import json
import os
import textwrap

from rig.master import QUICK_START
from rig.process import REPOSITORY, TOOLS, Server, needs, run
from rig.salt import Run

HOW = "apt-get install openssh-server"
# sshd insists on this folder, which is made where only it sees it.
PRIVATE_RUN = 'mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd; exec "$@"'


class SshMinion(Server):
    """The target shares our files. Its Python has only what salt-ssh brings, and so no pyzmq."""

    def __init__(self, netns, series):
        self.netns, self.series = netns, series

    def _start(self):
        self.files, self.pillar, port = self.folder / "files", self.folder / "pillar", self.netns.port()
        for folder in self.files, self.pillar, self.folder / "home":
            folder.mkdir()
        self.set_pillar({})
        self._start_sshd(port)
        config = {
            "root_dir": self.folder / "root",
            "file_roots": {"base": [self.files, REPOSITORY / "states", REPOSITORY / "formulas"]},
            "pillar_roots": {"base": [self.pillar]},
            "ssh_minion_opts": QUICK_START,
            **QUICK_START,
        }
        target = {
            "host": "127.0.0.1",
            "port": port,
            "user": "root",
            "priv": self.folder / "key",
            "thin_dir": self.folder / "thin",
            "ssh_options": ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"],
        }
        for name, content in ("master", config), ("roster", {"target": target}):
            (self.folder / name).write_text(json.dumps(content, default=os.fspath))

    def _start_sshd(self, port):
        for key in "key", "host_key":
            run([needs("ssh-keygen", HOW), "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key])
        bare = self.folder / "python"
        run([TOOLS / f"salt-{self.series}/bin/python", "-m", "venv", "--without-pip", bare])
        settings = f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.folder}/key.pub
            AuthenticationMethods publickey
            StrictModes no
            PidFile none
            Subsystem sftp internal-sftp
            SetEnv HOME={self.folder}/home PATH={bare}/bin:/usr/sbin:/usr/bin
        """
        (self.folder / "sshd_config").write_text(textwrap.dedent(settings))
        sshd = [needs("/usr/sbin/sshd", HOW), "-D", "-e", "-f", self.folder / "sshd_config"]
        command = self.netns.command(["unshare", "--mount", "sh", "-ec", PRIVATE_RUN, "sh", *sshd])
        self.spawn("sshd", command).wait_for(lambda: self.netns.accepts(port), "sshd")

    def set_pillar(self, pillar):
        (self.pillar / "top.sls").write_text("base:\n  '*': [data]\n")
        (self.pillar / "data.sls").write_text("#!json\n" + json.dumps(pillar, default=os.fspath))

    def run(self, *words):
        program = needs(TOOLS / f"salt-{self.series}/bin/salt-ssh", "run `make tools`")
        flags = ["-c", self.folder, "--out=json", "--static", "--ignore-host-keys"]
        return self.netns.run([program, *flags, "target", *words], check=False, timeout=900)

    def apply(self, sls=None, *, name="test", test=False, pillar=None):
        """As Minion.apply."""
        if sls is not None:
            (self.files / f"{name}.sls").write_text(textwrap.dedent(sls))
        inline = [f"pillar={json.dumps(pillar, default=os.fspath)}"] if pillar else []
        return Run(self.run("state.apply", name, f"test={test}", *inline), "target")
