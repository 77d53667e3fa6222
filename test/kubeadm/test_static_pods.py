"""Static pods and the renewal of certificates on kubeadm's control plane."""

import contextlib
import itertools
import json
import select
import socket
import threading

import pytest
import yaml

from rig.daemon import Client
from rig.kubeadm import API_PORT, CONFIG, ETCD_PORT, MANIFESTS, PKI, STATIC_PODS
from rig.manual import blocks
from rig.master import Master, by_id
from rig.process import REPOSITORY, wait_until
from rig.staticpods import running_containers


@pytest.fixture(scope="module")
def master(shared_cluster):
    shared_cluster.wait_until_whole()
    with Master(shared_cluster.lan) as started:
        started.enrol(*shared_cluster.controls)
        started.salt(",".join(shared_cluster.nodes), "saltutil.sync_all")
        yield started
        for node in shared_cluster.controls:
            node.sh("systemctl disable --now salt-minion; rm -r /etc/salt/pki /var/log/salt/minion")


def containers(cluster):
    return {(n.name, pod): running_containers(n, pod) for n in cluster.controls for pod in STATIC_PODS}


@contextlib.contextmanager
def member_down(cluster, node):
    node.sh(f"mv {MANIFESTS}/etcd.yaml /root/")
    try:
        wait_until(lambda: not running_containers(node, "etcd"), "the member to stop")
        yield
    finally:
        node.sh(f"mv /root/etcd.yaml {MANIFESTS}/")
        cluster.wait_until_whole()


def renew(master, cluster, test=False, **settings):
    pillar = {"kube_certificates": {"control": list(cluster.nodes), **settings}}
    return master.orchestrate("kube_certificates", pillar, test)


def failures(states):
    return "\n".join(json.dumps(state, indent=1) for state in states.values() if not state["result"])


def test_with_one_member_down_a_second_is_refused(cluster):
    first, _, third = cluster.controls
    before = first.path(f"{MANIFESTS}/etcd.yaml").read_bytes(), running_containers(first, "etcd")
    with member_down(cluster, third):
        for fun, args in ("restart_static_pod", {}), ("ensure_static_pod", {"flags": {"log-level": "warn"}}):
            result = Client(first.socket).call(fun, "etcd", **args)
            assert (result.code, result.changes) == ("refused", {}), result
            assert "ctl3 is not healthy" in result.comment
    assert (first.path(f"{MANIFESTS}/etcd.yaml").read_bytes(), running_containers(first, "etcd")) == before


@pytest.mark.full
def test_the_manuals_formula_replaces_a_flag_and_a_broken_one_is_taken_back(cluster, master):
    node = cluster.controls[1]
    page = REPOSITORY / "docs/how-to/change-a-static-pod.md"
    (master.files / "apiserver.sls").write_text(next(text for kind, text in blocks(page) if kind == "yaml"))

    def apply(*words):
        states = master.salt(node.name, "state.apply", "apiserver", *words, timeout=600)[node.name]
        return by_id(states)["kube-apiserver"]

    predicted, made, again = apply("test=True"), apply(), apply()
    assert (predicted["result"], made["result"], again["result"]) == (None, True, True), made
    assert made["changes"]["flags"] == {"enable-admission-plugins": "changed", "profiling": "added"}
    assert (predicted["changes"], again["changes"]) == (made["changes"], {})
    assert cluster.serves(node)
    url = f"https://{node.address}:{API_PORT}/debug/pprof/cmdline"
    assert request(cluster, url).status == 404

    text = node.path(f"{MANIFESTS}/kube-apiserver.yaml").read_bytes()
    result = Client(node.socket).call("ensure_static_pod", "kube-apiserver", flags={"no-such-flag": 1})
    assert (result.code, result.changes["put_back"]) == ("unhealthy", True), result
    assert "unknown flag: --no-such-flag" in result.comment
    assert node.path(f"{MANIFESTS}/kube-apiserver.yaml").read_bytes() == text
    assert cluster.serves(node)


