"""Requisites through real Salt. The minion runs outside the node, and reaches its daemon's socket."""

import json
from typing import NamedTuple

from rig.salt import Minion

PARALLEL = {"parallel": True}


class Case(NamedTuple):
    """A service and its settings file. With `later`, it also listens to a state that comes after it."""

    requisite: str
    service: dict | None = None
    file: dict | None = None
    enabled: bool = True
    restart_on: bool = False
    later: str | None = None
    retry: bool = False
    restarts: int = 1


CASES = {
    "watch-in": Case("watch_in"),
    "watch-any-and-restart-on": Case("watch_any", restart_on=True),
    "watch-and-own-changes": Case("watch", enabled=False),
    "watch-parallel": Case("watch", PARALLEL),
    "watch-both-parallel": Case("watch", PARALLEL, PARALLEL, enabled=False),
    "listen-and-own-changes": Case("listen", enabled=False),
    "listen-in-and-restart-on": Case("listen_in", restart_on=True),
    "listen-parallel-and-restart-on": Case("listen", PARALLEL, restart_on=True),
    "listen-then-no-change": Case("listen", restart_on=True, later="same"),
    "listen-then-a-change": Case("listen", restart_on=True, later="changed", restarts=2),
    "listen-parallel-then-no-change": Case("listen", PARALLEL, restart_on=True, later="same"),
    "listen-parallel-then-a-change": Case("listen", PARALLEL, restart_on=True, later="changed", restarts=2),
    "watch-retry": Case("watch", retry=True),
    "watch-parallel-retry": Case("watch", PARALLEL, retry=True),
    "listen-parallel-retry": Case("listen", PARALLEL, retry=True),
}


def managed(host, unit, name, content, **more):
    # Through the node's overlay, since Salt resolves the links in /proc.
    return {"file.managed": arguments(name=f"{host.root}{unit.dir}/{name}", contents=content, **more)}


def arguments(**values):
    return [{key: value} for key, value in values.items()]


def states_for(host, name, case, unit):
    file, service = dict(case.file or {}), {"name": unit.name, "stable_for": 0, **(case.service or {})}
    if case.requisite.endswith("_in"):
        file[case.requisite] = [{"saltbridge": name}]
    else:
        service[case.requisite] = [{"file": f"{name}-file"}]
    if case.restart_on:
        service["restart_on"] = f"{unit.dir}/settings"
    if case.retry:
        # The first probe after the restart cancels its own job, and all others pass.
        job = f"saltbridge jobs | grep '{unit.name}.* running' | cut -d ' ' -f 1"
        script = f"cd {unit.dir}; [ $(wc -l <starts) = 1 ] || ! mkdir probed || saltbridge cancel $({job})"
        service["probe"] = {"command": ["sh", "-c", script], "timeout": 60}
        service["retry"] = {"attempts": 2, "interval": 0}
    later = {}
    if case.later:
        service["listen"].append({"file": f"{name}-later"})
        later[f"{name}-later"] = managed(host, unit, "later", case.later, require=[{"saltbridge": name}])
    return {
        f"{name}-file": managed(host, unit, "settings", "new", **file),
        name: {"saltbridge.service_ready": arguments(**service)},
        **later,
    }


def restarts(run, case):
    return sum("restarted" in run.get(name, {}).get("changes", {}) for name in (case, f"listener_{case}"))


def prepare(host, client, make_unit, cases):
    """Returns a running unit for each case, and the formula that changes their settings."""
    units, states = {name: make_unit() for name in cases}, {}
    host.run(["systemctl", "enable", *(unit.name for name, unit in units.items() if cases[name].enabled)])
    for name, unit in units.items():
        settings = unit.write("settings", "old\n")
        unit.write("later", "same\n")
        client.ok("ensure_service", unit.name, enable=cases[name].enabled, restart_on=settings, stable_for=0)
        states |= states_for(host, name, cases[name], unit)
    return units, states


def as_sls(states):
    return "#!json\n" + json.dumps(states)


def test_each_requisite_restarts_exactly_once(host, client, make_unit, short_tmp, series):
    minion = Minion(short_tmp / "minion", host.socket, series)
    units, states = prepare(host, client, make_unit, CASES)
    sls, wanted = as_sls(states), {name: case.restarts for name, case in CASES.items()}

    predicted = minion.apply(sls, test=True)
    assert not predicted.failed
    assert {name: restarts(predicted, name) for name in CASES} == dict.fromkeys(CASES, 1)
    assert {unit.starts for unit in units.values()} == {1}

    applied = minion.apply(sls)
    assert not applied.failed
    assert {name: restarts(applied, name) for name in CASES} == wanted
    assert applied["watch-and-own-changes"]["changes"]["enabled"] is True
    for name in "watch-retry", "watch-parallel-retry", "listener_listen-parallel-retry":
        assert "canceled" in applied[name]["comment"]

    again = minion.apply(sls)
    assert (again.failed, again.changed) == ({}, set())
    assert {name: unit.starts - 1 for name, unit in units.items()} == wanted


def test_a_watch_fires_for_a_parallel_state_that_was_held_back(host, client, make_unit, short_tmp):
    minion = Minion(short_tmp / "minion", host.socket, config={"state_max_parallel": 1})
    units, states = prepare(host, client, make_unit, {"held": Case("watch", PARALLEL)})
    # The only slot stays taken until Salt is past the service.
    done = short_tmp / "done"
    hog = {"cmd.run": arguments(name=f"until [ -e {done} ]; do sleep 0.02; done", **PARALLEL)}
    release = {"file.touch": arguments(name=str(done))}

    applied = minion.apply(as_sls({"hog": hog, **states, "release": release}))
    assert (applied.failed, restarts(applied, "held"), units["held"].starts) == ({}, 1, 2)
