"""Calico's data in a real etcd, and stand-ins for the programs of Calico that cannot be had."""

import base64
import http.server
import json
import shlex
import shutil
import threading
import urllib.parse
from pathlib import Path

from rig.process import Server, wait_until

UPGRADER = Path(__file__).parent / "standins/calico-upgrade"
READY, VERSION = "/calico/v1/Ready", "/calico/v1/config/CalicoVersion"
RESOURCES = "/calico/resources/v3/projectcalico.org/"
INFO = RESOURCES + "clusterinformations/default"
RECORD, LOCK = "/saltbridge/calico-migration/record", "/saltbridge/calico-migration/lock"
CHECK, START, COMPLETE, ABORT = (
    f"calico_{step}_migration" for step in ("check", "start", "complete", "abort")
)
V2_KEYS = {
    READY: "true",
    VERSION: "v2.6.12",
    "/calico/v1/config/ClusterType": "k8s,bgp",
    "/calico/v1/config/ClusterGUID": "5f1c",
    "/calico/v1/ipam/v4/pool/203.0.113.0-24": '{"cidr":"203.0.113.0/24"}',
    "/calico/ipam/v2/assignment/ipv4/block/203.0.113.0-26": '{"cidr":"203.0.113.0/26"}',
}


def write_config(path, api=3, **spec):
    """Writes a calicoctl.cfg in the v1 or the v3 format."""
    head = "v1\nkind: calicoApiConfig" if api == 1 else "projectcalico.org/v3\nkind: CalicoAPIConfig"
    lines = "".join(f"  {key}: {json.dumps(str(value))}\n" for key, value in spec.items())
    path.write_text(f"apiVersion: {head}\nmetadata:\nspec:\n{lines}")
    return str(path)


def _encode(text):
    return base64.b64encode(text.encode()).decode()


class Datastore:
    """Both APIs of a rig.etcd.Etcd, as Calico uses them."""

    def __init__(self, etcd):
        self.etcd = etcd
        self.spec = {"etcdEndpoints": etcd.url}
        if etcd.client:
            cert, key = etcd.client
            self.spec |= {"etcdCACertFile": etcd.ca, "etcdCertFile": cert, "etcdKeyFile": key}

    def clear(self):
        self.etcd.http("/v2/keys/calico?recursive=true", "DELETE")
        self.delete_v3("/")

    def seed_v2(self):
        """Makes it a running Calico 2.6."""
        for key, value in V2_KEYS.items():
            self.set_v2(key, value)

    def set_v2(self, key, value):
        reply = self.etcd.http(f"/v2/keys{key}", "PUT", urllib.parse.urlencode({"value": value}).encode())
        assert reply.status < 300, reply.body

    def get_v2(self, key):
        return json.loads(self.etcd.http(f"/v2/keys{key}").body).get("node", {}).get("value")

    def call_v3(self, path, **body):
        reply = self.etcd.http(f"/v3/{path}", "POST", json.dumps(body).encode())
        assert reply.status == 200, reply.body
        return json.loads(reply.body)

    def put_v3(self, key, value):
        self.call_v3("kv/put", key=_encode(key), value=_encode(json.dumps(value)))

    def pairs_v3(self, prefix):
        return self.call_v3("kv/range", key=_encode(prefix), range_end=_encode(prefix + "~")).get("kvs", [])

    def get_v3(self, key):
        return next((json.loads(base64.b64decode(pair["value"])) for pair in self.pairs_v3(key)), None)

    def delete_v3(self, prefix):
        self.call_v3("kv/deleterange", key=_encode(prefix), range_end=_encode(prefix + "~"))

    def set_info(self, **spec):
        """Writes ClusterInformation, as a v3 calico/node does."""
        self.put_v3(
            INFO, {"kind": "ClusterInformation", "spec": (self.get_v3(INFO) or {}).get("spec", {}) | spec}
        )

    def revoke_lock(self):
        """Does at once what the lease's expiry would."""
        for pair in self.pairs_v3(LOCK):
            self.call_v3("lease/revoke", ID=pair["lease"])

    @property
    def v2_ready(self):
        return self.get_v2(READY) == "true"

    @property
    def v3_ready(self):
        return (self.get_v3(INFO) or {}).get("spec", {}).get("datastoreReady", False)

    @property
    def phase(self):
        return (self.get_v3(RECORD) or {}).get("phase")

    def snapshot(self):
        """Differs after any lasting write, even of the same value."""
        return self.etcd.http("/v2/keys/?recursive=true&sorted=true").body, self.pairs_v3("/")


class Upgrader:
    """A copy of the calico-upgrade stand-in, which describes its faults."""

    def __init__(self, folder):
        self.path = str(shutil.copy(UPGRADER, folder))
        self._held = Path(self.path + ".held")

    def inject(self, faults):
        Path(self.path + ".faults").write_text(json.dumps(faults))

    @property
    def calls(self):
        log = Path(self.path + ".calls")
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def commands(self):
        return [call[0] for call in self.calls]

    def wait_held(self):
        """Returns the process id of the run that reached a "hold". Later runs have no faults."""
        pid = int(wait_until(self._held.read_text, "the upgrader", ignoring=(FileNotFoundError,)))
        self.inject({})
        return pid

    def resume(self):
        self._held.unlink()


def write_calicoctl(folder, client, cluster=None, *, hangs=False):
    """A stand-in for `calicoctl version`. Without `cluster`, it finds no datastore."""
    if hangs:
        last = "exec sleep 600"
    elif cluster:
        last = f"echo {shlex.quote(f'Cluster Version:   {cluster}')}"
    elif client.startswith("v1."):
        last = "echo 'Cluster Version:   unknown (client: etcd cluster is unavailable)'"
    else:
        last = "echo 'Unable to retrieve Cluster Version or Type: connection refused' >&2; exit 1"
    path = folder / "calicoctl"
    path.write_text(
        f'#!/bin/sh\n[ "$*" = version ] || exit 1\n'
        f"echo 'Client Version:    {client}'\necho 'Git commit:        0a1b2c3'\n{last}\n"
    )
    path.chmod(0o755)
    return str(path)


class Felix(Server):
    """A stand-in for Felix's readiness endpoint, at `url`. It answers with `status`."""

    def __init__(self, netns, status=204):
        self.netns, self.status = netns, status
        self.port = netns.port()
        self.url = f"http://127.0.0.1:{self.port}/readiness"

    def _start(self):
        felix = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(felix.status if self.path == "/readiness" else 404)
                self.end_headers()

            def log_message(self, *_):
                pass

        with self.netns.entered():
            server = self.cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", self.port), Handler))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.cleanup.callback(server.shutdown)
