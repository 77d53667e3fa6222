import json

import pytest

from rig import images
from rig.contract import check_contract
from rig.process import unique
from rig.registry import Registry
from rig.salt import Minion
from rig.units import count_lines

AWKWARD = ['a "b" c', "it's", "%n 100%", "$HOME ${HOME} $$", "one\ntwo\\", ";", "", "\t\r\x01é\\n", "# `id` "]


class Hook:
    def __init__(self, host):
        self.host, self.name = host, unique("hook")
        self.log, self.file = f"/srv/{self.name}.log", f"/etc/systemd/system/{self.name}.service"

    def command(self, then="true"):
        return ["sh", "-c", f"echo run >>{self.log}; {then}"]

    @property
    def runs(self):
        return count_lines(self.host, self.log)

    def observe(self):
        return self.runs, self.host.sh(f"find /etc/systemd /var/lib/saltbridge -name '{self.name}.*' | sort")

    def order(self, key):
        return set(self.host.unit(self.name, key).split())


@pytest.fixture
def hook(host, client):
    made = Hook(host)
    yield made
    client.ok("remove_hook", made.name, force=True)


def test_what_was_cut_short_is_healed(host, client, hook):
    args = {"command": hook.command(), "environment": {"A": "b"}}
    client.ok("install_hook", hook.name, **args)
    record = f"/var/lib/saltbridge/units/{hook.name}.service.json"
    environment = f"/var/lib/saltbridge/hooks/{hook.name}.service.env"
    for path, size in (record, 20), (environment, 2), (hook.file, 0):
        host.sh(f"truncate -s {size} {path}")
        healed, after = (client.ok("install_hook", hook.name, **args) for _ in range(2))
        assert healed.changes["ran"] and (record in str(healed.get("warnings"))) == (path == record)
        assert (after.changes, after.get("warnings") or []) == ({}, [])


def test_an_error_about_a_hooks_secrets_shows_none(client, hook):
    for args in (
        {"command": ["true"], "environment": {"PASSWORD": "abc", "hunter22!": ""}},
        {"container": "image: a\nauth: {username: u, password: *hunter22}"},
        {"container": "image: a\nauth: {username: u, password: abc,hunter22}"},
        {"container": "image: a\nenvironment: {PASSWORD: abc,hunter22!}"},
    ):
        refusal = client.call("install_hook", hook.name, **args)
        assert refusal.code == "bad_argument" and "hunter22" not in str(refusal), refusal


def test_contract_and_default_order(client, hook):
    made = check_contract(client, "install_hook", hook.name, hook.observe, command=hook.command("echo done"))
    assert hook.runs == 1
    assert "done" in made.data["output"].splitlines()
    assert "network-online.target" in hook.order("After") & hook.order("Wants")
    assert hook.order("Before") >= {"docker.service", "containerd.service", "kubelet.service"}

    check_contract(client, "remove_hook", hook.name, hook.observe)
    assert hook.observe() == (1, "")
    assert hook.host.unit(hook.name, "LoadState") == "not-found"


def test_changes_that_the_caller_never_got_are_reported_again(client, hook):
    for function, args in ("install_hook", {"command": hook.command()}), ("remove_hook", {}):
        lost = client.ok(function, hook.name, ack=False, **args).changes
        assert lost and client.ok(function, hook.name, **args).changes == lost
        assert client.ok(function, hook.name, **args).changes == {}
    assert hook.runs == 1


def test_runs_again_when_changed_or_triggered(host, client, hook):
    args = {"command": hook.command(), "environment": {"A": "1"}}
    client.ok("install_hook", hook.name, **args)
    assert client.ok("install_hook", hook.name, envelope={"triggered": True}, **args).changes == {"ran": True}
    args["environment"] = {"A": "2"}
    check_contract(client, "install_hook", hook.name, hook.observe, **args)
    host.sh(f"systemctl disable {hook.name}")
    assert client.ok("install_hook", hook.name, **args).changes == {"enabled": True, "reloaded": True}
    assert hook.runs == 3


def test_text_stays_text_and_secrets_stay_private(host, client, hook):
    environment = {f"V{i}": text for i, text in enumerate([*AWKWARD, "hunter22"])}
    script = f'printf "%s\\0" "$@" >{hook.log}; cat /proc/$$/environ >{hook.log}.env'
    client.ok(
        "install_hook",
        hook.name,
        command=["sh", "-c", script, "sh", *AWKWARD, "x" * 5000],
        environment=environment,
    )
    assert host.path(hook.log).read_bytes().decode().split("\0")[:-1] == [*AWKWARD, "x" * 5000]
    seen = host.path(f"{hook.log}.env").read_bytes().decode().split("\0")
    assert {f"{name}={text}" for name, text in environment.items()} <= set(seen)
    assert "hunter22" not in host.sh(f"systemctl cat {hook.name}; systemctl show {hook.name}")
    assert host.sh("grep -rl hunter22 /etc/systemd /var/lib/saltbridge | xargs stat -c %a") == "600"


