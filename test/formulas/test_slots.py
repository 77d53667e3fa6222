"""Preflight's compilation of a slot, by each series of real Salt."""

import json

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
def compile_slot(load, minion):
    """salt-call takes the place of the master's transport."""

    def publish(_target, function, args):
        words = [f"{key}={json.dumps(value)}" for key, value in args.items()]
        return {"minion": json.loads(minion.run(function, *words).stdout)["local"]}

    fleet = load("kube_upgrade.fleet").Fleet("")
    fleet._publish = publish
    slot = load("kube_upgrade.settings").Slot
    return lambda sls, *exclude: fleet.compile("minion", slot([sls], list(exclude)), PILLAR)


def test_what_a_deferred_state_would_require_can_be_excluded(compile_slot):
    compile_slot("kube_node", {"sls": "kube_node.binaries"}, {"id": "kube_node calicoctl"})
    compile_slot("kube_node", {"id": "kube_node kubelet"}, {"id": "kube_node calico-node"})


def test_a_missing_requisite_is_refused(compile_slot, minion, load):
    minion.write("a:\n  test.nop:\n    - require:\n      - test: mistyped\n", "site")
    with pytest.raises(load("kube_upgrade.report").UpgradeError, match="mistyped"):
        compile_slot("site")
