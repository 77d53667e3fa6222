"""The migration when the daemon, the lock or etcd is lost, and with two control nodes."""

import contextlib
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig.calico import ABORT, CHECK, COMPLETE, LOCK, READY, START, Datastore, Upgrader, write_config
from rig.daemon import Daemon
from rig.etcd import Etcd
from rig.process import scratch, wait_until


def wait_dead(pid):
    def dead():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    wait_until(dead, "the upgrader to die")


@contextlib.contextmanager
def held_start(netns):
    """A start with a short lease that has locked Calico, on an etcd and a daemon of its own."""
    with scratch() as folder, Etcd(netns) as etcd, Daemon(folder / "first", prefix=netns.prefix) as node:
        store, upgrader = Datastore(etcd), Upgrader(folder)
        store.seed_v2()
        args = {"upgrader": upgrader.path, "config": write_config(folder / "calicoctl.cfg", **store.spec)}
        upgrader.inject({"start:locked": "hold"})
        with contextlib.closing(node.begin(START, lock_ttl=8, **args)) as pending:
            pid = upgrader.wait_held()
            yield SimpleNamespace(folder=folder, store=store, node=node, args=args, pending=pending, pid=pid)


@pytest.fixture(scope="module")
def abandoned(netns):
    """An abort from a second node, after the first has died with the lock."""
    with held_start(netns) as start, Daemon(start.folder / "second", prefix=netns.prefix) as other:
        start.node.kill()
        with contextlib.closing(other.begin(ABORT, **start.args)) as pending:
            yield start.store, pending


@pytest.fixture(scope="module")
def silenced(netns):
    with held_start(netns) as start:
        os.kill(start.store.etcd.process.pid, signal.SIGSTOP)
        yield start
        os.kill(start.store.etcd.process.pid, signal.SIGCONT)


# These wait out leases, which they do while the other tests run.
pytestmark = pytest.mark.usefixtures("abandoned", "silenced")


@pytest.fixture
def node(new_node):
    return new_node("first")


@pytest.fixture
def hold(node, upgrader, args):
    """Begins a call, and returns it with the upgrader's process id once that is at `point`."""

    def begin(fun, point, **more):
        upgrader.inject({point: "hold"})
        return node.begin(fun, **args | more), upgrader.wait_held()

    return begin


@pytest.fixture
def crash(node, hold):
    def kill_at(fun, point, **more):
        pending, pid = hold(fun, point, **more)
        node.kill()
        wait_dead(pid)
        pending.close()
        return pending

    return kill_at


@pytest.mark.parametrize("point", ["validated", "locked", "stored", "done"])
def test_a_restarted_daemon_undoes_its_start(node, store, args, crash, point):
    pending = crash(START, f"start:{point}", lock_ttl="1h")
    assert (store.phase, store.v2_ready) == ("starting", point == "validated")
    node.start()
    wait_until(lambda: store.phase == "aborted", "the recovery")
    assert store.v2_ready
    resent = node.resend(pending).result()
    if point in ("validated", "locked"):
        assert (resent.result, store.phase) == (True, "started"), resent
    else:
        assert (resent.result, resent.code) == (False, "interrupted")
        assert "Calico is unlocked" in resent.comment and "ignore_v3_data" in resent.comment


@pytest.mark.parametrize("point", ["validated", "locked", "done"])
def test_another_node_carries_on_after_a_crash_in_start(node, new_node, store, args, crash, point):
    pending = crash(START, f"start:{point}")
    store.revoke_lock()
    other = new_node("second")
    refused = other.call(COMPLETE, **args)
    assert (refused.code, "CALICO IS LOCKED" in refused.comment) == ("refused", point != "validated")
    if point != "validated":
        assert "was interrupted" in other.call(CHECK, **args).comment
    if point == "done":
        undone = other.call(START, **args)
        assert (undone.result, "unlocked again" in undone.comment, store.v2_ready) == (False, True, True)
        assert undone.changes["v2_ready"] == {"old": False, "new": True}
        store.delete_v3("/calico/")
    other.ok(START, **args)

    # The first node comes back, and must not undo what is no longer its own.
    before = store.snapshot()
    assert node.start().resend(pending).result().result is True
    assert store.snapshot() == before
    other.ok(COMPLETE, **args)
    assert store.v3_ready


@pytest.mark.parametrize("point", ["begun", "done"])
@pytest.mark.parametrize("successor", ["same", "other"])
@pytest.mark.parametrize("fun", [COMPLETE, ABORT])
def test_a_crash_in_complete_or_abort(node, new_node, store, args, crash, fun, successor, point):
    node.ok(START, **args)
    pending = crash(fun, f"{fun.split('_')[1]}:{point}")
    if successor == "same":
        assert node.start().resend(pending).result().result is True
        assert store.phase == ("completed" if fun == COMPLETE else "aborted")
    else:
        store.revoke_lock()
        node = new_node("second")
        if point == "done":
            assert node.call(ABORT if fun == COMPLETE else COMPLETE, **args).code == "refused"
        node.ok(fun, **args)
    assert (store.v3_ready, store.v2_ready) == (fun == COMPLETE, fun == ABORT)


