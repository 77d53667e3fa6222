import json

import pytest

from rig.contract import check_contract
from rig.daemon import Daemon
from rig.salt import Minion
from rig.workloads import cordoned, set_cordon


def test_cordon_and_uncordon_converge(bare):
    node = bare.bare_node()

    def observe():
        return bare.server.api(f"/api/v1/nodes/{node}")

    made = check_contract(bare.daemon, "cordon", node, observe)
    assert made.changes == {"unschedulable": {"old": False, "new": True}}
    assert cordoned(bare.server, node)
    check_contract(bare.daemon, "uncordon", node, observe)
    assert not cordoned(bare.server, node)
    assert "annotations" not in observe()["metadata"]


def test_the_list_of_nodes_says_of_each_what_its_status_does(bare):
    nodes = [bare.bare_node(), bare.bare_node()]
    bare.daemon.ok("cordon", nodes[0])
    listed = bare.daemon.ok("list_nodes").data["nodes"]
    assert [listed[node]["unschedulable"] for node in nodes] == [True, False]
    for node in nodes:
        status = bare.daemon.ok("node_status", node).data
        del status["server_version"]
        assert listed[node] == status


@pytest.mark.parametrize("before", ["nothing", "ours", "ours, on a node without managedFields"])
def test_an_administrators_cordon_stays_unless_forced(bare, before):
    node = bare.bare_node()
    if "managedFields" in before:
        bare.server.api(f"/api/v1/nodes/{node}", "PATCH", {"metadata": {"managedFields": [{}]}})
    if before != "nothing":
        bare.daemon.ok("cordon", node)
        bare.server.kubectl("uncordon", node)
    bare.server.kubectl("cordon", node)

    for fun in "cordon", "drain", "uncordon":
        result = bare.daemon.ok(fun, node, envelope={"state": node})
        assert (result.changes, result.data["cordon_owner"]) == ({}, None)
    assert "force lifts it" in result.warnings[0]
    for test in True, False:
        refused = bare.daemon.call("uncordon", node, test=test)
        assert (refused.result, refused.code, refused.changes) == (False, "refused", {})
        assert refused.data["unschedulable"] and "force lifts it" in refused.comment
    assert cordoned(bare.server, node)

    assert bare.daemon.ok("uncordon", node, force=True).changes
    assert not cordoned(bare.server, node)


def test_a_cordon_is_known_after_a_restart_and_on_other_minions(bare, short_tmp):
    node = bare.bare_node()
    bare.daemon.ok("cordon", node, owner="upgrade")
    bare.daemon.kill()
    bare.daemon.start()
    # The node controller answers each cordon with a taint.
    taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    bare.server.api(f"/api/v1/nodes/{node}", "PATCH", {"spec": {"taints": [taint]}})
    assert bare.daemon.ok("uncordon", node, owner="upgrade", test=True).changes

    assert bare.daemon.ok("cordon", node, owner="repair").data["cordon_owner"] == "upgrade"
    script = bare.daemon.cli("uncordon", node, "owner=repair")
    assert script.returncode == 1 and 'for the owner "upgrade"' in script.stdout + script.stderr
    with Daemon(short_tmp / "other", prefix=bare.server.netns.prefix) as other:
        assert other.ok("uncordon", node, owner="upgrade", kubeconfig=bare.server.kubeconfig).changes
    assert not cordoned(bare.server, node)


def test_a_cordon_lifted_by_hand_can_be_taken_again(bare):
    node = bare.bare_node()
    bare.daemon.ok("cordon", node)
    set_cordon(bare.server, node, False)
    assert bare.daemon.ok("cordon", node).data["cordon_owner"] == "saltbridge"


@pytest.mark.parametrize("fun", ["cordon", "drain", "uncordon", "node_status"])
def test_an_unknown_node_is_an_error_and_node_overrides_the_name(bare, fun):
    result = bare.daemon.call(fun, "minion.example.com")
    assert (result.result, result.code) == (False, "not_found")
    assert "argument node" in result.comment
    node = bare.bare_node()
    assert bare.daemon.ok(fun, "minion.example.com", node=f" {node.upper()}\r\n").data["node"] == node
    assert bare.daemon.call(fun).code == "bad_argument"


def test_node_status(bare):
    node = bare.bare_node()
    bare.daemon.ok("cordon", node, owner="upgrade")
    done = bare.daemon.cli("node_status", node, "--json", "--local")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["data"] == {
        "node": node,
        "ready": True,
        "unschedulable": True,
        "cordon_owner": "upgrade",
        "kubelet_version": "v1.33.0",
        "server_version": bare.server.api("/version")["gitVersion"],
    }


def test_a_kubeconfig_that_cannot_serve_fails_with_its_cause(bare, short_tmp):
    node = bare.bare_node()
    pair = bare.server.authority.issue("nobody", ["localhost"])
    users = {
        "forbidden": {"client-certificate": str(pair.cert), "client-key": str(pair.key)},
        "Unauthorized": {"token": "not-a-token"},
    }
    for cause, user in users.items():
        result = bare.daemon.call(
            "cordon", node, kubeconfig=bare.server.write_kubeconfig(short_tmp / cause, user)
        )
        assert result.code == "denied" and cause in result.comment, result

    config = json.loads(bare.server.kubeconfig.read_text())
    del config["clusters"][0]["cluster"]["certificate-authority-data"]
    (short_tmp / "untrusted").write_text(json.dumps(config))
    result = bare.daemon.call("cordon", node, kubeconfig=short_tmp / "untrusted")
    assert result.code == "failed" and "unknown authority" in result.comment, result

    assert bare.daemon.call("cordon", node, kubeconfig=short_tmp / "absent").code == "not_found"
    assert 'no context "other"' in bare.daemon.call("cordon", node, context="other").comment
    assert not cordoned(bare.server, node)


def test_the_fleets_report_names_a_cordons_owner(bare, short_tmp):
    minion, node = Minion(short_tmp / "minion", bare.daemon.socket), bare.daemon.ok("ping").data["node"]
    bare.server.api("/api/v1/nodes", "POST", {"metadata": {"name": node}})
    try:
        bare.daemon.ok("cordon", node, owner="repair")
        report = minion.call("saltbridge_fleet.report")
        assert (report["cordon"], report["unknown"]) == ("repair", {})
    finally:
        bare.server.api(f"/api/v1/nodes/{node}", "DELETE")
