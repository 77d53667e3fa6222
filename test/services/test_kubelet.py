import datetime
import http.server
import json
import ssl
import threading
from pathlib import Path

import pytest

from rig.contract import check_contract
from rig.kubernetes import NEW, OLD, program
from rig.node import KUBECONFIG, KUBELET_CERTIFICATE, KUBELET_SETTINGS
from rig.process import wait_until

SETTINGS = "/etc/kubernetes/kubelet.yaml"


@pytest.fixture(scope="module")
def cluster(host, control_plane):
    host.start_kubelet(control_plane, OLD)
    yield control_plane
    host.sh("systemctl disable --now kubelet")
    control_plane.api(f"/api/v1/nodes/{host.name}", "DELETE")


def node_status(host, cluster):
    status = cluster.api(f"/api/v1/nodes/{host.name}")["status"]
    ready = next(condition for condition in status["conditions"] if condition["type"] == "Ready")
    return ready["status"], status["nodeInfo"]["kubeletVersion"]


def invocation(host):
    return host.unit("kubelet", "InvocationID")


@pytest.fixture
def kubelet(host, cluster):
    """Puts the binary and its settings back without a copy, and leaves the kubelet running."""
    host.sh("ln -f /usr/bin/kubelet /usr/bin/kubelet.kept")
    yield
    host.sh("[ /usr/bin/kubelet -ef /usr/bin/kubelet.kept ] || mv /usr/bin/kubelet.kept /usr/bin/kubelet")
    host.write(SETTINGS, json.dumps(KUBELET_SETTINGS))


def pretend(host, version, then="exit 1"):
    """Installs a stand-in that only knows its version."""
    script = f'#!/bin/sh\n[ "$1" = --version ] && exec echo Kubernetes {version}\n{then}\n'
    host.write("/usr/bin/kubelet", script, 0o755)


def test_upgrade_and_roll_back(host, client, cluster):
    for version in NEW, OLD:
        host.install_kubelet(version)
        made = check_contract(
            client, "ensure_kubelet", "kubelet", lambda: invocation(host), version=version, stable_for=0
        )
        assert made.changes == {"restarted": "/usr/bin/kubelet was replaced"}
        assert node_status(host, cluster) == ("True", made.data["version"])
        assert made.data["version"].startswith(f"v{version}.")
        assert made.data["node"] == host.name
    assert client.ok("ensure_kubelet", "kubelet", stable_for=0).progress == []


@pytest.mark.parametrize(
    ("install", "args", "cause"),
    [
        ("v1.35.0", {}, "newer than the API server"),
        ("v1.30.9", {}, "more than 3 minor versions older"),
        ("v1.33.9", {"version": "1.34"}, "the kubelet on disk is v1.33.9"),
        ("unknown", {}, "cannot tell the version"),
    ],
)
def test_a_kubelet_that_cannot_work_is_not_started(host, client, kubelet, install, args, cause):
    before = invocation(host)
    pretend(host, install)
    for test in True, False:
        result = client.call("ensure_kubelet", "kubelet", test=test, **args)
        assert (result.result, result.code, result.changes) == (False, "refused", {}), result
        assert cause in result.comment
    assert invocation(host) == before


def test_a_broken_kubelet_fails_while_its_node_says_ready(host, client, cluster, kubelet):
    pretend(host, "v1.35.0", "echo cannot parse the flags; exit 1")
    result = client.call("ensure_kubelet", "kubelet", api_server_moves=True)
    assert (result.result, result.code) == (False, "unhealthy")
    assert "restarted" in result.changes and "cannot parse the flags" in result.comment
    assert node_status(host, cluster)[0] == "True"


def test_a_heartbeat_from_the_future_is_not_this_process(host, client, cluster, kubelet):
    lease = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{host.name}"
    wait_until(lambda: cluster.api(lease), "the node's lease")
    host.sh("systemctl stop kubelet")
    future = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)).strftime("%FT%T")
    cluster.api(lease, "PATCH", {"spec": {"renewTime": f"{future}.000000Z"}})
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{future}Z"}
    cluster.api(f"/api/v1/nodes/{host.name}/status", "PATCH", {"status": {"conditions": [ready]}})
    # Alive, and with a health endpoint, but silent.
    host.write("/srv/silent/healthz", "ok")
    pretend(host, "v1.34.0", "exec busybox httpd -f -p 127.0.0.1:10248 -h /srv/silent")
    silent = "says Ready=True, but this kubelet process has sent no heartbeat"
    assert (
        client.fails_late("ensure_kubelet", "kubelet", stable_for=0, timeout=3, saying=silent).code
        == "timeout"
    )


