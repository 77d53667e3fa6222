"""Follows "Operate an application on several minions" on a real master with three nodes."""

import contextlib
import re
import shlex

import pytest

from rig import images
from rig.daemon import Client
from rig.manual import DOCS, blocks, shows
from rig.master import Master
from rig.node import Node
from rig.process import run, wait_until
from rig.registry import Registry

PAGE = blocks(DOCS / "how-to/operate-an-application.md")
EVENTS = blocks(DOCS / "how-to/react-to-events.md")
CONF = "/etc/shop/shop.conf"
UNIT = "[Service]\nExecStart=/opt/shop/serve\n[Install]\nWantedBy=multi-user.target\n"
SERVE = "#!/bin/sh\necho {version} $(cat /etc/shop/shop.conf) >/run/serving\nwhile sleep 60; do :; done\n"
SURVEY = "find /opt /etc -printf '%p %y %m %U %l\\n' -type f -exec cksum {} + | sort"


class PreparedMaster(Master):
    """Has the files of the page, and those of the beacon and its reactor."""

    def localize(self, text):
        for path, folder in ("/srv/salt", self.files), ("/srv/pillar", self.pillar):
            text = text.replace(path, str(folder))
        return text

    def _start(self):
        saved = {found[1]: text for _, text in PAGE + EVENTS if (found := re.match(r"# (/\S+)\n", text))}
        (self.folder / "master.d").mkdir(exist_ok=True)
        (self.folder / "master.d/saltbridge.conf").write_text(saved.pop("/etc/salt/master.d/saltbridge.conf"))
        super()._start()
        (self.files / "reactor").mkdir()
        for path, text in saved.items():
            (self.folder / self.localize(path)).write_text(text.replace("interval: 10", "interval: 2"))
        (self.files / "top.sls").write_text("base: {'*': [shop]}")
        (self.pillar / "top.sls").write_text("base: {'*': [beacon, shop]}")
        (self.pillar / "shop.sls").write_text("{}")

    def shell(self, script):
        programs = {"salt": ["--timeout=120"], "salt-run": []}
        functions = [
            f'{name}() {{ {shlex.join(map(str, self.command(name, *flags)))} "$@"; }}\n'
            for name, flags in programs.items()
        ]
        return run(["bash", "-ec", "".join(functions) + self.localize(script)], timeout=1200).stdout


def publish(registry, version, conf):
    files = [
        images.file("opt/shop/serve", SERVE.format(version=version)),
        images.file("opt/shop/report", "#!/bin/sh\necho Counting\necho Orders today: 42\n"),
        images.file(CONF[1:], conf, mode=0o644),
        images.file("etc/systemd/system/shop.service", UNIT, mode=0o644),
    ]
    registry.push(f"shop:{version}", images.busybox(files))


@pytest.fixture
def fleet(lan):
    with contextlib.ExitStack() as stack:
        registry = stack.enter_context(Registry(lan, host=lan.address))
        for version, conf in ("1", "one\n"), ("2", "two\n"), ("2.1", "two\n"):
            publish(registry, version, conf)
        master = stack.enter_context(PreparedMaster(lan))
        nodes = [stack.enter_context(Node(lan, f"web{number}", salt="3008")) for number in (1, 2, 3)]
        nodes[0].start_containerd()
        for node in nodes:
            node.start_saltbridge({"registries": {"registry.example.com": {"mirrors": registry.url}}})
        master.enrol(*nodes)
        master.shell("salt '*' saltutil.sync_all")
        yield master, registry, nodes


@pytest.mark.full
def test_the_life_of_an_application(fleet):
    master, registry, nodes = fleet
    nodes[2].write(CONF, "written before saltbridge came")
    before = [node.sh(SURVEY) for node in nodes]

    def all_serve(text):
        wait_until(lambda: [node.sh("cat /run/serving").strip() for node in nodes] == [text] * 3, text)

    def is_repaired():
        drifted = Client(nodes[1].socket).ok("inventory", drifted=True).data["files"]
        return not drifted and master.salt("web2", "saltutil.is_running", "state.*") == {"web2": []}

    for language, text in PAGE:
        if language == "sh":
            requests, output = len(registry.requests()), master.shell(text)
        elif language == "text":
            assert shows(output, text), output
        if language == "sh" and "for version" in text:
            all_serve("2.1 two")
        if language == "sh" and "web2,web3" in text:
            all_serve("2 two")
            assert len(registry.requests()) == requests
        if language == "sh" and "file.append" in text:
            assert "Wrote 1 lines" in output
            wait_until(is_repaired, "the reactor's repair", timeout=300)
            assert nodes[1].sh(f"cat {CONF}").strip() == "two"

    assert [node.sh(SURVEY) for node in nodes] == before
    assert {node.unit("shop", "LoadState") for node in nodes} == {"not-found"}
