"""The other checks, and which are made by default."""

import contextlib
import shutil
import socket
from pathlib import Path

import pytest

from rig.calico import READY, RESOURCES, Felix, write_calicoctl, write_config
from rig.process import Process, wait_until

with_tls = pytest.mark.parametrize("store", ["tls"], indirect=True)


@pytest.fixture
def bare(short_tmp, netns):
    """Arguments that point at nothing."""
    return {
        "bird_socket": short_tmp / "bird.ctl",
        "calicoctl": short_tmp / "calicoctl",
        "felix_url": f"http://127.0.0.1:{netns.port()}",
        "modules": [],
    }


@pytest.fixture
def config(store, short_tmp):
    store.set_info(calicoVersion="v3.30.3", clusterType="k8s,bgp", datastoreReady=True)
    return write_config(short_tmp / "v3.cfg", **store.spec)


@pytest.fixture
def start_felix(netns, short_tmp):
    """Starts a process that looks like Felix, has the given variables, and serves nothing."""
    program = shutil.copy(shutil.which("sleep"), short_tmp / "calico-felix")
    with contextlib.ExitStack() as running:

        def start(*variables):
            command = netns.command(["env", *variables, program, "600"])
            pid = running.enter_context(Process(command, short_tmp / "felix.log")).pid
            wait_until(lambda: Path(f"/proc/{pid}/cmdline").read_text().startswith(str(program)), "Felix")

        yield start


def verdicts(result):
    return {check: finding["status"] for check, finding in result.data["checks"].items()}


def problem(node, check, **args):
    finding = node.ok("calico_status", checks=check, **args).data["checks"][check]
    assert finding["status"] == "failed", finding
    return finding["detail"]


@with_tls
def test_etcd_v2_with_client_certificates(node, store, short_tmp):
    config = write_config(short_tmp / "v1.cfg", 1, **store.spec)
    assert "holds no Calico cluster" in problem(node, "datastore", config=config)
    store.seed_v2()
    healthy = node.ok("calico_health", checks="datastore", config=config, version="2.6.12")
    assert healthy.data["datastore"] == {
        "type": "etcdv2",
        "ready": True,
        "version": "v2.6.12",
        "cluster_type": "k8s,bgp",
        "cluster_guid": "5f1c",
    }
    store.set_v2(READY, "false")
    assert "locked" in problem(node, "datastore", config=config)


@with_tls
def test_etcd_v3_is_awaited_until_unlocked_and_of_the_version(node, store, config):
    assert "v3.30.3, want 3.3" in problem(node, "datastore", config=config, version="3.3")
    store.set_info(datastoreReady=False)
    dry = node.call("calico_health", checks="datastore", config=config, test=True)
    assert (dry.result, dry.changes, dry.comment.startswith("Would wait")) == (True, {}, True)
    waiting = node.begin("calico_health", checks="datastore", config=config, version="3.30")
    waiting.wait_for_progress("datastore did not pass")
    store.set_info(datastoreReady=True)
    assert "etcdv3 datastore is unlocked" in waiting.result().comment


@pytest.mark.parametrize("api", [1, 3])
@with_tls
def test_etcd_failures_are_named_and_a_dead_member_is_passed_over(node, store, config, netns, api):
    store.seed_v2()
    dead = f"https://127.0.0.1:{netns.port()}"

    def written(**spec):
        return write_config(Path(config), api, **store.spec | spec)

    assert "connection refused" in problem(node, "datastore", config=written(etcdEndpoints=dead))
    assert "unknown authority" in problem(node, "datastore", config=written(etcdCACertFile=""))
    assert store.etcd.url in problem(node, "datastore", config=written(etcdCertFile="", etcdKeyFile=""))
    node.ok("calico_health", checks="datastore", config=written(etcdEndpoints=f"{dead},{store.etcd.url}"))


@with_tls
def test_a_windows_file_with_inline_certificates(node, store, config):
    inline = {key.removesuffix("File"): path.read_text() for key, path in store.spec.items() if "File" in key}
    path = Path(write_config(Path(config), etcdEndpoints=f" {store.etcd.url}/ ", **inline))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"  \r\n"))
    assert node.ok("calico_status", checks="datastore", config=config).data["healthy"]


@with_tls
def test_variables_find_whichever_api_is_in_service(new_node, store):
    names = "ETCD_ENDPOINTS", "ETCD_CA_CERT_FILE", "ETCD_CERT_FILE", "CALICO_ETCD_KEY_FILE"
    node = new_node("env", env=dict(zip(names, store.spec.values(), strict=True)))
    store.seed_v2()
    for ready, expected in (False, "etcdv2"), (True, "etcdv3"):
        store.set_info(datastoreReady=ready)
        assert node.ok("calico_health", checks="datastore").data["datastore"]["type"] == expected


def test_felix_is_awaited(node, netns):
    with Felix(netns, 503) as felix:
        assert "answered 503" in problem(node, "felix", felix_url=felix.url)
        waiting = node.begin("calico_health", checks="felix", felix_url=f"http://127.0.0.1:{felix.port}/")
        waiting.wait_for_progress("felix did not pass")
        felix.status = 204
        assert waiting.result().data["felix"]["status"] == 204


def test_a_felix_that_dies_while_awaited_is_not_taken_for_one_that_is_off(
    node, netns, store, config, bare, start_felix
):
    start_felix()
    store.put_v3(RESOURCES + "ippools/a", {"spec": {"vxlanMode": "Always"}})
    with Felix(netns, 503) as felix:
        waiting = node.begin("calico_health", config=config, timeout=3, **bare | {"felix_url": felix.url})
        waiting.wait_for_progress("felix did not pass")
    assert waiting.result().result is False


