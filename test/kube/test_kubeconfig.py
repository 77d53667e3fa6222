"""Secrets in kubeconfigs, and credential plugins."""

import base64
import json
from pathlib import Path

import pytest

from rig.process import wait_until

SECRET = "planted-4f1d"
EXEC_VERSION = "client.authentication.k8s.io/v1"


def plugin_user(folder, script):
    plugin = folder / "plugin"
    plugin.write_text(f"#!/bin/sh\ncd {folder}\n{script}\n")
    plugin.chmod(0o755)
    return {"exec": {"apiVersion": EXEC_VERSION, "command": str(plugin), "interactiveMode": "Never"}}


def credential(**status):
    return json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_faulty_kubeconfig_gives_its_cause_and_no_secret(bare, short_tmp):
    node, path = bare.bare_node(), short_tmp / "faulty"
    bare.daemon.config["kubeconfig"] = path
    bare.daemon.restart()
    key = base64.b64encode(SECRET.encode()).decode()
    twice = json.loads(bare.server.kubeconfig_text({"token": SECRET, "client-key-data": key}))
    twice["users"] *= 2
    proxy = json.loads(bare.server.kubeconfig.read_text())
    proxy["clusters"][0]["cluster"]["proxy-url"] = f"htp://me:{SECRET}@127.0.0.1:3128"
    in_url = json.loads(bare.server.kubeconfig_text({}))
    in_url["clusters"][0]["cluster"]["server"] = bare.server.url.replace("//", f"//{SECRET}:{SECRET}@")
    talker = plugin_user(short_tmp, f'echo {SECRET} >&2; echo \'{{"token": "{SECRET}"}}\'')
    calico = short_tmp / "calicoctl.cfg"

    for cause, config in {
        "have the same name": twice,
        "proxy-url is not a URL": proxy,
        "anonymous": in_url,
        "printed no ExecCredential": json.loads(bare.server.kubeconfig_text(talker)),
    }.items():
        path.write_text(json.dumps(config))
        spec = {"datastoreType": "kubernetes", "kubeconfigInline": path.read_text()}
        kind = {"apiVersion": "projectcalico.org/v3", "kind": "CalicoAPIConfig"}
        calico.write_text(json.dumps({**kind, "spec": spec}))
        for result in (
            bare.daemon.call("drain", node),
            bare.daemon.call("doctor"),
            bare.daemon.call("calico_status", checks="datastore", kubeconfig=path),
            bare.daemon.call("calico_status", checks="datastore", config=calico),
        ):
            assert cause in json.dumps(result) and SECRET not in json.dumps(result), result

    pasted = bare.daemon.call("drain", node, kubeconfig=json.dumps(twice["users"]))
    assert pasted.result is False and SECRET not in json.dumps(pasted)

    stored = [file.read_text() for file in bare.daemon.state_dir.glob("jobs/**/*") if file.is_file()]
    for text in "".join(stored), bare.daemon.log():
        assert "have the same name" in text and SECRET not in text


def test_the_next_call_uses_a_certificate_that_was_replaced(bare, short_tmp):
    pem = short_tmp / "client.pem"
    user = {"client-certificate": str(pem), "client-key": str(pem)}
    kubeconfig = bare.server.write_kubeconfig(short_tmp / "kubelet.conf", user)
    for node in bare.bare_node(), bare.bare_node():
        pem.write_text(bare.server.kubelet_certificate(node))
        assert bare.daemon.ok("node_status", node, kubeconfig=kubeconfig).data["node"] == node


@pytest.mark.parametrize("login", ["token", "certificate"])
def test_a_plugin_that_hangs_once_is_ended_and_the_next_call_works(bare, short_tmp, login):
    node, pair = bare.bare_node(), bare.server.authority.issue("plugin", group="system:masters")
    certificate = {"clientCertificateData": pair.cert.read_text(), "clientKeyData": pair.key.read_text()}
    status = {"token": bare.server.token} if login == "token" else certificate
    (short_tmp / "answer").write_text(credential(**status))
    script = "[ -e pids ] && exec cat answer; sleep 2147483647 & echo $$ $! >new; mv new pids; wait"
    kubeconfig = bare.server.write_kubeconfig(short_tmp / "kubeconfig", plugin_user(short_tmp, script))

    hung = bare.daemon.begin("node_status", node, kubeconfig=kubeconfig, timeout=5)
    wait_until((short_tmp / "pids").exists, "the plugin to start")
    assert bare.daemon.ok("cordon", node, kubeconfig=kubeconfig).changes

    result = hung.result(timeout=60)
    assert result.code == "timeout" and "plugin, plugin, had not answered, and was ended" in result.comment
    pids = (short_tmp / "pids").read_text().split()
    wait_until(lambda: not any(map(is_running, pids)), "the plugin and its child to end")
    assert bare.daemon.ok("uncordon", node, kubeconfig=kubeconfig).changes
