"""Compiling and applying a slot, by each series of real Salt."""

import json
from types import SimpleNamespace

import pytest

from rig.salt import Minion

IMAGES = {
    f"kubernetes_{name}_image": "example.com/node:1" for name in ("kubelet", "calico", "calico_calicoctl")
}
PILLAR = {
    "saltbridge": {"overrides": IMAGES},
    "kube_node": {"calico_node": {"name": "calico-node"}},
    "kube_upgrade": {"deferred": ["kubelet", "calico_health", "calico_node"]},
}


@pytest.fixture
def minion(short_tmp, series):
    return Minion(short_tmp, short_tmp / "unused.sock", series)


@pytest.fixture
def calls(load, minion):
    """salt-call takes the place of the master's transport."""
    module = load("rollout.calls")

    def send(_target, function, _args, kwargs, _limits):
        words = [f"{key}={json.dumps(value)}" for key, value in kwargs.items()]
        return {"minion": module.Reply(json.loads(minion.run(function, *words).stdout)["local"])}

    return module.Calls(SimpleNamespace(send=send), 30)


@pytest.fixture
def compile_slot(load, calls):
    slot = load("rollout.settings").Slot
    return lambda sls, *exclude: calls.compile("minion", slot([sls], list(exclude), 60), PILLAR)


def test_what_a_deferred_state_would_require_can_be_excluded(compile_slot):
    compile_slot("kube_node", {"sls": "kube_node.binaries"}, {"id": "kube_node calicoctl"})
    compile_slot("kube_node", {"id": "kube_node kubelet"}, {"id": "kube_node calico-node"})


def test_a_missing_requisite_is_refused(compile_slot, minion, load):
    minion.write("a:\n  test.nop:\n    - require:\n      - test: mistyped\n", "site")
    with pytest.raises(load("rollout.errors").RolloutError, match="mistyped"):
        compile_slot("site")


def test_a_command_that_fails_shows_what_it_printed(calls, minion, load):
    # Each prints its own name backwards, which no quoting of the command could show.
    def command(name, more="exit 3", **args):
        line = f"echo {name[::-1]} | rev >&2; {more}"
        return {"cmd.run": [{"name": line}, *({key: value} for key, value in args.items())]}

    states = {
        "plain": command("plain", "seq 100; exit 3"),
        "checked": command("checked", "true", check_cmd=["false"]),
        "retried": command("retried", retry={"attempts": 2, "interval": 0}),
        "stateful": command("stateful", "echo changed=yes; exit 3", stateful=True),
        "mute": command("mute", "echo changed=no; exit 3", stateful=True),
    }
    minion.write(json.dumps(states), "site")
    with pytest.raises(load("rollout.errors").RolloutError) as failure:
        calls.apply("minion", load("rollout.settings").Slot(["site"], [], 60), {}, {})
    lines = str(failure.value).splitlines()
    assert {"plain", "checked", "retried", "stateful"} <= set(lines), lines
    assert "mute: it failed, and only the minion's log may say why" in lines


def test_a_highstate_gives_the_new_version_only_to_the_states_that_a_rollout_has_applied(minion):
    image = "salt['kube_node.images']().kubernetes_kubelet_image.value"
    for name in "server", "packages":
        minion.write(f"{name}:\n  test.nop:\n    - name: {{{{ {image} }}}}\n", name)
    saved = {
        "held": {"files": ["kubelet"], "values": {"kubernetes_kubelet_image": "present:1"}},
        "moved": {"first_control": {"sls": ["server"], "overrides": {"kubernetes_kubelet_image": "new:1"}}},
    }
    pillar = json.dumps({"saltbridge": {"overrides": IMAGES, "saved": saved}})
    done = minion.run("state.show_low_sls", "server,packages,kube_node.binaries", f"pillar={pillar}")
    server, packages, kubelet = json.loads(done.stdout)["local"]
    assert (server["name"], packages["name"]) == ("new:1", "present:1")
    assert (kubelet["image"], kubelet["unless"]) == ("present:1", [{"fun": "test.true"}])
