"""Minions for the fleet's table. The daemon is a stand-in; the module and the runner are real."""

import importlib.util

from rig.process import REPOSITORY


def load(path):
    spec = importlib.util.spec_from_file_location("loaded", REPOSITORY / "states" / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


runner, module = load("_runners/saltbridge.py"), load("_modules/saltbridge_fleet.py")


def file(image, owner, digest="a", **more):
    digest = f"sha256:{digest * 64}"
    return {"image": image, "digest": digest, "owners": [owner], "drifted": False, **more}


def answer(files, releases=None, failed=0, cordon=None, group="", version="1.4.0", down=(), **arguments):
    """Returns what a minion sends whose daemon has these to tell, and fails the functions in `down`."""
    releases = {
        name: {"version": label, "content": label, "uninstalled": False}
        for name, label in (releases or {}).items()
    }
    data = {
        "ping": {"version": version, "node": "node"},
        "inventory": {"files": files},
        "releases": {"releases": releases},
        "jobs": {"jobs": [{}] * failed},
        "node_status": {"unschedulable": bool(cordon), "cordon_owner": cordon},
    }

    def function(name, *_):
        if name in down:
            return {"result": False, "code": "unavailable", "comment": "away", "data": {}}
        return {"result": True, "data": data[name]}

    module.__salt__ = {"saltbridge_bridge.function": function, "grains.get": lambda *_: group}
    return module.report(by="role", **arguments)


def table(answers, by=None):
    return runner._table(runner._rows(answers), len(answers), by)
