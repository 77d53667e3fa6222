"""HAProxy in front of API servers."""

from rig.process import Server, needs

# As in Kubernetes' guide to high availability, TLS passes through. A connection that one server
# does not take is offered to the next, so only the open connections of a server die with it.
CONFIG = """
global
    maxconn 400
    nbthread 1
defaults
    mode tcp
    option redispatch 1
    retries 5
    timeout connect 1s
    timeout check 10s
    timeout client 1h
    timeout server 1h
listen api
    bind {address}
    balance roundrobin
    option httpchk GET /readyz
    default-server check check-ssl verify none inter 2s downinter 500ms fall 2 rise 1
"""


class Balancer(Server):
    """Listens at `host` and `port` on `lan`. `servers` maps names to "address:port"."""

    def __init__(self, lan, servers):
        self.lan, self.host, self.port = lan, lan.address, lan.port()
        self._servers = servers

    def _start(self):
        program = needs("haproxy", "apt-get install haproxy")
        config = self.folder / "haproxy.cfg"
        servers = "".join(f"    server {name} {address}\n" for name, address in self._servers.items())
        config.write_text(CONFIG.format(address=f"{self.host}:{self.port}") + servers)
        self.process = self.spawn("haproxy", self.lan.command([program, "-db", "-f", config]))
        self.process.wait_for(lambda: self.lan.accepts(self.port, self.host), "the load balancer")
