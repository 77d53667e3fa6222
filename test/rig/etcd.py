"""A single etcd that serves the v2 and v3 APIs."""

import os

from rig.pki import Authority
from rig.process import Server, needs


class Etcd(Server):
    """Listens at `url`. With `tls`, clients must trust `ca` and present `client.cert` and `client.key`."""

    def __init__(self, netns, *, tls=False, host="127.0.0.1"):
        self.netns, self.host = netns, host
        self.url = f"{'https' if tls else 'http'}://{host}:{netns.port()}"
        self.ca = self.client = self._tls = None

    def _start(self):
        peer = f"http://127.0.0.1:{self.netns.port()}"
        command = [
            needs("etcd", "apt-get install etcd-server etcd-client"),
            f"--data-dir={self.folder}/data",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--enable-v2",
            "--unsafe-no-fsync",
        ]
        if self.url.startswith("https"):
            authority = Authority(self.folder / "pki")
            server = authority.issue("etcd", [self.host, "localhost"])
            self.ca, self.client = authority.cert, authority.issue("client")
            self._tls = authority.context(self.client)
            command += [f"--cert-file={server.cert}", f"--key-file={server.key}"]
            command += ["--client-cert-auth", f"--trusted-ca-file={self.ca}"]
        self.process = self.spawn("etcd", self.netns.command(command))
        self._wait()

    def restart(self):
        """Starts it again, with the same data, also after process.stop()."""
        self.process.stop()
        self.process.start()
        self._wait()

    def lose_quorum(self):
        """Leaves it serving without a leader, like a member that is cut off from the others."""
        self.etcdctl("member", "add", "absent", f"--peer-urls=http://127.0.0.1:{self.netns.port()}")
        self.process.wait_for(lambda: b"etcd_server_has_leader 0" in self.http("/metrics").body, "no leader")

    def http(self, path, method="GET", data=None, headers=None):
        return self.netns.http(self.url + path, method, data, headers, self._tls)

    def etcdctl(self, *words, api=3, **options):
        """Runs etcdctl against the v2 or the v3 API, and returns its output."""
        command = [needs("etcdctl", "apt-get install etcd-client"), f"--endpoints={self.url}"]
        if self.client:
            flags = (
                ("--cacert", "--cert", "--key") if api == 3 else ("--ca-file", "--cert-file", "--key-file")
            )
            command += [f"{flag}={path}" for flag, path in zip(flags, (self.ca, *self.client), strict=True)]
        environment = {**os.environ, "ETCDCTL_API": str(api)}
        return self.netns.run([*command, *words], env=environment, **options).stdout

    def _wait(self):
        self.process.wait_for(lambda: b'"true"' in self.http("/health").body, "etcd")
