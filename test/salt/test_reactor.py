"""The manual's reactor and the fleet's table, on a real master with running minions."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from rig import images
from rig.daemon import Daemon
from rig.manual import DOCS, blocks, shows
from rig.master import QUICK_START, Master
from rig.process import Process, run, wait_until
from rig.salt import salt_call

EXAMPLES = {
    re.match(r"# (\S+)", text)[1]: text
    for language, text in blocks(DOCS / "how-to/react-to-events.md")
    if language == "yaml"
}
APP = """
tool:
  saltbridge.extracted:
    - name: {{ grains['folder'] }}/tool
    - image: {{ grains['image'] }}
    - source: /tool
"""


class ReactingMaster(Master):
    def _start(self):
        (self.folder / "master.d").mkdir()
        (self.folder / "master.d/saltbridge.conf").write_text(EXAMPLES["/etc/salt/master.d/saltbridge.conf"])
        super()._start()
        (self.files / "reactor").mkdir()
        (self.files / "reactor/repair.sls").write_text(EXAMPLES["/srv/salt/reactor/repair.sls"])
        (self.files / "top.sls").write_text("base: {'*': [app]}")
        (self.files / "app.sls").write_text(APP)
        (self.pillar / "top.sls").write_text("base: {'*': [beacon]}")
        (self.pillar / "beacon.sls").write_text(EXAMPLES["/srv/pillar/beacon.sls"].replace(": 10", ": 1"))

    def runner(self, *words):
        return run(self.command("salt-run", *words)).stdout


@contextlib.contextmanager
def running_minion(master, folder, daemon, grains):
    config = {
        "master": master.lan.address,
        "id": "web1",
        "root_dir": folder / "root",
        "sock_dir": "/sock",
        "acceptance_wait_time": 1,
        "log_level": "info",
        "saltbridge": {"socket": daemon.socket},
        "grains": grains,
        **QUICK_START,
    }
    (folder / "minion").write_text(json.dumps(config, default=str))
    command = [*master.lan.prefix, Path(salt_call(master.series)).with_name("salt-minion"), "-c", folder]
    with Process(command, folder / "minion.log") as minion:
        minion.wait_for(lambda: "Minion is ready" in minion.output(), "the minion", timeout=300)
        yield minion


@pytest.mark.parametrize("series", ["3008", pytest.param("3006", marks=pytest.mark.full)])
def test_a_reactor_repairs_drift_and_the_table_shows_the_rest(lan, short_tmp, series):
    tool = short_tmp / "tool"
    image = f"oci:{images.Image([images.file('tool', 'text')]).write_layout(short_tmp / 'layout')}"
    with (
        ReactingMaster(lan, series) as master,
        Daemon(short_tmp / "daemon", {"runtime": "docker"}) as daemon,
        Process(master.command("salt-run", "state.event", "salt/beacon/*"), short_tmp / "events") as bus,
        running_minion(master, short_tmp, daemon, {"folder": short_tmp, "image": image}) as minion,
    ):

        def sent(tag):
            lines = [line.split("\t") for line in bus.output().splitlines() if "\t" in line]
            return [json.loads(data) for name, data in lines if name == f"salt/beacon/web1/saltbridge/{tag}"]

        master.salt("web1", "saltutil.sync_all")
        master.salt("web1", "state.apply")
        assert tool.read_text() == "text"
        tool.write_text("edited")
        minion.wait_for(lambda: tool.read_text() == "text", "the reactor's repair")
        wait_until(lambda: sent("drift/cleared"), "the event of the repair")
        assert [event["owners"] for event in sent("drift/found")] == [["tool"]]
        jids = [job["jid"] for job in daemon.ok("jobs").data["jobs"]]
        assert len(set(jids)) == 2 and all(re.fullmatch(r"\d{20}", jid) for jid in jids)

        call = ["saltbridge.extract", tool, f"image={image}", "source=/missing", "bg=True"]
        done = run(master.command("salt", "-G", "saltbridge_runtime:docker", "--show-jid", "-t", "60", *call))
        [event] = wait_until(lambda: sent("job/failed"), "the event of the job's end")
        assert f"jid: {event['jid']}" in done.stdout and event["job"] in done.stdout

        key = master.folder / "root/etc/salt/pki/master/minions/web1"
        run(["cp", "--preserve", key, key.with_name("web2")])  # a minion that is off
        master.runner("saltutil.sync_runners")
        table = master.runner("saltbridge.fleet", "wait=3")
        rows = f"""daemon {daemon.ok("ping").data["version"]} 1 web1
            {tool} oci:… 1 web1
            ! failed jobs 1 job 1 web1
            ! no answer silent 1 web2
            Minions: 2. Marked with !: 2."""
        assert shows(table, rows) and table.split()[0] == "WHAT", table