@pytest.fixture
def start_with(host, cluster, kubelet):
    """Gives the unit another command, in which {kubelet} is the usual one."""
    flags = f"--config={SETTINGS} --kubeconfig={KUBECONFIG} --node-ip={host.address}"
    folder = "/etc/systemd/system/kubelet.service.d"

    def override(command, more=""):
        command = command.format(kubelet=f"/usr/bin/kubelet {flags}")
        host.write(f"{folder}/test.conf", f"[Service]\nExecStart=\nExecStart={command}\n{more}\n")

    yield override
    host.sh(f"systemctl stop kubelet; rm -r {folder}; systemctl daemon-reload")
    cluster.request("/api/v1/nodes/renamed", "DELETE")
    host.issue_kubelet_credentials(cluster)


def test_the_name_and_health_endpoint_are_the_kubelets_own(host, client, cluster, start_with):
    host.issue_kubelet_credentials(cluster, "renamed")
    start_with("{kubelet} $NAME", "Environment=NAME=--hostname-override=Renamed")
    host.write(SETTINGS, json.dumps({**KUBELET_SETTINGS, "healthzPort": 10299}))
    assert client.ok("restart_kubelet", "kubelet", stable_for=0).data["node"] == "renamed"
    host.write("/root/admin.conf", cluster.kubeconfig)
    for args, missing in (
        ({"health_url": "http://127.0.0.1:10248/healthz"}, "10248"),
        ({"node": "Absent"}, "only its own Node object"),
        ({"node": "Absent", "kubeconfig": "/root/admin.conf"}, "node absent is not registered"),
    ):
        pending = client.begin("ensure_kubelet", "kubelet", **args)
        pending.wait_for_progress(missing)
        client.ok("cancel", pending.id)
        assert pending.result().result is False


def test_new_credentials_restart_it_and_its_own_rotation_does_not(host, client, cluster, start_with):
    def changes():
        return client.ok("ensure_kubelet", "kubelet", stable_for=0).changes

    # As under kubeadm, the unit's own command line does not show the flags.
    authority = "/etc/kubernetes/pki/ca.crt"
    host.write(authority, cluster.authority.cert)
    start_with("{kubelet} $MORE", f"Environment=MORE=--client-ca-file={authority}")
    host.sh("systemctl stop kubelet")
    assert "started" in changes()

    host.write(KUBELET_CERTIFICATE, cluster.kubelet_certificate(host.name), 0o600)
    assert changes() == {}
    for path in authority, KUBECONFIG:
        host.sh(f"echo >>{path}")
        assert changes() == {"restarted": f"{path} changed"}

    # A record from before these files were compared.
    record = "/var/lib/saltbridge/units/kubelet.service.json"
    entry = json.loads(host.path(record).read_text())
    del entry["optional"]
    host.write(record, json.dumps(entry))
    assert changes() == {}


def test_a_kubeconfig_that_the_kubelet_wrote_itself_is_no_change(host, client, cluster, start_with):
    bootstrap = "/etc/kubernetes/bootstrap-kubelet.conf"
    start_with(f"{{kubelet}} --bootstrap-kubeconfig={bootstrap} --rotate-certificates")
    # With a good certificate in its store, it needs no signer to write its kubeconfig anew.
    host.sh(f"cp {KUBECONFIG} {bootstrap}")
    host.write(KUBECONFIG, cluster.kubeconfig_text({"client-certificate": "/gone", "client-key": "/gone"}))
    args = {"stable_for": 0, "kubeconfig": bootstrap, "timeout": 120}
    client.ok("restart_kubelet", "kubelet", **args)
    assert "/gone" not in host.path(KUBECONFIG).read_text()
    assert client.ok("ensure_kubelet", "kubelet", **args).changes == {}
    host.issue_kubelet_credentials(cluster)


