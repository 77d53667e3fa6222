"""Windows and the other settings, as YAML reads them."""

from datetime import datetime

import pytest
import yaml

from rig.simulation import runner

windows, policies = runner("windows"), runner("policy")


def policy(text):
    return policies.read_policy(yaml.safe_load(text), 40, control_leads=False)


@pytest.mark.parametrize(
    "text",
    [
        "windows: Mon-Fri 22:00-06:00 Europe/Berlin",
        "windows: ['monday - friday  10pm - 6AM Europe/Berlin ']",
        "windows: {days: Mon-Fri, start: 22:00, end: 06:00, timezone: Europe/Berlin}",
        "windows: [{days: [mo, tu, we, th, fr], start: 22:00:00, end: 6:00}]\ntimezone: Europe/Berlin",
        "windows: {days: 'Mon, Tue,Wed-Fri', start: 22, end: 6}\ntimezone: Europe/Berlin",
    ],
)
def test_every_spelling_gives_the_same_window(text):
    (window,) = policy(text).windows
    assert (set(window.days), window.start, window.end) == ({0, 1, 2, 3, 4}, 22 * 3600, 6 * 3600)
    assert str(window.zone) == "Europe/Berlin"


@pytest.mark.parametrize(
    ("window", "now", "start"),
    [
        # The 9th of January is a Friday.
        ("Fri 22:00-06:00", "2026-01-09T21:59:59+01:00", "2026-01-09T22:00+01:00"),
        ("Fri 22:00-06:00", "2026-01-10T05:59:59+01:00", None),
        ("Fri 22:00-06:00", "2026-01-10T06:00+01:00", "2026-01-16T22:00+01:00"),
        ("Fri 22:00-06:00", "2026-01-09T03:00+01:00", "2026-01-09T22:00+01:00"),
        ("Sat-Mon 00:00-24:00", "2026-01-12T23:59+01:00", None),
        ("{days: Sun}", "2026-01-09T12:00+01:00", "2026-01-11T00:00+01:00"),
        (
            "[Sun 10:00-11:00, Sat 10:00-11:00 Asia/Kolkata]",
            "2026-01-09T12:00+01:00",
            "2026-01-10T10:00+05:30",
        ),
        # On the 29th of March 02:00 becomes 03:00, and on the 25th of October 03:00 becomes 02:00.
        ("22:00-23:00", "2026-03-28T23:30+01:00", "2026-03-29T22:00+02:00"),
        ("02:30-04:00", "2026-03-29T01:00+01:00", "2026-03-29T03:00+02:00"),
        ("Sun 02:10-02:50", "2026-03-22T12:00+01:00", "2026-04-05T02:10+02:00"),
        ("02:10-02:50", "2026-10-25T02:55+02:00", "2026-10-25T02:10+01:00"),
        ("01:00-02:30", "2026-10-25T02:45+02:00", "2026-10-25T02:00+01:00"),
    ],
)
def test_when_a_node_may_start(window, now, start):
    read = policy(f"timezone: Europe/Berlin\nwindows: {window}").windows
    moment = windows.next_start(read, datetime.fromisoformat(now).timestamp())
    assert moment == datetime.fromisoformat(start or now).timestamp()


def test_numbers_and_durations():
    read = policy("{at_once: 10%, max_failures: 1%, gate_timeout: 1h30m, tolerate: 'a, b', canary: yes}")
    assert (read.at_once, read.max_failures, read.gate_timeout, read.canary) == (4, 1, 5400, 1)
    assert read.tolerate == {"a", "b"}
    assert (policy("soak: 90").canary, policy("{soak: 90, canary: 0}").canary) == (1, 0)
    assert (policy("zone_label: off").zone_label, policy("zone_label:").zone_label) == (
        "",
        policies.ZONE_LABEL,
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("at_once: 0", "more than 0"),
        ("at_once: -1", "a number or a percentage"),
        ("gate_timeout: soon", "a duration"),
        ("canary: {sock: 1}", "unknown key sock"),
        ("windows: 22:00", "write each as in"),
        ("windows: {start: 22:00}", "both start and end"),
        ("windows: {start: 2200, end: 23:00}", "a time of day"),
        ("windows: {start: 22.30, end: 23:00}", "a time of day"),
        ("windows: 25:00-26:00", "a time of day"),
        ("windows: 10:00-10:00", "differ from end"),
        ("windows: Someday 10:00-11:00", "is not a day"),
        ("windows: {days: []}", "never open"),
        ("windows: 10:00-11:00 Mars/Olympus", "no time zone"),
        ("windows: 10:00-11:00 ../../etc/passwd", "no time zone"),
        ("blockers: [app=db]", "exactly one of"),
        ("blockers: {pods: a=b, annotation: c}", "exactly one of"),
        ("blockers: {function: 'cmd.run PLANTED'}", "its arguments go in args"),
        ("blockers: {prometheus: 'https://me:PLANTED@host'}", "without a password"),
        ("blockers: {prometheus: 'https://host?key=PLANTED'}", "without a password"),
        ("blockers: {prometheus: 'https://host', token:PLANTED}", "unknown key token..."),
        ("blockers: {prometheus: 'https://host', token_file: PLANTED}", "absolute paths"),
        ("blockers: {prometheus: 'file:///etc/passwd'}", "http://"),
        ("blockers: {prometheus: 'https://host', ignore: '('}", "regular expressions"),
    ],
)
def test_bad_settings_are_refused(text, words):
    with pytest.raises(runner("values").PolicyError) as refusal:
        policy(text)
    assert words in str(refusal.value) and "PLANTED" not in str(refusal.value)
