"""A pod's stdin travels over a connection of its own, which must log in as all others do."""

import json

import pytest

from rig.workloads import IMAGE

VERSION = "client.authentication.k8s.io/v1"


@pytest.mark.parametrize("login", ["plugin", "token file with a byte-order mark"])
def test_stdin_is_sent_with_the_calls_own_login(live, short_tmp, login):
    token, plugin, runs = short_tmp / "token", short_tmp / "plugin", short_tmp / "runs"
    token.write_text(live.server.token + "\r\n", encoding="utf-8-sig")
    answer = {"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": live.server.token}}
    plugin.write_text(f"#!/bin/sh\necho planted >&2; echo ran >>{runs}; echo '{json.dumps(answer)}'\n")
    plugin.chmod(0o755)
    user = {"tokenFile": str(token)}
    if login == "plugin":
        user = {"exec": {"apiVersion": VERSION, "command": str(plugin), "interactiveMode": "Never"}}
    kubeconfig = live.server.write_kubeconfig(short_tmp / "kubeconfig", user)

    args = {"image": IMAGE, "namespace": live.name, "args": ["wc", "-c"], "stdin": "twelve bytes"}
    result = live.daemon.ok("run_pod", "count", kubeconfig=kubeconfig, **args)
    assert result.data["log"].strip() == "12"
    if login == "plugin":
        assert runs.read_text() == "ran\n" and "planted" not in live.daemon.log()
