"""The migration's steps and refusals, against a real etcd and a stand-in for calico-upgrade."""

import json
from pathlib import Path

import pytest

from rig.calico import (
    ABORT,
    CHECK,
    COMPLETE,
    INFO,
    READY,
    RECORD,
    START,
    V2_KEYS,
    VERSION,
    write_config,
)
from rig.contract import check_contract
from rig.etcd import Etcd
from rig.process import run
from rig.salt import Minion

with_tls = pytest.mark.parametrize("store", ["tls"], indirect=True)


@pytest.fixture
def refusal(node, store, args):
    """Returns the reason for a refusal, which a dry run must predict, and which must change nothing."""

    def refused(fun, code="refused", **more):
        before = store.snapshot()
        for test in True, False:
            result = node.call(fun, test=test, **args | more)
            assert (result.result, result.code, result.changes) == (False, code, {}), result
        assert store.snapshot() == before
        return result.comment

    return refused


@with_tls
def test_the_whole_migration(node, store, upgrader, args, refusal):
    assert "no start is known to have succeeded" in refusal(COMPLETE)
    assert node.ok(ABORT, **args).changes == {}
    ready = node.ok(CHECK, **args)
    [dry] = ready.data["runs"]
    assert (ready.changes, dry["command"], dry["exit_code"]) == ({}, "dry-run", 0)
    assert "Successfully validated" in dry["output"]
    assert "203.0.113.0/24" in dry["reports"]["convertednames"]

    started = check_contract(node, START, "calico", store.snapshot, **args)
    assert (store.phase, store.v2_ready, store.v3_ready) == ("started", False, False)
    assert store.get_v3(RECORD)["format"] == 1
    backup = Path(started.data["backup"])
    assert backup.parent == node.state_dir / "calico"
    assert json.loads(backup.read_text())["keys"] == V2_KEYS
    assert [path.stat().st_mode & 0o777 for path in (backup, backup.parent)] == [0o600, 0o700]
    assert node.ok(CHECK, **args).changes == {}

    # The first upgraded node writes its version, and the formula rewrites calicoctl.cfg.
    store.set_info(calicoVersion="v3.1.3")
    write_config(Path(args["config"]), 3, **store.spec)
    check_contract(node, COMPLETE, "calico", store.snapshot, **args)
    assert (store.phase, store.v2_ready, store.v3_ready) == ("completed", False, True)
    assert upgrader.commands == ["dry-run", "dry-run", "start", "complete"]
    assert not any("--ignore-v3-data" in call for call in upgrader.calls)
    assert "it is complete" in refusal(ABORT)

    store.set_info(datastoreReady=False)
    for fun in CHECK, START, COMPLETE, ABORT:
        assert "v2 data is stale" in refusal(fun)


def test_abort_and_start_again(node, store, upgrader, args, refusal, tmp_path):
    first = node.ok(START, backup_dir=tmp_path, **args)
    store.set_info(calicoVersion="v3.1.3")
    aborted = check_contract(node, ABORT, "calico", store.snapshot, **args)
    assert (store.phase, store.v2_ready) == ("aborted", True)
    assert "must go back to v2.6.12" in aborted.warnings[0]
    assert "no start is known" in refusal(COMPLETE)
    for fun in CHECK, START:
        assert "ignore_v3_data" in refusal(fun)
    node.ok(CHECK, ignore_v3_data=True, **args)
    second = node.ok(START, ignore_v3_data=True, backup_dir=tmp_path, **args)
    assert (store.phase, "--ignore-v3-data" in upgrader.calls[-1]) == ("started", True)
    assert {*map(str, tmp_path.iterdir())} == {first.data["backup"], second.data["backup"]}


def test_a_ready_v3_datastore_is_left_alone_and_a_version_proves_nothing(
    node, store, upgrader, args, refusal
):
    store.set_v2(READY, "false")
    store.set_info(calicoVersion="v3.1.3", datastoreReady=False)
    assert "v3 data exists" in refusal(CHECK, unlock=True, ignore_v3_data=True)
    assert "v3 data exists" in refusal(START, ignore_v3_data=True)
    assert "no start is known" in refusal(COMPLETE)

    store.set_info(datastoreReady=True)
    before = store.snapshot()
    for fun, more in (CHECK, {"unlock": True}), (START, {"ignore_v3_data": True}), (COMPLETE, {}):
        assert node.ok(fun, **args | more).changes == {}
    refusal(ABORT)
    assert (store.snapshot(), upgrader.calls) == (before, [])
    store.set_v2(READY, "true")
    assert "Both the v2 and the v3" in node.ok(START, **args).warnings[0]


