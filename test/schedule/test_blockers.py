"""Blockers that the master asks. test/kube has those that survey_nodes finds."""

import http.server
import json
import ssl
import threading

import pytest

from rig.pki import Authority
from rig.process import wait_until
from rig.prometheus import Prometheus
from rig.simulation import Host, Rollout, World, runner

read_blockers = runner("blockers").read_blockers
RULES = [
    {"alert": "Watchdog", "expr": "vector(1)"},
    {"alert": "CephDegraded", "expr": "vector(1)"},
    {"alert": "OnlyPending", "expr": "vector(1)", "for": "1h"},
    {"alert": "Quiet", "expr": "vector(1) > 2"},
]


def objection(url, **more):
    return read_blockers({"prometheus": url, **more}).against_all(ask=None)


def test_firing_alerts_block_and_so_does_a_prometheus_that_is_gone(netns):
    rules = json.dumps({"groups": [{"name": "test", "rules": RULES}]})
    with Prometheus(netns, rules) as server:
        wait_until(lambda: len(server.alerts()) == 2 and server.alerts("pending"), "the alerts")
        with netns.entered():
            assert objection(f"{server.url}/") == "alerts are firing: CephDegraded"
            assert objection(server.url, ignore="Ceph.*") == ""
            assert objection(server.url, alerts=["Ceph", "Quiet", "OnlyPending"]) == ""
            assert objection(server.url, alerts="Watchdog") == "alerts are firing: Watchdog"
            assert "the status 404" in objection(f"{server.url}/mistyped")

            rollout = Rollout(World([Host("cmp1")]), blockers={"prometheus": server.url})
            decision = rollout.decide()
            assert (decision.start, decision.gate) == ([], "") and "CephDegraded" in decision.reason
    with netns.entered():
        assert "cannot be asked: Connection refused" in objection(server.url, ignore=".*")


def test_a_token_goes_only_to_a_trusted_server_and_into_no_message(tmp_path):
    """A stand-in for a proxy in front of Prometheus."""
    seen = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(302 if self.path.startswith("/moved") else 200)
            self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(b'{"data": {"alerts": []}}' if self.path == "/api/v1/alerts" else b"PLANTED")

    authority, token = Authority(tmp_path / "pki"), tmp_path / "token"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("proxy", ["127.0.0.1"]))
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url, files = f"https://127.0.0.1:{server.server_port}", {"token_file": str(token)}
        token.write_bytes(b"\xef\xbb\xbfPLANTED\r\n")
        assert "certificate verify failed" in objection(url, **files)
        files["ca_file"] = str(authority.cert)
        assert objection(url, **files) == ""
        assert objection(f"{url}/moved", **files).endswith("its answer is not a list of alerts")
        token.write_text("PLANTED\nPLANTED")
        assert objection(url, **files).endswith("must hold a token and nothing else")
        server.shutdown()
    assert seen == ["Bearer PLANTED", "Bearer PLANTED", None]


@pytest.mark.parametrize(
    ("answer", "blocks_if", "blocked"),
    [
        (True, True, True),
        ("", True, False),
        ({"result": False, "comment": "PLANTED"}, True, False),
        ({"result": True}, False, False),
        (False, "no", True),
        (RuntimeError("PLANTED"), True, True),
        (RuntimeError("PLANTED"), False, True),
    ],
)
def test_a_function_blocks_by_its_answer_or_its_silence(answer, blocks_if, blocked):
    def ask(*call):
        calls.append(call)
        if isinstance(answer, Exception):
            raise answer
        return answer

    calls, given = [], {"function": "site.check", "args": "PLANTED", "blocks_if": blocks_if}
    blockers = read_blockers([given, {**given, "minion": "ceph1"}])
    for said in blockers.against(ask, "cmp1"), blockers.against_all(ask):
        assert bool(said) == blocked and "PLANTED" not in said
    assert calls == [(minion, "site.check", ["PLANTED"], {}) for minion in ("cmp1", "ceph1")]
