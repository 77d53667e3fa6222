"""What each unit started with, hooks and redirects, on a node whose package is upgraded."""

from pathlib import Path

from rig import release
from rig.daemon import Client
from rig.node import Node
from rig.process import REPOSITORY
from rig.units import Unit, count_lines


def test_nothing_restarts_or_runs_again(lan):
    with Node(lan) as node:

        def install(program):
            node.write("/usr/bin/saltbridge", Path(program), 0o755)
            node.run(["systemctl", "restart", "saltbridge"])

        node.start_saltbridge()
        install(release.binary())
        client, unit = Client(node.socket), Unit(node)
        calls = [
            ("ensure_service", unit.name, {"restart_on": [unit.write("conf", "one")], "stable_for": 0}),
            ("install_hook", "prepare", {"command": "sh -c 'echo >>/srv/runs'", "environment": {"A": "1"}}),
            ("add_redirect", "proxy", {"destination": "198.51.100.254", "to_address": node.address}),
        ]

        def changes():
            return [client.ok(function, name, **args).changes for function, name, args in calls]

        assert all(changes())
        install(REPOSITORY / "bin/saltbridge")
        assert changes() == [{}, {}, {}]
        assert (unit.starts, count_lines(node, "/srv/runs")) == (1, 1)

        unit.write("conf", "two")
        assert list(changes()[0]) == ["restarted"]
        assert client.ok("remove_hook", "prepare").changes
        assert client.ok("remove_redirect", "proxy").changes