def test_a_v3_datastore_that_a_node_made_anew_is_no_migration(node, store, args, refusal):
    node.ok(START, **args)
    store.delete_v3("/calico/")
    store.set_info(calicoVersion="v3.1.3", datastoreReady=False)
    assert "is gone" in refusal(COMPLETE)
    store.set_info(datastoreReady=True)
    for fun in CHECK, START, COMPLETE, ABORT:
        reason = refusal(fun)
        assert "no confirmed copy" in reason and "CALICO IS LOCKED" in reason

    store.delete_v3("/calico/")
    node.ok(ABORT, **args)
    store.set_info(calicoVersion="v3.1.3", datastoreReady=True)
    for fun in CHECK, START, COMPLETE:
        assert "no confirmed copy" in refusal(fun)
    # A migration by hand leaves v2 locked.
    store.set_v2(READY, "false")
    assert node.ok(COMPLETE, **args).data["phase"] == "completed"


@pytest.mark.parametrize(("point", "words"), [("locked", "did not write"), ("stored", "IPAM blocks")])
def test_an_earlier_copy_does_not_confirm_a_start(node, store, upgrader, args, point, words):
    node.ok(START, **args)
    node.ok(ABORT, **args)
    upgrader.inject({f"start:{point}": "lie"})
    failed = node.call(START, ignore_v3_data=True, **args)
    assert (failed.result, words in failed.comment, store.v2_ready) == (False, True, True), failed


def test_a_block_that_the_upgrader_passes_over_fails_the_start(node, store, args):
    block = "/calico/ipam/v2/assignment/ipv4/block/203.0.113.64-26"
    store.set_v2(block, "{")
    failed = node.call(START, **args)
    assert (failed.result, block in failed.comment, store.v2_ready) == (False, True, True), failed


def test_an_abort_needs_neither_disk_space_nor_the_upgrader(new_node, store, args, short_tmp):
    disk = short_tmp / "disk"
    disk.mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk])
    node = new_node("full", config={"state_dir": disk / "state"})
    node.ok(START, **args)
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(32 << 20))
    aborted = node.ok(ABORT, **args | {"upgrader": short_tmp / "absent"})
    assert ("set directly" in str(aborted.warnings), store.v2_ready) == (True, True)


def test_the_source_version(store, refusal):
    for version, words in ("v2.6.4", "is v2.6.4"), ("v3.0.0", "below 3"), ("master", "unknown"):
        store.set_v2(VERSION, version)
        assert words in refusal(CHECK)
        assert words in refusal(START)
    store.clear()
    for fun in CHECK, START, ABORT:
        assert "no Calico 2 cluster" in refusal(fun)


def test_ready_is_set_only_on_request(node, store, args, refusal):
    # Calico takes anything but "true" for false.
    for value in "True", "false":
        store.set_v2(READY, value)
        assert "CALICO IS LOCKED" in refusal(CHECK)
    assert "CALICO IS LOCKED" in refusal(START)
    unlocked = check_contract(node, CHECK, "calico", store.snapshot, unlock=True, **args)
    assert unlocked.changes == {"v2_ready": {"old": False, "new": True}}


def test_a_failed_dry_run_returns_its_report(node, store, args, refusal):
    store.set_v2("/calico/v1/ipam/v4/pool/broken", "{}")
    assert "Failed to validate" in refusal(CHECK, "exit_status")
    assert "pool/broken" in node.call(CHECK, **args).data["runs"][0]["reports"]["conversionerrors"]


