"""Dry runs of states on a node that lacks what earlier states will install."""

import pytest


@pytest.mark.parametrize(
    ("fun", "args"),
    [
        ("install_hook", {"command": "/bin/true", "requires": "not-yet"}),
        ("install_hook", {"command": "/opt/not-yet", "requires": "not-yet"}),
        ("add_redirect", {"destination": "192.0.2.1", "port": 80, "to_port": 81, "to_interface": "not-yet"}),
    ],
)
def test_a_state_foresees_what_a_function_misses(client, fun, args):
    foreseen = client.call(fun, "rehearsed", test=True, envelope={"state": "rehearsed"}, **args)
    assert foreseen.result is None, foreseen
    failed = client.call(fun, "rehearsed", test=True, **args)
    assert failed.result is False and "not-yet" in failed.comment, failed