def test_after_a_doubtful_complete_the_only_way_is_forward(node, new_node, store, args, crash):
    node.ok(START, **args)
    crash(COMPLETE, "complete:done")
    store.revoke_lock()
    store.set_info(datastoreReady=False)
    other = new_node("second")
    assert "may have been in service" in other.call(ABORT, **args).comment
    for fun in CHECK, START, COMPLETE:
        other.ok(fun, **args)
    assert (store.phase, store.v3_ready) == ("completed", True)


def test_a_node_that_marks_half_a_copy_as_ready_completes_nothing(new_node, store, args, crash):
    crash(START, "start:locked")
    store.revoke_lock()
    store.set_info(calicoVersion="v3.1.3", datastoreReady=True)
    other = new_node("second")
    for fun in CHECK, START, COMPLETE:
        refused = other.call(fun, **args)
        assert (refused.code, refused.data["phase"]) == ("refused", "starting")
        assert "CALICO IS LOCKED" in refused.comment


def test_an_unlock_that_was_not_recorded_is_reported_after_a_crash(node, store, args, crash):
    store.set_v2(READY, "false")
    pending = crash(ABORT, "abort:done")
    resent = node.start().resend(pending).result()
    assert (resent.result, resent.changes) == (True, {"v2_ready": {"old": False, "new": True}})


def test_a_daemon_killed_between_the_steps(node, store, upgrader, args):
    for fun in CHECK, START, COMPLETE:
        node.ok(fun, **args)
        node.kill()
        assert node.start().ok(fun, **args).changes == {}
    assert upgrader.commands == ["dry-run", "dry-run", "start", "complete"]


def test_the_child_of_a_wrapper_dies_with_the_daemon(store, upgrader, crash, short_tmp):
    wrapper = short_tmp / "wrap $(per); x"
    wrapper.write_text(f'#!/bin/sh\n{upgrader.path} "$@"\nexit $?\n')
    wrapper.chmod(0o755)
    crash(START, "start:locked", upgrader=wrapper)
    assert store.pairs_v3("/calico/") == []


def test_a_second_caller_waits_and_finds_the_work_done(new_node, store, upgrader, args, hold):
    first, _ = hold(START, "start:locked")
    other = new_node("second")
    late = other.fails_late(ABORT, saying="the migration's lock", **args)
    assert (late.code, store.v2_ready) == ("timeout", False)
    second = other.begin(START, **args)
    second.wait_for_progress("waiting for the migration's lock")
    upgrader.resume()
    assert first.result().changes["phase"]["new"] == "started"
    found = second.result()
    assert (found.result, found.changes) == (True, {})
    assert upgrader.commands == ["start"]


def test_callers_at_one_instant_migrate_once(new_node, store, upgrader, args):
    nodes = [new_node(name) for name in "abc"]
    for fun in START, COMPLETE:
        results = [pending.result() for pending in [node.begin(fun, **args) for node in nodes]]
        assert [result.result for result in results] == [True] * 3, results
        assert sum(bool(result.changes) for result in results) == 1
    assert upgrader.commands == ["start", "complete"]


@pytest.mark.parametrize("event", ["revoke", "delete", "cancel", "stop"])
def test_an_interrupted_upgrader_is_killed_and_calico_unlocked(node, store, hold, event):
    pending, pid = hold(START, "start:locked")
    {
        "revoke": store.revoke_lock,
        "delete": lambda: store.delete_v3(LOCK),
        "cancel": lambda: node.call("cancel", pending.id),
        "stop": node.stop,
    }[event]()
    wait_dead(pid)
    if event != "stop":
        failed = pending.result()
        assert failed.code == ("canceled" if event == "cancel" else "conflict")
        assert "Calico is unlocked" in failed.comment
    pending.close()
    assert (store.phase, store.v2_ready) == ("aborted", True)


def test_the_lock_of_a_dead_node_expires(abandoned):
    store, pending = abandoned
    assert pending.result().result is True
    assert (store.phase, store.v2_ready, store.pairs_v3(LOCK)) == ("aborted", True, [])


def test_a_silent_etcd_kills_the_upgrader_and_the_failure_is_loud(silenced):
    wait_dead(silenced.pid)
    failed = silenced.pending.result()
    assert failed.comment.startswith("CALICO MAY STILL BE LOCKED")
    assert "v2_ready" not in failed.data and Path(failed.data["backup"]).exists()
    os.kill(silenced.store.etcd.process.pid, signal.SIGCONT)
    assert not silenced.store.v2_ready
    silenced.node.ok(ABORT, **silenced.args)
    assert silenced.store.v2_ready
