"""A real BIRD with one BGP peer, named as Calico names it."""

import re

from rig.process import Server, needs, run


class Bird(Server):
    """Speaks from `address` in `netns` to `peer`. Its control socket is `socket`."""

    def __init__(self, netns, address, peer, *, passive=False):
        self.netns, self.address, self.peer, self._passive = netns, address, peer, passive
        self.protocol = "Mesh_" + re.sub(r"[.:]", "_", peer)

    def _start(self):
        name = "bird6" if ":" in self.address else "bird"
        self.socket, config = self.folder / f"{name}.ctl", self.folder / "bird.cfg"
        last = re.split(r"[.:]", self.address)[-1]
        config.write_text(f"""
            router id 192.0.2.{last};
            protocol device {{ }}
            protocol bgp {self.protocol} {{
                local {self.address} as 64512;
                neighbor {self.peer} as 64512;
                passive {"on" if self._passive else "off"};
                connect delay time 1;
                connect retry time 1;
                error wait time 1, 1;
                import all;
                export none;
            }}""")
        command = [needs(name, "apt-get install bird"), "-f", "-c", config, "-s", self.socket]
        self.process = self.spawn(name, self.netns.command(command))
        self.process.wait_for(self.socket.exists, name)

    def control(self, *words):
        """Runs a command, such as "disable", on the peer's protocol."""
        return run(["birdc", "-s", self.socket, *words, self.protocol]).stdout