@pytest.mark.parametrize("status", [0, 3])
def test_a_result_masks_the_environment(client, hook, status):
    command = ["sh", "-c", f'echo "key $KEY"; exit {status}']
    result = client.call("install_hook", hook.name, command=command, environment={"KEY": "planted-key"})
    assert result.result is (status == 0) and "key <redacted>" in result.data["output"]
    assert "planted-key" not in result.comment + result.data["output"]


def test_a_failure_returns_its_output_and_restarts_nothing(host, client, hook, make_unit):
    runtime = make_unit()
    runtime.systemctl("start")
    client.ok("install_hook", hook.name, command=hook.command("echo earlier$((1))"), required_by=runtime.name)
    args = {"command": hook.command("echo no disk$((7)) >&2; exit 1"), "required_by": runtime.name}
    result = client.call("install_hook", hook.name, **args)
    assert (result.result, result.code) == (False, "exit_status")
    assert "exited with status 1" in result.comment and "no disk7" in result.comment
    assert "earlier1" not in result.comment
    assert (hook.runs, runtime.starts, runtime.systemctl("is-active")) == (2, 1, "active")

    assert client.call("install_hook", hook.name, **args).changes == {"ran": True}
    runtime.systemctl("stop")
    assert host.run(["systemctl", "start", runtime.name], check=False).returncode != 0
    assert runtime.starts == 1

    client.ok("install_hook", hook.name, command=hook.command())
    assert f"{hook.name}.service" not in host.unit(runtime.name, "Requires")


def test_removal_leaves_running_what_required_it(client, hook, make_unit):
    runtime = make_unit()
    client.ok("install_hook", hook.name, command=hook.command(), required_by=runtime.name)
    runtime.systemctl("start")
    client.ok("remove_hook", hook.name)
    assert runtime.systemctl("is-active") == "active"
    runtime.systemctl("restart")
    assert (runtime.starts, hook.runs) == (2, 1)


def test_explicit_order(client, hook, make_unit):
    needed, wanted = make_unit(), make_unit()
    args = {"after": "containerd", "requires": needed.name, "wants": [wanted.name]}
    client.ok("install_hook", hook.name, command=hook.command(), **args)
    assert (needed.starts, wanted.starts) == (1, 1)
    assert hook.order("After") >= {"containerd.service", f"{needed.name}.service"}
    assert "kubelet.service" in hook.order("Before") and "containerd.service" not in hook.order("Before")


@pytest.mark.parametrize(
    "manifest",
    [
        "ExecStart={run}",
        "\ufeff[Unit]\r\nBefore=docker.service\r\n[Service]\r\nType=oneshot\r\nExecStart={run}\r\n",
        "[Service]\nRemainAfterExit=no\nExecStart={run}\n[Install]\nWantedBy=basic.target",
    ],
    ids=["service-lines", "whole-unit", "not-remaining"],
)
def test_manifests(client, hook, manifest):
    manifest = manifest.format(run=f"/bin/sh -c 'echo %n >>{hook.log}'")
    check_contract(client, "install_hook", hook.name, hook.observe, manifest=manifest)
    assert hook.host.path(hook.log).read_text() == f"{hook.name}.service\n"


def test_a_hook_that_its_condition_skips_converges(client, hook):
    manifest = "ExecStart=/bin/false\n[Unit]\nConditionPathExists=/absent"
    result = client.ok("install_hook", hook.name, manifest=manifest)
    assert "skipped" in result.comment and "ran" not in result.changes
    for test in True, False:
        again = client.ok("install_hook", hook.name, manifest=manifest, test=test)
        assert again.changes == {} and "skipped" in again.comment


def test_an_earlier_skip_does_not_excuse_a_failed_requirement(client, hook, make_unit):
    client.ok("install_hook", hook.name, manifest="ExecStart=/bin/true\n[Unit]\nConditionPathExists=/absent")
    broken = make_unit("Type=oneshot\nExecStart=/bin/false")
    for _ in range(2):
        result = client.call("install_hook", hook.name, command=hook.command(), requires=broken.name)
        assert result.result is False and "requires failed" in result.comment, result


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"command": "/absent/program"}, "not executable"),
        ({"manifest": "ExecStart=/bin/true\nExecStrat=/bin/true"}, "ExecStrat"),
        ({"manifest": "Type=simple\nExecStart=/bin/true"}, "oneshot"),
        ({"command": "true", "after": "docker", "before": "containerd"}, "cycle"),
        ({"command": "true", "before": "sysinit.target"}, "cycle"),
        ({"command": "true", "requires": "absent"}, "absent.service"),
        ({"command": "true", "after": "a\nExecStart=/bin/false"}, "not a unit's name"),
        ({"command": ["-/bin/false"]}, "cannot run a program"),
        ({"manifest": "ExecStart=/bin/true\n[Install]\nWantedBy=../a.target"}, "whole names"),
        ({"command": "true", "environment": {"A-B": "x"}}, "A-B"),
        ({"command": "true", "manifest": "ExecStart=/bin/true"}, "exactly one"),
        ({"container": {"imgae": "x"}}, "imgae"),
    ],
)
def test_a_faulty_hook_is_not_installed(client, hook, args, cause):
    result = client.call("install_hook", hook.name, **args)
    assert (result.result, result.code, result.changes) == (False, "bad_argument", {}), result
    assert cause in result.comment
    assert hook.observe() == (0, "")


