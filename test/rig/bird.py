"""A real BIRD with BGP peers that are named as Calico names them."""

import re

from rig.process import Server, needs, run


def protocol_for(peer):
    return "Mesh_" + re.sub(r"[.:]", "_", peer)


class Bird(Server):
    """Speaks from `address` in `netns` to `peers`. Its control socket is `socket`."""

    def __init__(self, netns, address, *peers, passive=False):
        self.netns, self.address, self.peers, self._passive = netns, address, peers, passive

    def _start(self):
        name = "bird6" if ":" in self.address else "bird"
        self.socket, config = self.folder / f"{name}.ctl", self.folder / "bird.cfg"
        last = re.split(r"[.:]", self.address)[-1]
        sessions = "".join(map(self._session, self.peers))
        config.write_text(f"""
            router id 192.0.2.{last};
            listen bgp address {self.address};
            protocol device {{ }}
            {sessions}""")
        command = [needs(name, "apt-get install bird"), "-f", "-c", config, "-s", self.socket]
        self.process = self.spawn(name, self.netns.command(command))
        self.process.wait_for(self.socket.exists, name)

    def _session(self, peer):
        return f"""
            protocol bgp {protocol_for(peer)} {{
                local {self.address} as 64512;
                neighbor {peer} as 64512;
                passive {"on" if self._passive else "off"};
                connect delay time 1;
                connect retry time 1;
                error wait time 1, 1;
                import all;
                export none;
            }}"""

    def control(self, *words):
        """Runs a command, such as "disable", on the first peer's protocol."""
        return run(["birdc", "-s", self.socket, *words, protocol_for(self.peers[0])]).stdout
