"""Static pods that run real members of etcd, all on one node's loopback."""

import pytest

from rig.kubernetes import NEW, OLD
from rig.process import needs, wait_until

ENSURE, RESTART = "ensure_static_pod", "restart_static_pod"
QUICK = {"stable_for": "0.5s"}
TURN = "/saltbridge/v1/member-turn"

pytestmark = pytest.mark.usefixtures("etcd_images")


def test_the_quorum_is_never_lost(client, make_pod):
    members = first, second, third = [make_pod() for _ in range(3)]
    # Alone it cannot become ready, and must stay for the others to join.
    result = client.call(ENSURE, first.name, manifest=first.etcd(members, OLD), ready_within=1, **QUICK)
    assert "may only be waiting for the others" in result.comment
    client.ok(ENSURE, second.name, manifest=second.etcd(members, OLD), **QUICK)

    before = first.observe()
    for fun, args in (RESTART, {}), (ENSURE, {"flags": {"log-level": "warn"}, "allow_downtime": True}):
        for test in True, False:
            result = client.call(fun, first.name, test=test, **args)
            assert (result.code, result.changes) == ("refused", {}), result
            assert "a quorum takes 2" in result.comment
    assert first.observe() == before

    # The member that is down may be worked on.
    client.ok(ENSURE, third.name, manifest=third.etcd(members, OLD), **QUICK)

    # Asked all at once, as by a highstate, they take turns.
    calls = [client.begin(ENSURE, member.name, flags={"log-level": "warn"}, **QUICK) for member in members]
    results = [call.result() for call in calls]
    assert [result.comment for result in results if result.result is not True] == []
    waited = [any("it is the turn of" in p["message"] for p in result.progress) for result in results]
    assert sorted(waited) == [False, True, True]

    # A frozen member passes a probe of its port.
    probed = third.etcd(members, OLD)
    probed["spec"]["containers"][0]["readinessProbe"] = {
        "tcpSocket": {"host": "127.0.0.1", "port": third.port}
    }
    client.ok(ENSURE, third.name, manifest=probed, **QUICK)
    pid = int(third.node.sh(f"pgrep -f '^etcd --name={third.name}'"))

    def etcdctl(*words):
        command = [needs("etcdctl", "apt-get install etcd-client"), f"--endpoints={first.url}", *words]
        return first.node.netns.run(command, check=False).returncode == 0

    assert etcdctl("put", TURN, "another node")
    waiting = client.begin(RESTART, first.name, **QUICK)
    waiting.wait_for_progress("it is the turn of another node")
    third.node.sh(f"kill -STOP {pid}")
    try:
        result = client.call(
            ENSURE, third.name, manifest=probed, endpoints=first.url, ready_within=8, **QUICK
        )
        # The cluster may still be settling when another node's turn ends.
        wait_until(lambda: etcdctl("del", TURN), "the turn to end")
        waiting.wait_for_progress("a quorum takes 2")
    finally:
        third.node.sh(f"kill -CONT {pid}")
    assert (result.changes, f"the member {third.name} is not healthy" in result.comment) == ({}, True), result
    assert waiting.result().result is True


def test_a_lone_member_needs_a_switch_and_keeps_a_new_minor_version(client, pod):
    client.ok(ENSURE, pod.name, manifest=pod.etcd([pod], OLD), **QUICK)
    text = pod.file.read_bytes()
    result = client.call(RESTART, pod.name)
    assert (result.code, "allow_downtime=true" in result.comment) == ("refused", True)

    newer = {"manifest": pod.etcd([pod], NEW), "allow_downtime": True, **QUICK}
    result = client.call(ENSURE, pod.name, flags={"no-such-flag": 1}, **newer)
    assert (result.code, "put_back" in result.changes) == ("unhealthy", False)
    assert "was not put back, since etcd 3.6 may have changed the data" in result.comment
    assert "no-such-flag" in pod.file.read_text()
    assert pod.file.with_name(f".{pod.file.name}.previous").read_bytes() == text

    client.ok(ENSURE, pod.name, remove_flags="no-such-flag", allow_downtime=True, **QUICK)
    assert client.ok("etcd_health", endpoints=pod.url).data["members"][0]["version"].startswith("3.6")
