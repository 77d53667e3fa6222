import json
import os
import signal

import pytest
import yaml

from rig.etcd_cluster import EtcdCluster
from rig.workloads import pod_spec


def test_one_endpoint_leads_to_every_member(daemon, cluster):
    data = daemon.ok("etcd_health", **cluster.args).data
    assert [(member["name"], member["healthy"]) for member in data["members"]] == [
        (name, True) for name in cluster.urls
    ]
    assert (data["quorum"], data["alarms"]) == (2, [])
    for member in data["members"]:
        [status] = json.loads(cluster.etcdctl("endpoint", "status", "-wjson", at=member["endpoint"]).stdout)
        assert (f"{status['Status']['leader']:x}" == member["id"]) == (member["name"] == data["leader"])
        assert (member["db_size"], member["db_quota"]) == (status["Status"]["dbSize"], 8 << 20)
    for name in cluster.urls:
        daemon.ok("etcd_health", without=name, **cluster.args)
    assert daemon.call("etcd_health", without="m4", **cluster.args).code == "not_found"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_with_one_down_no_other_can_be_spared(daemon, cluster, how):
    os.kill(cluster.members["m3"].pid, how)
    try:
        # An election may follow.
        daemon.ok("etcd_health", without="m3", wait_for=60, **cluster.args)
        for question in {}, {"without": "m2", "tolerate": "m3"}:
            answer = daemon.call("etcd_health", **cluster.args, **question)
            assert (answer.code, "m3 is not healthy" in answer.comment) == ("unhealthy", True), answer
        assert "tolerated: m3" in daemon.ok("etcd_health", tolerate="m3", **cluster.args).comment
    finally:
        cluster.members["m3"].kill()


def test_without_a_quorum_it_names_each_member_and_waits_for_them(daemon, cluster):
    for name in "m2", "m3":
        cluster.members[name].kill()
    pending = daemon.begin("etcd_health", tolerate=["m2", "m3"], wait_for=120, **cluster.args)
    pending.wait_for_progress("m1 is not healthy: it runs, but serves no read")
    cluster.mend()
    assert pending.result().result is True


def test_an_alarm_fails_it_though_reads_succeed(daemon, netns):
    with EtcdCluster(netns, size=1) as single:
        assert "downtime" in daemon.call("etcd_health", without="m1", wait_for=600, **single.args).comment
        for _ in range(20):
            if single.etcdctl("put", "key", input="x" * (1 << 20), check=False).returncode:
                break
        answer = daemon.call("etcd_health", **single.args)
    assert (answer.result, answer.data["alarms"]) == (False, [{"member": "m1", "alarm": "NOSPACE"}])
    assert "of its quota" in answer.warnings[0]


def write_api_server_manifest(folder, cluster):
    flags = {
        "servers": cluster.urls["m2"],
        "cafile": cluster.ca,
        "certfile": cluster.client.cert,
        "keyfile": cluster.client.key,
    }
    container = {"command": ["kube-apiserver", *(f"--etcd-{flag}={value}" for flag, value in flags.items())]}
    (folder / "kube-apiserver.yaml").write_text(yaml.safe_dump({"spec": {"containers": [container]}}))


def test_it_finds_etcd_in_the_api_servers_manifest(daemon, cluster, tmp_path):
    assert daemon.call("etcd_health", manifest_dir=tmp_path).code == "not_found"
    write_api_server_manifest(tmp_path, cluster)
    assert len(daemon.ok("etcd_health", manifest_dir=tmp_path).data["members"]) == 3


def test_a_node_that_knows_only_its_dead_member_finds_the_others(
    daemon, cluster, kubernetes, tmp_path, request
):
    write_api_server_manifest(tmp_path, cluster)
    pods = "/api/v1/namespaces/kube-system/pods"
    request.addfinalizer(lambda: kubernetes.api(f"{pods}?labelSelector=component=etcd", "DELETE"))
    for name, url in cluster.urls.items():
        metadata = {
            "name": f"etcd-{name}",
            "labels": {"tier": "control-plane", "component": "etcd"},
            "annotations": {"kubeadm.kubernetes.io/etcd.advertise-client-urls": url},
        }
        kubernetes.api(pods, "POST", {"metadata": metadata, "spec": pod_spec()})
    cluster.members["m2"].kill()

    blind = daemon.call("etcd_health", manifest_dir=tmp_path, kubeconfig=tmp_path / "absent")
    assert (blind.code, "give endpoints" in blind.comment) == ("unavailable", True), blind
    args = {"manifest_dir": tmp_path, "kubeconfig": kubernetes.kubeconfig}
    # An election may follow.
    daemon.ok("etcd_health", without="m2", wait_for=60, **args)
    for answer in (
        daemon.call("etcd_health", **args),
        daemon.call("cluster_health", checks="etcd", wait=False, **args),
    ):
        assert (answer.code, "m2 is not healthy" in answer.comment) == ("unhealthy", True), answer
    assert daemon.ok("snapshot_etcd", tmp_path / "etcd.db", **args).data["member"] in ("m1", "m3")
    assert daemon.call("etcd_health", endpoints=cluster.urls["m2"], **args).code == "unavailable"


def test_bad_input_names_its_cause_and_no_secret(daemon, cluster):
    def refusal(**args):
        return daemon.call("etcd_health", **cluster.args | args)

    assert "connection refused" in refusal(endpoints="127.0.0.1:1").comment
    assert "certificate" in refusal(ca_file=cluster.client.cert).comment
    for answer in refusal(endpoints="https://u:PLANTED@127.0.0.1:1"), refusal(cert_file=cluster.client.key):
        assert answer.code == "bad_argument"
        assert "PLANTED" not in str(answer) + daemon.log() and "PRIVATE" not in str(answer)
