"""A bad request is refused in words, and its connection goes on."""

import functools

import msgpack
import pytest

PING = {"v": 1, "id": "job-mine", "fun": "ping"}
# A map of two entries, up to where the second value begins.
OPENING = b"\x82" + b"".join(map(msgpack.packb, ["id", "job-mine", "args"]))


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 0)


REFUSALS = {
    "too large": ({**PING, "args": {"name": "x" * (8 << 20)}}, "limit_exceeded", "8 MiB"),
    "too deep": ({**PING, "args": {"name": nested(63)}}, "limit_exceeded", "64"),
    "a count past the end": (OPENING + b"\xdd\xff\xff\xff\xff", "bad_request", "msgpack"),
    "not msgpack": (OPENING + b"\xc1", "bad_request", "msgpack"),
    "cut short": (msgpack.packb(PING)[:-2], "bad_request", "msgpack"),
    "a newer version": ({**PING, "v": 2}, "unsupported_version", "upgrade the daemon"),
    "an older version": ({**PING, "v": 0}, "unsupported_version", "upgrade the caller"),
    "args that are no map": ({**PING, "args": [1]}, "bad_request", '"args" must be a map'),
    "an unknown function": ({**PING, "fun": "extrct"}, "unknown_function", '"extract"'),
    "an unknown argument": ({**PING, "args": {"timeuot": 1}}, "bad_argument", '"timeout"'),
    "an ill-typed argument": ({**PING, "args": {"timeout": "soon"}}, "bad_argument", "timeout"),
}


def test_each_refusal_names_its_cause(dealer):
    connection = dealer()
    for case, (request, code, words) in REFUSALS.items():
        reply = connection.ask(request)
        assert (reply["id"], reply["result"], reply["code"]) == ("job-mine", False, code), (case, reply)
        assert words in reply["comment"], case
    assert connection.ask(PING)["result"] is True


def test_the_deepest_nesting_that_is_allowed_reaches_the_operation(dealer):
    assert dealer().ask({**PING, "args": {"timeout": nested(62)}})["code"] == "bad_argument"


@pytest.mark.parametrize("frames", [[msgpack.packb(PING)], [b"", b"", msgpack.packb(PING)]])
def test_a_wrong_envelope(dealer, frames):
    connection = dealer()
    connection.socket.send_multipart(frames)
    assert "an empty frame and one msgpack map" in connection.result()["comment"]
    assert connection.ask(PING)["result"] is True


def test_a_key_from_a_newer_caller_is_ignored(dealer):
    reply = dealer().ask({**PING, "priority": 3})
    assert set(reply) == {"v", "id", "result", "changes", "comment", "data"}
    assert (reply["v"], reply["result"], reply["changes"]) == (1, True, {})


def test_a_slow_call_delays_no_other_and_its_id_joins_it(daemon, held, short_tmp):
    slow = daemon.begin("extract", short_tmp / "tool", **held.args)
    held.reached()
    assert daemon.call("ping").result is True
    joined = daemon.begin("extract", short_tmp / "tool", envelope={"id": slow.id}, **held.args)
    assert (
        daemon.call("extract", short_tmp / "other", envelope={"id": slow.id}, **held.args).code == "conflict"
    )
    held.release()
    first, second = slow.result(), joined.result()
    assert first.changes and first == second
