"""Small services on a node, which count their starts."""

import os

from rig.process import unique

BUSYBOX = "/usr/bin/busybox"


class Unit:
    """A unit with a folder of its own. In `lines`, {dir} stands for that folder, which holds `sleep`."""

    def __init__(self, node, lines="ExecStart={dir}/sleep infinity"):
        self.node, self.name = node, unique("unit")
        self.dir, self.file = f"/srv/{self.name}", f"/etc/systemd/system/{self.name}.service"
        self.replace_binary()
        self.define(lines)

    def define(self, lines):
        """Writes the unit file, and does not tell systemd."""
        count = f"ExecStartPre=/bin/sh -c 'echo >>{self.dir}/starts'"
        body = lines.replace("{dir}", self.dir)
        self.node.write(self.file, f"[Install]\nWantedBy=multi-user.target\n[Service]\n{count}\n{body}\n")

    def replace_binary(self, name="sleep"):
        """The new one has the size of any other that this wrote, and other bytes."""
        program = self.node.path("/usr/bin/sleep").read_bytes()
        self.node.write(f"{self.dir}/{name}", program + os.urandom(8), 0o755)

    def write(self, name, content="", mode=0o644):
        self.node.write(f"{self.dir}/{name}", content, mode)
        return f"{self.dir}/{name}"

    def systemctl(self, verb):
        return self.node.run(["systemctl", verb, self.name], check=verb != "is-enabled").stdout.strip()

    @property
    def starts(self):
        return count_lines(self.node, f"{self.dir}/starts")

    def observe(self):
        return self.starts, self.systemctl("is-enabled"), self.node.unit(self.name, "InvocationID")


def remove(*units):
    names = " ".join(unit.name for unit in units)
    files = " ".join(f"{unit.file} /etc/systemd/system/*/{unit.name}.service" for unit in units)
    units[0].node.sh(f"systemctl stop {names} || true; rm -f {files}")


def count_lines(node, path):
    file = node.path(path)
    return file.read_text().count("\n") if file.exists() else 0


def gated(command):
    """Unit lines for a service that is active at once, and runs `command` when {dir}/open exists."""
    return f"ExecStart=/bin/sh -c 'until [ -e {{dir}}/open ]; do sleep 0.02; done; exec {command}'"


def web_server(port):
    return f"{BUSYBOX} httpd -f -p {port} -h {{dir}}"