def request(cluster, url, method="GET", body=None):
    headers = {"Authorization": f"Bearer {cluster.token}", "Content-Type": "application/json"}
    return cluster.lan.http(url, method, body and json.dumps(body).encode(), headers, tls=cluster.tls)


@contextlib.contextmanager
def watching_member(cluster, node):
    """Yields a function that says whether the node's member of etcd has been up all along."""
    with cluster.lan.entered():
        connection = socket.socket()
    with connection:
        was_up = connection.connect_ex((node.address, ETCD_PORT)) == 0
        yield lambda: was_up and not select.select([connection], [], [], 0)[0]


@contextlib.contextmanager
def writing_through_each_server(cluster):
    """Yields a list of (node, outcome, whether that server was healthy).

    A server uses only its own node's member, whose restart may fall between two looks at its readiness.
    """
    outcomes, done = [], threading.Event()

    def write(node):
        url = f"https://{node.address}:{API_PORT}/api/v1/namespaces/default/configmaps"
        while not done.wait(0.3):
            with watching_member(cluster, node) as member_stayed:
                was_ready = cluster.serves(node)
                try:
                    answer = request(cluster, url, "POST", {"metadata": {"generateName": "load-"}})
                    outcome = answer.status if answer.status == 201 else answer.body
                except OSError as error:
                    outcome = repr(error)
                outcomes.append((node.name, outcome, was_ready and cluster.serves(node) and member_stayed()))

    threads = [threading.Thread(target=write, args=[node]) for node in cluster.controls]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        done.set()
        for thread in threads:
            thread.join()


@pytest.mark.full
def test_certificates_are_renewed_with_no_failed_request_through_a_healthy_server(cluster, master):
    before = containers(cluster)
    stored = cluster.api("/api/v1/namespaces/kube-system/configmaps/kubeadm-config")["data"]
    for node in cluster.controls:
        node.configure(
            {**yaml.safe_load(stored["ClusterConfiguration"]), "certificateValidityPeriod": "240h"}
        )
        node.kubeadm("certs", "renew", "all", "--config", CONFIG)
    short = {node.name: node.path(f"{PKI}/apiserver.crt").read_text() for node in cluster.controls}

    with writing_through_each_server(cluster) as outcomes:
        states = renew(master, cluster)
    assert not failures(states)
    through_healthy = {(name, outcome) for name, outcome, healthy in outcomes if healthy}
    assert through_healthy == {(name, 201) for name in cluster.nodes}

    after = containers(cluster)
    assert all(after[pod] and after[pod] != before[pod] for pod in before)
    served = {API_PORT: "apiserver.crt", ETCD_PORT: "etcd/server.crt"}
    for node, (port, file) in itertools.product(cluster.controls, served.items()):
        shown = cluster.lan.run(
            ["openssl", "s_client", "-connect", f"{node.address}:{port}"], input="", check=False
        )
        assert node.path(f"{PKI}/{file}").read_text() in shown.stdout
        assert short[node.name] not in shown.stdout
    assert not failures(renew(master, cluster))
    assert containers(cluster) == after


@pytest.mark.full
def test_a_renewal_stops_while_a_member_is_down(cluster, master):
    first, second, third = cluster.controls
    untouched = second.path(f"{PKI}/apiserver.crt").read_text()
    before = [running_containers(first, pod) for pod in ("etcd", "kube-apiserver")]
    assert renew(master, cluster, test=True, force=True)["certificates of ctl1"]["result"] is None
    with member_down(cluster, third):
        states = renew(master, cluster, force=True)
    assert "refused to stop this member of etcd" in str(states["certificates of ctl1"])
    assert [running_containers(first, pod) for pod in ("etcd", "kube-apiserver")] == before
    assert second.path(f"{PKI}/apiserver.crt").read_text() == untouched

    # The next run makes the restarts that are owed.
    assert not failures(renew(master, cluster))
    assert running_containers(first, "etcd") not in before
    assert running_containers(first, "kube-apiserver") not in before