def test_other_units_are_left_alone(host, client, hook):
    host.write(hook.file, "[Service]\nType=oneshot\nExecStart=/bin/true\n")
    for name in hook.name, "containerd":
        assert client.call("install_hook", name, command="true").code == "conflict"
        assert client.call("remove_hook", name).code == "conflict"
    assert client.call("remove_hook", "containerd", force=True).code == "conflict"
    assert client.ok("install_hook", hook.name, command="true", force=True).changes["files"] == {
        hook.file: "updated"
    }


def test_a_hook_is_stopped_at_either_time_limit(host, client, hook):
    result = client.call("install_hook", hook.name, command="sleep infinity", run_timeout=0.3)
    assert result.code == "exit_status" and "timed out" in result.comment
    pending = client.begin("install_hook", hook.name, command="sleep infinity")
    pending.wait_for_progress("still running")
    client.call("cancel", pending.id)
    assert pending.result().code == "canceled"
    assert host.unit(hook.name, "MainPID") == "0"


def test_a_run_is_not_repeated_after_a_crash(host, client, hook, crash_daemon):
    command = hook.command(f"until [ -e {hook.log}.open ]; do sleep 0.02; done")
    pending = client.begin("install_hook", hook.name, command=command)
    pending.wait_for_progress("still running")
    crash_daemon()
    host.write(f"{hook.log}.open", "")
    result = client.resend(pending).result()
    assert (result.result, result.changes["ran"]) == (True, True)
    assert client.ok("install_hook", hook.name, command=command).changes == {}
    assert hook.runs == 1


def test_a_container_runs_after_its_runtime_and_without_the_daemon(host, client, hook):
    host.start_containerd()
    container = {
        "image": host.load("example.com/hook:1", images.busybox()),
        "runtime": "containerd",
        "command": ["sh", "-c", f'echo "$TOKEN" >>{hook.log}'],
        "environment": {"TOKEN": "hunter22 %n $HOME"},
        "binds": ["/srv"],
    }
    check_contract(client, "install_hook", hook.name, hook.observe, container=container)
    assert "containerd.service" in hook.order("After") and "kubelet.service" in hook.order("Before")
    assert "hunter22" not in host.sh(f"systemctl cat {hook.name}; systemctl show {hook.name}")
    host.sh(f"systemctl stop saltbridge.service; systemctl restart {hook.name}")
    assert host.unit("saltbridge", "ActiveState") == "inactive"
    assert host.path(hook.log).read_text() == "hunter22 %n $HOME\n" * 2

    printing = {**container, "command": ["sh", "-c", 'echo "token $TOKEN"; exit 3']}
    failed = client.call("install_hook", hook.name, container=printing)
    assert "token <redacted>" in failed.data["output"] and "hunter22" not in failed.comment
    assert "hunter22" not in host.sh(f"journalctl -u {hook.name}")
    holders = host.sh("grep -rl hunter22 /var/lib/saltbridge")
    assert holders == f"/var/lib/saltbridge/hooks/{hook.name}.service.input"

    failed = client.call(
        "install_hook", hook.name, container={**container, "command": "sh -c 'echo no$((7)); exit 3'"}
    )
    assert failed.code == "exit_status" and "no7" in failed.comment


def test_a_containers_image_follows_pillar_and_its_login_is_not_stored(host, client, hook, lan, short_tmp):
    with Registry(lan, tls=True, password=True, host=lan.address) as private:
        host.trust(private.ca)
        host.sh("systemctl restart saltbridge")
        host.start_containerd()
        login = {"username": private.username, "password": private.password}
        container = {"runtime": "containerd", "command": ["sh", "-c", f"echo >>{hook.log}"], "binds": "/srv"}

        def stored():
            return host.run(["grep", "-rlF", private.password, "/var/lib/saltbridge"], check=False).stdout

        image = private.push("given:1", images.busybox([images.file("a", "a")]))
        given = {**container, "image": image, "auth": login}
        client.ok("install_hook", hook.name, container=given)
        assert (hook.runs, stored()) == (1, "")
        refused = client.call("install_hook", hook.name, container={**given, "pull": "always"})
        assert (refused.changes, "login is not stored" in refused.comment) == ({}, True), refused

        private.push("mirror/hook:1", images.busybox([images.file("b", "b")]))
        args = [{"name": hook.name}, {"container": {**container, "image": "127.0.0.1:9/up/hook:1"}}]
        pillar = {
            "docker-registries": {private.address: login},
            "saltbridge": {"rewrite": {"127.0.0.1:9/up": f"{private.address}/mirror"}},
        }
        sls = "#!json\n" + json.dumps({"hook": {"saltbridge.hook_installed": args}})
        state = Minion(short_tmp, host.socket).apply(sls, pillar=pillar)["hook"]
        assert state["result"] is True, state
        assert (hook.runs, stored()) == (2, "")
