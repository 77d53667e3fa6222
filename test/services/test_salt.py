"""Requisites through real Salt. The minion runs outside the node, and reaches its daemon's socket."""

import json

from rig.salt import Minion

# Each case is the service's requisite, its other arguments, and whether it is enabled beforehand.
CASES = {
    "watch": ("watch", [], True),
    "watch-and-own-changes": ("watch", [], False),
    "watch-parallel": ("watch", [{"parallel": True}], True),
    "watch-and-restart-on": ("watch", None, True),
    "listen": ("listen", [], True),
    "listen-and-own-changes": ("listen", [], False),
    "listen-and-restart-on": ("listen", None, True),
}


def formula(host, units, content):
    states = {}
    for case, unit in units.items():
        requisite, extra, _ = CASES[case]
        settings = f"{unit.dir}/settings"
        # Through the node's overlay, since Salt resolves the links in /proc.
        states[f"{case}-file"] = {"file.managed": [{"name": f"{host.root}{settings}"}, {"contents": content}]}
        arguments = [{"name": unit.name}, {"stable_for": 0}, {requisite: [{"file": f"{case}-file"}]}]
        states[case] = {
            "saltbridge.service_ready": arguments + ([{"restart_on": settings}] if extra is None else extra)
        }
    return "#!json\n" + json.dumps(states)


def restarts(run, case):
    return sum("restarted" in run.get(name, {}).get("changes", {}) for name in (case, f"listener_{case}"))


def test_each_requisite_restarts_exactly_once(host, client, make_unit, short_tmp, series):
    minion = Minion(short_tmp / "minion", host.socket, series)
    units = {case: make_unit() for case in CASES}
    for case, unit in units.items():
        settings = unit.write("settings", "old\n")
        client.ok("ensure_service", unit.name, enable=CASES[case][2], restart_on=settings, stable_for=0)
    once = dict.fromkeys(CASES, 1)
    sls = formula(host, units, "new")

    predicted = minion.apply(sls, test=True)
    assert not predicted.failed
    assert {case: restarts(predicted, case) for case in CASES} == once
    assert {case: unit.starts for case, unit in units.items()} == once

    applied = minion.apply(sls)
    assert not applied.failed
    assert {case: restarts(applied, case) for case in CASES} == once
    assert applied["watch-and-own-changes"]["changes"]["enabled"] is True

    again = minion.apply(sls)
    assert (again.failed, again.changed) == ({}, set())
    assert {case: unit.starts for case, unit in units.items()} == dict.fromkeys(CASES, 2)
