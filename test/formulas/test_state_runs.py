"""How a rollout applies states on a minion that may be busy with others."""

from types import SimpleNamespace

import pytest

HIGHSTATE = {"fun": "state.highstate", "pid": 7, "jid": "20260101000000000000"}


def test_a_highstate_that_overlaps_a_node_is_waited_for_and_its_work_checked(site):
    site.world.busy = {"cmp1"}
    site.upgrade()
    assert site.did("confirm", "await", "uncordon cmp1")[2:6] == [
        "cmp1 confirm",
        "cmp1 await_state_runs",
        "cmp1 confirm",
        "ctl1 uncordon cmp1",
    ]


def test_a_slot_waits_for_another_state_run_outside_salts_queue(load, monkeypatch):
    state = load("salt.modules.state")
    monkeypatch.setattr(state, "__salt__", {"saltutil.is_running": lambda _: [HIGHSTATE]}, raising=False)
    monkeypatch.setattr(state, "__opts__", {}, raising=False)
    answers = [state.running(), {"result": True}, {"a_|-b_|-c_|-d": {"result": True, "changes": {"e": 1}}}]
    calls, sent, changes = load("rollout.calls"), [], {}

    def send(_target, function, _args, kwargs, _limits):
        sent.append((function, kwargs.get("queue")))
        return {"cmp1": calls.Reply(answers.pop(0))}

    calls.Calls(SimpleNamespace(send=send), 30).run_states("cmp1", "state.sls", {}, changes, 60)
    assert sent == [("state.sls", False), ("rollout_node.await_state_runs", None), ("state.sls", False)]
    assert changes == {"b": {"e": 1}}


def test_the_wait_for_another_state_run_ends_with_it_or_at_its_deadline(load, monkeypatch):
    module, running = load("rollout_node"), [[HIGHSTATE], [], [HIGHSTATE]]
    monkeypatch.setattr(module, "__salt__", {"saltutil.is_running": lambda _: running.pop(0)}, raising=False)
    assert (module.await_state_runs()["result"], len(running)) == (True, 1)
    with pytest.raises(module.CommandExecutionError, match=r"state\.highstate .* has not ended"):
        module.await_state_runs(0)


def test_exclusions_reach_salt_as_it_reads_them(load):
    install = {"exclude": ["kube_node.calico", {"id": "kube_node a, b"}, {"sls": ["c", "d"]}]}
    pillar = {"control": "ctl*", "exclude": "old.*, older", "slots": {"install": install}}
    exclude = load("rollout.settings").Settings("kubernetes", pillar).not_installed
    assert [next(iter(rule.values())) for rule in exclude] == [
        *("old.*", "older", "kube_node.calico", "kube_node a, b", "c", "d")
    ]
    files = {"birdcl": {"part": "calico"}, "a, b": {"part": "binaries"}, "kubelet": {"part": "binaries"}}
    assert list(load("kube_upgrade_node")._included(files, exclude)) == ["kubelet"]
