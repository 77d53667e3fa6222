"""A boot hook's container means by its arguments what any other does."""

import pytest

from rig.daemon import Client
from rig.engines import IMAGE, box
from rig.node import Node


@pytest.fixture(scope="module")
def host(lan):
    with Node(lan) as booted:
        booted.start_saltbridge()
        booted.start_containerd()
        booted.load(IMAGE, box())
        booted.sh("chmod 777 /srv")
        yield booted


def container(script, **args):
    return {"image": IMAGE, "binds": "/srv", "command": ["sh", "-c", script], **args}


def test_integers_stay_integers(host):
    args = container("echo $(id -u) $(ulimit -n) >/srv/seen", user=1000, once_key=3, ulimits={"nofile": 100})
    Client(host.socket).ok("install_hook", "numbers", container=args)
    assert host.sh("cat /srv/seen") == "1000 100"


def test_a_watch_repeats_what_ran_once_and_a_boot_does_not(host):
    client, args = Client(host.socket), container("echo run >>/srv/runs", once=True)
    client.ok("install_hook", "watched", container=args)
    client.ok("install_hook", "watched", container=args, envelope={"triggered": True, "state": "hook"})
    assert host.sh("wc -l </srv/runs") == "2"
    host.sh("systemctl restart watched")
    assert host.sh("wc -l </srv/runs") == "2"