def test_a_kubelet_below_a_wrapper_is_upgraded(host, client, start_with):
    start_with("/bin/sh -c '{kubelet}; exit 1'")
    client.ok("restart_kubelet", "kubelet", stable_for=0)
    host.install_kubelet(NEW)
    made = check_contract(client, "ensure_kubelet", "kubelet", lambda: invocation(host), stable_for=0)
    assert made.changes == {"restarted": "/usr/bin/kubelet was replaced"}
    assert made.data["version"].startswith(f"v{NEW}.")


def test_waits_out_the_api_server_and_a_crash_of_the_daemon(host, client, cluster, kubelet, crash_daemon):
    host.sh("systemctl start kubelet")
    cluster.process.kill()
    try:
        before = invocation(host)
        pretend(host, "v1.35.0")
        unchecked = client.begin("ensure_kubelet", "kubelet")
        unchecked.wait_for_progress("waiting for the API server")
        client.ok("cancel", unchecked.id)
        assert "cannot check the version skew" in unchecked.result().comment
        assert invocation(host) == before

        host.sh("ln -f /usr/bin/kubelet.kept /usr/bin/kubelet")
        pending = client.begin("restart_kubelet", "kubelet", api_server_moves=True)
        pending.wait_for_progress("cannot read the lease")
        restarted = invocation(host)
        crash_daemon()
        pending = client.resend(pending)
        pending.wait_for_progress("cannot read the lease")
    finally:
        cluster.restart()
    result = pending.result()
    assert result.result is True, result
    assert result.data["invocation"] == restarted == invocation(host)


def test_the_skew_is_checked_against_every_api_server(host, client, cluster, kubelet, lan):
    """The second server is a stand-in that only knows its version, under the cluster's own authority."""

    class OldServer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"gitVersion": "v1.33.4"}')

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*cluster.authority.issue("old-apiserver", [lan.address]))
    with lan.entered():
        server = http.server.HTTPServer((lan.address, 0), OldServer)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    ports = cluster.port, server.server_port
    subsets = [{"addresses": [{"ip": lan.address}], "ports": [{"port": port}]} for port in ports]
    endpoints = "/api/v1/namespaces/default/endpoints"
    cluster.api(endpoints, "POST", {"metadata": {"name": "kubernetes"}, "subsets": subsets})
    try:
        before = invocation(host)
        pretend(host, "v1.34.9")
        refused = client.call("ensure_kubelet", "kubelet")
        assert (refused.code, invocation(host)) == ("refused", before)
        assert f"API server, v1.33.4, at https://{lan.address}:{server.server_port}" in refused.comment
    finally:
        server.shutdown()
        server.server_close()
        dry_run = client.call("ensure_kubelet", "kubelet", test=True)
        cluster.api(f"{endpoints}/kubernetes", "DELETE")
    assert dry_run.result is None and "was not checked against the API server" in dry_run.warnings[0]


def test_flags_that_the_new_kubelet_lacks_are_named(host, client, cluster):
    """Kubelet 1.33 plays the new one, beside a stand-in that runs with flags that it never had."""
    host.write("/opt/new/kubelet", Path(program("kubelet", OLD)), 0o755)
    client.ok("ensure_kubelet", "kubelet", stable_for=0)
    assert client.ok("check_kubelet_flags", binary="/opt/new/kubelet").data["unknown"] == []

    host.sh("mkdir -p /opt/old && cp /bin/dash /opt/old/kubelet")
    flags = "--node_ip=192.0.2.1 --version --network-plugin=PLANTED --container-runtime remote"
    host.sh(f"systemd-run --unit=old --service-type=exec /opt/old/kubelet -c 'sleep 600; true' {flags}")
    try:
        refused = client.call("check_kubelet_flags", "old", binary="/opt/new/kubelet")
        assert (refused.code, refused.data["unknown"]) == (
            "refused",
            ["--container-runtime", "--network-plugin"],
        )
        assert "PLANTED" not in str(refused)
        client.ok("check_kubelet_flags", "old", binary="/opt/new/kubelet", ignore=refused.data["unknown"])
        assert client.call("check_kubelet_flags", "old", binary="/opt/absent").code == "refused"
        assert client.call("check_kubelet_flags", "mistyped", binary="/opt/new/kubelet").code == "not_found"
    finally:
        host.sh("systemctl stop old")
