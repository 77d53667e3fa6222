import json
import subprocess

from rig.daemon import Daemon
from rig.master import Master
from rig.process import Process
from rig.salt import Minion
from rig.shelf import HeldRegistry


def test_progress_reaches_the_masters_event_bus(lan, short_tmp):
    with lan.entered():
        held = HeldRegistry()
    with held, Master(lan) as master, Daemon(short_tmp / "daemon", prefix=lan.prefix) as daemon:
        config = {
            "master": lan.address,
            "use_master_when_local": True,
            "acceptance_wait_time": 1,
            "saltbridge": {"socket": daemon.socket, "events": True},
        }
        minion = Minion(short_tmp / "minion", daemon.socket, config=config, prefix=lan.prefix)
        listen = master.command("salt-run", "state.event", "saltbridge/progress/*", "count=1")
        call = minion.command("saltbridge.extract", short_tmp / "tool", *held.words)
        with Process(listen, short_tmp / "events") as bus, subprocess.Popen(call) as caller:
            try:
                assert bus.wait(timeout=90) == 0, bus.output()
            finally:
                held.release()
            [(tag, event)] = [line.split("\t") for line in bus.output().splitlines() if "\t" in line]
    progress = json.loads(event)["data"]
    assert (tag, progress["function"]) == (f"saltbridge/progress/{progress['job']}", "extract")
    assert caller.returncode == 0
