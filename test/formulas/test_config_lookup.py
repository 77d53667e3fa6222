"""The shortcut around config.get, which is slow for a key that is not set."""

import pytest

SET = {"saltbridge": {"socket": "/run/other"}}


def asked(load, opts=None, grains=None, pillar=None):
    """Returns the keys that reach config.get when the socket is looked up."""
    keys = []
    module = load("saltbridge_settings")
    functions = {"config.get": lambda key, _: keys.append(key)}
    vars(module).update(
        __salt__=functions, __opts__=opts or {}, __grains__=grains or {}, __pillar__=pillar or {}
    )
    module.get("socket")
    return keys


@pytest.mark.parametrize(
    "places",
    [
        {"opts": SET},
        {"grains": SET},
        {"pillar": SET},
        {"pillar": {"master": SET}},
        {"pillar": {"saltbridge": [SET["saltbridge"]]}},
    ],
)
def test_salt_is_asked_wherever_it_could_find_the_key(load, places):
    assert asked(load, **places) == ["saltbridge:socket"]


def test_salt_is_not_asked_for_a_key_that_is_set_nowhere(load):
    assert asked(load, opts={"saltbridge": {"events": True}}, pillar={"master": "salt.example"}) == []
