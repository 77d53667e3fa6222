"""The beacon and the grains, loaded by each series of Salt. The test decides when the beacon looks."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from rig import images
from rig.pki import Authority
from rig.salt import salt_call

# For each line, it loads the beacons anew as a highstate does, and prints the events of one whole look.
DRIVER = """
import json, sys, threading
import salt.beacons, salt.config, salt.loader
opts = salt.config.minion_config(sys.argv[1])
opts["grains"] = {}
functions = salt.loader.minion_mods(opts, utils=salt.loader.utils(opts))
for line in sys.stdin:
    beacons, config = salt.beacons.Beacon(opts, functions), {"saltbridge": json.loads(line)}
    events = beacons.process(config, {})
    looks = [thread for thread in threading.enumerate() if thread.name == "saltbridge-beacon"]
    print(json.dumps(bool(looks)), flush=True)
    for look in looks:
        look.join()
    watcher = beacons.beacons.pack["__context__"].get("saltbridge.beacon.saltbridge")
    late = watcher.collect() if watcher else []
    sent = [[event["tag"].partition("/saltbridge/")[2], event["data"]] for event in events]
    print(json.dumps(sent + [[event.pop("tag"), event] for event in late]), flush=True)
"""


class Beacon:
    def __init__(self, process):
        self.process = process

    def begin(self, **settings):
        """Returns whether the look went on after Salt had its answer."""
        print(json.dumps([settings]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def events(self):
        events = json.loads(self.process.stdout.readline())
        assert len(dict(events)) == len(events), events
        return dict(events)

    def look(self, **settings):
        self.begin(**{"certificates": False, **settings})
        return self.events()


@pytest.fixture
def beacon(minion):
    for memory in minion.folder.rglob("saltbridge-beacon-*"):
        memory.unlink()
    command = [Path(salt_call(minion.series)).with_name("python"), "-c", DRIVER, minion.folder / "minion"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Beacon(process)


@contextlib.contextmanager
def frozen(daemon):
    os.kill(daemon.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(daemon.pid, signal.SIGCONT)


def test_each_change_is_sent_once(beacon, daemon, short_tmp):
    tool = short_tmp / "tool"
    image = f"oci:{images.Image([images.file('tool', 'text')]).write_layout(short_tmp / 'layout')}"
    daemon.ok("extract", tool, image=image, source="/tool")
    assert beacon.look() == {}

    for _ in range(2):  # the second edit follows the repair before the beacon has seen that
        tool.write_text("edited")
        found = beacon.look()["drift/found"]
        assert (found["count"], found["files"], found["owners"]) == (1, {str(tool): ["content"]}, [str(tool)])
        assert beacon.look() == {}
        daemon.ok("extract", tool, image=image, source="/tool")
    assert list(beacon.look()) == ["drift/cleared"]

    def in_background(source):
        job = daemon.ok("extract", tool, image=image, source=source, envelope={"async": True}).data["job"]
        daemon.call("wait", job)
        return job

    daemon.call("extract", tool, image=image, source="/missing")  # its caller knows
    jobs = {"job/failed": in_background("/missing"), "job/succeeded": in_background("/tool")}
    assert {tag: data["job"] for tag, data in beacon.look().items()} == jobs
    in_background("/tool")
    assert beacon.look(jobs="failed") == {}

    paths = [str(Authority(short_tmp / "pki").cert)]
    [fault] = beacon.look(certificates=paths, min_days=60)["certificates/found"]["faults"]
    assert (fault["where"], fault["kind"]) == (paths[0], "expiring")
    assert beacon.look(certificates=paths, min_days=61) == {}
    assert list(beacon.look(certificates=paths, min_days=7)) == ["certificates/cleared"]
    assert list(beacon.look(certificates=[f"{short_tmp}/missing"])) == ["error/certificates"]
    assert beacon.look(certificates=[f"{short_tmp}/missing"]) == {}

    [receipts] = daemon.state_dir.glob("install/receipts/*")
    receipts.write_text("{")
    assert list(beacon.look()) == ["error/drift"]

    with frozen(daemon):
        assert beacon.begin(certificates=False)
    assert beacon.events() == {}
    daemon.stop()
    assert beacon.look(drfit=True) == {}  # Salt refuses to run it
    assert (list(beacon.look()), beacon.look()) == (["daemon/down"], {})
    daemon.start()
    assert (list(beacon.look()), beacon.look()) == (["daemon/up"], {})


def test_the_grains_need_no_answer_from_the_daemon(minion, daemon):
    daemon.config["containerd_address"].touch()
    ping = daemon.restart().ok("ping").data
    with frozen(daemon):
        grains = minion.call("grains.items")
    assert {key: value for key, value in grains.items() if key.startswith("saltbridge")} == {
        "saltbridge_version": ping["version"],
        "saltbridge_runtime": "containerd",
        "saltbridge_node": os.uname().nodename.lower(),
    }
    # A runtime that has yet to start, as at a boot, is still the host's.
    daemon.config["containerd_address"].unlink()
    assert daemon.restart().ok("ping").data["runtime"] == "containerd"
