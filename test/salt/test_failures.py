"""The modules by themselves, against failures that take a real master or daemon minutes to show."""

import runpy
import socketserver
import threading
import types

import pytest

from rig.process import REPOSITORY, needs_root


def load(module, **dunders):
    return runpy.run_path(REPOSITORY / f"states/_modules/saltbridge_{module}.py", dunders)


@pytest.mark.parametrize(("delivered", "tries"), [(True, 2), (False, 1)])
def test_a_slow_master_does_not_get_an_event_for_each_report_that_queued_up(delivered, tries):
    clock, sent = [0], []

    def send(tag, _):
        sent.append(tag)
        clock[0] += 60
        return delivered

    functions = {f"saltbridge_input.{name}": item for name, item in load("input").items()}
    functions |= {"saltbridge_settings.get": lambda _: True, "event.send": send}
    reporter = load("bridge", __salt__=functions)["_progress_reporter"]
    reporter.__globals__["time"] = types.SimpleNamespace(monotonic=lambda: clock[0])
    report = reporter("job-1", "extract", "/tool")
    for _ in range(2):
        clock[0] += 10
        for _ in range(5):
            report({"message": "working"})
    assert sent == ["saltbridge/progress/job-1"] * tries


def test_root_is_not_told_that_the_daemon_serves_only_root(short_tmp):
    needs_root()
    path = str(short_tmp / "socket")
    with socketserver.UnixStreamServer(path, socketserver.BaseRequestHandler) as hangs_up:
        threading.Thread(target=hangs_up.serve_forever, args=[0.02]).start()
        try:
            result = load("client")["call"](path, {"id": "job-1", "fun": "ping"}, 15, print)
        finally:
            hangs_up.shutdown()
    assert (result["code"], "does not answer" in result["comment"]) == ("unavailable", True)


def test_a_request_that_is_far_too_large_gets_the_daemons_refusal(daemon):
    request = {"id": "job-1", "fun": "ping", "args": {"name": "x" * (65 << 20)}}
    assert load("client")["call"](str(daemon.socket), request, 60, print)["code"] == "limit_exceeded"


def test_a_call_goes_on_with_the_next_daemon(daemon, held, short_tmp):
    restarts = []

    def restart_once(_):
        if not restarts:
            daemon.kill()
            restarts.append(daemon.start())
            held.release()

    args = {"name": str(short_tmp / "tool"), **dict(word.split("=", 1) for word in held.words)}
    request = {"id": "job-1", "fun": "extract", "args": args}
    result = load("client")["call"](str(daemon.socket), request, 60, restart_once)
    assert (result["result"], len(restarts)) == (True, 1), result
    assert (short_tmp / "tool").exists()