def test_a_vxlan_node_is_not_healthy_until_calico_runs_on_it(node, store, config, bare, start_felix):
    store.put_v3(RESOURCES + "ippools/a", {"spec": {"vxlanMode": "Always"}})
    status = node.ok("calico_status", config=config, **bare)
    assert not status.data["healthy"] and "felix failed: Felix is not running" in status.comment
    waiting = node.begin("calico_health", config=config, **bare)
    waiting.wait_for_progress("felix did not pass")
    start_felix()
    assert waiting.result().result is True


def test_a_dead_bird_is_not_taken_for_vxlan(node, store, config, bare, start_felix):
    start_felix()
    store.put_v3(RESOURCES + "ippools/a", {"spec": {"cidr": "203.0.113.0/24", "vxlanMode": "Always"}})
    vxlan = node.ok("calico_health", config=config, **bare)
    left_out = dict.fromkeys(["bgp", "felix", "client"], "skipped")
    assert verdicts(vxlan) == {"datastore": "passed", "system": "passed", **left_out}
    for reason in "every IP pool uses VXLAN", "FELIX_HEALTHENABLED", "calicoctl is not installed":
        assert reason in vxlan.comment
    assert verdicts(node.ok("calico_status", config=config, min_peers=1, **bare))["bgp"] == "failed"

    store.put_v3(RESOURCES + "ippools/b", {"spec": {"cidr": "198.51.100.0/24", "ipipMode": "Always"}})
    assert verdicts(node.ok("calico_status", config=config, **bare))["bgp"] == "failed"


def test_the_running_felix_tells_the_set_up(node, bare, start_felix):
    assert verdicts(node.ok("calico_status", **bare))["bgp"] == "failed"
    start_felix("CALICO_NETWORKING_BACKEND=vxlan", "FELIX_HEALTHENABLED=true")
    seen = verdicts(node.ok("calico_status", **bare))
    assert (seen["bgp"], seen["felix"], seen["datastore"]) == ("skipped", "failed", "skipped")


def test_skip_leaves_out_only_checks_that_were_not_asked_for(node, config, bare):
    args = {"skip": ["bgp", "felix", "datastore", "client"], "config": config, **bare}
    assert verdicts(node.ok("calico_health", **args)) == {"system": "passed"}
    for asked, made in (
        ({"min_peers": 1}, {"bgp": "failed", "system": "passed"}),
        ({"version": "3.30"}, {"datastore": "passed", "system": "passed"}),
        ({"checks": "felix"}, {"felix": "failed"}),
    ):
        assert verdicts(node.ok("calico_status", **args, **asked)) == made
    nothing = node.ok("calico_status", skip=[*args["skip"], "system"])
    assert not nothing.data["healthy"] and "no check could be made" in nothing.comment


def test_each_check_that_was_asked_for_and_cannot_be_made_is_named(node, bare):
    checks = ["bgp", "felix", "datastore", "system", "client"]
    failed = node.call("calico_health", checks=checks, timeout=1, **bare | {"modules": "no_such_module"})
    assert failed.result is False
    assert [check for check in checks if f"\n{check} failed: " in failed.comment] == checks


@pytest.mark.parametrize(
    ("client", "cluster", "suits"),
    [
        ("v3.30.3", "3.30.3-1-g0a", True),
        ("v3.30.2", "v3.30.3", False),
        ("v1.6.4", "v2.6.12", True),
    ],
)
def test_client_and_cluster_versions_are_both_reported(
    node, store, config, short_tmp, client, cluster, suits
):
    store.set_info(calicoVersion=cluster)
    for source in {"config": config}, {}:
        calicoctl = write_calicoctl(short_tmp, client, None if source else cluster)
        status = node.ok("calico_status", checks="client", calicoctl=calicoctl, **source)
        assert status.data["healthy"] is suits
        assert client in status.comment and cluster in status.comment


def test_a_calicoctl_that_hangs_on_its_datastore_is_not_waited_for(node, config, short_tmp):
    calicoctl = write_calicoctl(short_tmp, "v3.30.3", hangs=True)
    assert node.ok("calico_status", checks="client", calicoctl=calicoctl, config=config).data["healthy"]


def test_a_check_that_hangs_until_the_deadline_is_named(node, short_tmp):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(short_tmp / "bird.ctl"))
        silent.listen()
        failed = node.call("calico_health", checks="bgp", bird_socket=silent.getsockname(), timeout=1)
    assert (failed.code, "\nbgp failed: " in failed.comment) == ("timeout", True), failed
    assert verdicts(failed) == {"bgp": "failed"}


def test_bad_input_fails_at_once(node, short_tmp):
    (short_tmp / "bad.cfg").write_text("kind: Pod\n")
    for args, code, words in [
        ({"version": 3.3}, "bad_argument", "quote it"),
        ({"version": "latest"}, "bad_argument", "not a version"),
        ({"checks": []}, "bad_argument", "no check could be made"),
        ({"checks": "bpg"}, "bad_argument", "bgp"),
        ({"felix_url": "9099"}, "bad_argument", "want a URL"),
        ({"config": short_tmp / "bad.cfg"}, "bad_argument", "CalicoAPIConfig"),
        ({"config": short_tmp / "none.cfg"}, "not_found", "none.cfg"),
    ]:
        failed = node.call("calico_health", **args)
        assert (failed.code, words in failed.comment) == (code, True), failed
