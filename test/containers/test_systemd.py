"""The daemon runs under the unit that it ships with, which kills all that is left in it."""

import pytest

from rig.daemon import Client
from rig.engines import IMAGE, Gate, box
from rig.node import Node
from rig.process import wait_until

SECRET = {"secret_environment": {"PASSWORD": "planted-password"}}


@pytest.fixture(scope="module")
def host(lan):
    with Node(lan) as booted:
        booted.start_saltbridge()
        booted.start_containerd()
        booted.load(IMAGE, box())
        yield booted


def test_the_output_is_masked_and_whole_across_a_stop_of_the_unit(host):
    def scopes():
        return host.sh("systemctl list-units --all --plain --no-legend 'saltbridge-*.scope'")

    host.sh("mkdir /srv/gate")
    gate, client = Gate(host.path("/srv/gate")), Client(host.socket)
    args = gate.args("echo before", 'echo "$PASSWORD"') | SECRET | {"binds": "/srv/gate:/gate"}
    pending = client.begin("run_container", "test", runtime="containerd", **args)
    gate.reached()
    wait_until(lambda: "running" in scopes(), "the relay's own unit")
    host.sh("systemctl stop saltbridge.socket saltbridge.service")
    gate.open()
    wait_until(lambda: not scopes(), "the relay's unit to end")
    host.sh("systemctl start saltbridge")
    done = client.resend(pending).result()
    assert (done.result, done.data["stdout"], done.data["log_complete"]) == (
        True,
        "before\n<redacted>\n",
        True,
    )


@pytest.mark.parametrize("secret", [SECRET, {"stdin": "planted-password"}])
def test_a_hook_stores_no_secret(host, secret):
    refused = Client(host.socket).call("install_hook", "keeps-quiet", container={"image": IMAGE, **secret})
    assert (refused.code, "env_file" in refused.comment) == ("bad_argument", True)
    assert host.run(["grep", "-rl", "planted", "/var/lib/saltbridge"], check=False).stdout == ""
