"""Several members of etcd that demand client certificates."""

import os

from rig.pki import Authority
from rig.process import Server, needs, wait_until


class EtcdCluster(Server):
    """`members` maps the names m1, m2 … to processes. `args` are those that saltbridge needs to reach m1."""

    def __init__(self, netns, size=3):
        self.netns = netns
        names = [f"m{number + 1}" for number in range(size)]
        self.urls = {name: f"https://127.0.0.1:{netns.port()}" for name in names}
        self.peers = {name: f"http://127.0.0.1:{netns.port()}" for name in names}
        self.members = {}

    def _start(self):
        authority = Authority(self.folder / "pki")
        self._server, self.ca = authority.issue("etcd", ["127.0.0.1"]), authority.cert
        self.client = authority.issue("client")
        self.tls = {"ca_file": self.ca, "cert_file": self.client.cert, "key_file": self.client.key}
        self.args = {"endpoints": self.urls["m1"], **self.tls}
        for name in self.urls:
            self.members[name] = self.spawn(name, self._command(name), graceful=False)
        self.mend()

    def _command(self, name):
        return self.netns.command(
            [
                needs("etcd", "apt-get install etcd-server etcd-client"),
                *self.identity(name),
                f"--listen-client-urls={self.urls[name]}",
                f"--advertise-client-urls={self.urls[name]}",
                f"--listen-peer-urls={self.peers[name]}",
                f"--cert-file={self._server.cert}",
                f"--key-file={self._server.key}",
                f"--trusted-ca-file={self.ca}",
                "--client-cert-auth",
                "--quota-backend-bytes=8388608",
            ]
        )

    def identity(self, name):
        """The flags that a member and its restore share."""
        return [
            f"--name={name}",
            f"--data-dir={self.folder}/{name}",
            f"--initial-advertise-peer-urls={self.peers[name]}",
            "--initial-cluster=" + ",".join(f"{peer}={url}" for peer, url in self.peers.items()),
        ]

    def mend(self):
        """Starts the members that are down, and waits until all are healthy."""
        for process in self.members.values():
            if not process.running:
                process.start()
        everyone = ",".join(self.urls.values())
        wait_until(lambda: self.etcdctl("endpoint", "health", at=everyone), "etcd", ignoring=RuntimeError)

    def etcdctl(self, *words, at=None, **options):
        command = [needs("etcdctl", "apt-get install etcd-client"), f"--endpoints={at or self.urls['m1']}"]
        command += [f"--cacert={self.ca}", f"--cert={self.client.cert}", f"--key={self.client.key}"]
        return self.netns.run([*command, *words], env={**os.environ, "ETCDCTL_API": "3"}, **options)