@pytest.mark.parametrize(
    ("faults", "commands", "words"),
    [
        ({"start:validated": "fail"}, ["start"], "Failed to validate"),
        ({"start:stored": "fail"}, ["start"], "Some v3 data remains"),
        ({"start:locked": "crash"}, ["start", "abort"], "exit status 2"),
        ({"start:begun": "lie"}, ["start"], "reported success, but"),
        ({"start:locked": "lie"}, ["start", "abort"], "reported success, but"),
        ({"start:stored": "lie"}, ["start", "abort"], "left out 1 of the IPAM blocks"),
        ({"start:stored": "quit"}, ["start", "abort"], "did not say"),
        ({"start:locked": "fail", "abort:begun": "fail"}, ["start", "abort"], "IMPORTANT NOTE"),
        ({"start:locked": "crash", "abort:begun": "lie"}, ["start", "abort"], "exit status 2"),
    ],
)
def test_a_failed_start_ends_unlocked(node, store, upgrader, args, refusal, faults, commands, words):
    upgrader.inject(faults)
    failed = node.call(START, **args)
    assert failed.result is False
    assert words in failed.comment and "aborted, and Calico is unlocked" in failed.comment
    assert (store.phase, store.v2_ready) == ("aborted", True)
    assert failed.changes["phase"]["new"] == "aborted"
    assert ("set directly" in str(failed.warnings)) == ("abort:begun" in faults)
    refusal(COMPLETE)
    assert upgrader.commands == [each["command"] for each in failed.data["runs"]] == commands


@pytest.mark.parametrize("fault", ["fail", "lie"])
def test_a_failed_complete_says_so_and_can_be_repeated(node, store, upgrader, args, fault):
    node.ok(START, **args)
    upgrader.inject({"complete:begun": fault})
    failed = node.call(COMPLETE, **args)
    assert (failed.result, "CALICO IS STILL LOCKED" in failed.comment, store.phase) == (
        False,
        True,
        "started",
    )
    upgrader.inject({"complete:done": "crash"})
    assert "exit status 2" in node.ok(COMPLETE, **args).warnings[0]
    assert (store.phase, store.v3_ready) == ("completed", True)


def test_a_start_that_no_longer_holds_is_not_completed(node, store, args, refusal):
    node.ok(START, **args)
    for value in "true", "false":
        store.set_v2(READY, value)
        assert "may be stale" in refusal(COMPLETE)
    store.delete_v3(INFO)
    assert "is gone" in refusal(COMPLETE)


def test_nothing_starts_without_the_upgrader_or_the_backup(node, store, args, short_tmp):
    before, absent = store.snapshot(), {"upgrader": short_tmp / "absent"}
    for fun in CHECK, START:
        assert node.call(fun, **args | absent).code == "not_found"
        assert node.call(fun, test=True, **args | absent).result is None
    assert "cannot save" in node.call(START, backup_dir=f"{args['config']}/folder", **args).comment
    assert store.snapshot() == before


def test_a_record_of_a_newer_format_is_refused(store, refusal):
    store.put_v3(RECORD, {"format": 2, "phase": {}})
    for fun in CHECK, START, COMPLETE, ABORT:
        assert "upgrade saltbridge" in refusal(fun, "corrupt")


def test_the_states_through_salt(node, store, args, short_tmp):
    shared = "".join(f"\n    - {key}: {value}" for key, value in args.items())
    sls = f"""
ready:
  saltbridge.calico_migration_ready:{shared}
nothing to abort:
  saltbridge.calico_migration_aborted:{shared}
started:
  saltbridge.calico_migration_started:{shared}
    - require: [saltbridge: ready]
completed:
  saltbridge.calico_migration_completed:{shared}
    - require: [saltbridge: started]
healthy:
  saltbridge.calico_healthy:
    - config: {write_config(short_tmp / "v3.cfg", **store.spec)}
    - checks: datastore
    - require: [saltbridge: completed]
"""
    states = Minion(short_tmp / "minion", node.socket).apply(sls)
    assert (len(states), states.failed, states.changed) == (5, {}, {"started", "completed"})
    assert store.v3_ready


def test_a_member_without_a_leader_is_passed_over(node, store, args, netns):
    with Etcd(netns) as cut_off:
        cut_off.lose_quorum()
        write_config(Path(args["config"]), 1, etcdEndpoints=f"{store.etcd.url},{cut_off.url}")
        assert node.ok(START, **args).changes
        assert node.ok(ABORT, **args).changes
