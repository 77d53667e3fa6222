"""Execution functions, and states without a daemon."""

import json
import subprocess

from rig import images
from rig.process import wait_until

STATE = "tool: {saltbridge.extracted: [name: /nonexistent/tool, image: 'oci:/nonexistent', source: /tool]}"


def test_exit_statuses(minion, short_tmp):
    layout = images.Image([images.file("tool", "one")]).write_layout(short_tmp / "layout")
    words = ["saltbridge.extract", short_tmp / "tool", f"image=oci:{layout}"]
    assert minion.call(*words, "source=/tool", "test=True")["changes"]
    assert not (short_tmp / "tool").exists()

    failed = minion.run(*words, "source=/absent")
    assert (failed.returncode, json.loads(failed.stdout)["local"]["code"]) == (1, "not_found")

    assert minion.call(*words, "source=/tool", "mode=751")["changes"]
    assert (short_tmp / "tool").stat().st_mode & 0o7777 == 0o751


def test_salt_documents_functions_and_states(minion):
    functions = minion.call("sys.doc", "saltbridge")
    assert "CLI Example" in functions["saltbridge.ping"]
    assert "source_hash" in functions["saltbridge.extract"]
    assert (
        "saltbridge.extracted:"
        in minion.call("sys.state_doc", "saltbridge.extracted")["saltbridge.extracted"]
    )


def test_a_stopped_daemon_fails_the_state_at_once(minion, daemon):
    daemon.kill()
    state = minion.apply(STATE)["tool"]
    assert state["result"] is False and "systemctl start saltbridge" in state["comment"]
    assert state["duration"] < 2000


def test_noservices_needs_no_daemon(minion, daemon):
    daemon.stop()
    minion.configure(grains={"noservices": True})
    state = minion.apply(STATE)["tool"]
    assert (state["result"], state["changes"], "Skipped" in state["comment"]) == (True, {}, True)


def test_a_background_job_is_listed_awaited_and_canceled(minion, held, short_tmp):
    kept, dropped = (
        minion.call("saltbridge.extract", short_tmp / name, *held.words, "bg=True")["data"]["job"]
        for name in ("kept", "dropped")
    )
    assert minion.call("saltbridge.cancel", dropped)["changes"][dropped]["new"] == "canceled"
    held.release()
    assert str(short_tmp / "kept") in minion.call("saltbridge.wait", kept)["changes"]
    listed = {job["id"]: job["status"] for job in minion.call("saltbridge.jobs")["data"]["jobs"]}
    assert (listed[kept], listed[dropped]) == ("succeeded", "canceled")
    assert not (short_tmp / "dropped").exists()


def test_a_state_refuses_bg(minion):
    assert "cannot take bg" in minion.apply(STATE.replace("]", ", bg: True]")).failed["tool"]


def test_progress_reaches_the_log(minion, held, short_tmp):
    command = minion.command("saltbridge.extract", short_tmp / "tool", *held.words)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as caller:
        try:
            wait_until(
                lambda: f"saltbridge extract {short_tmp}/tool [job-" in minion.log(), "progress", timeout=60
            )
        finally:
            held.release()
    assert caller.returncode == 0


def test_newer_modules_say_to_upgrade_the_daemon(minion):
    # What a wrapper generated for a later catalogue would send.
    for function, declared in ("teleport", "{}"), ("ping", '{"novelty": 1}'):
        done = minion.run("saltbridge_bridge.function", function, "[]", declared, "{}")
        assert "upgrade the daemon" in json.loads(done.stdout)["local"]["comment"]


def test_state_single_keeps_its_own_options_and_sees_its_pillar(minion, daemon, short_tmp):
    layout = images.Image([images.file("tool", "one")]).write_layout(short_tmp / "layout")
    minion.configure(saltbridge={"socket": daemon.socket, "defaults": {"drain": {"force": True}}})
    pillar = "pillar={saltbridge: {defaults: {extract: {mode: 0710}}}}"
    words = [f"name={short_tmp}/tool/", f"image=oci:{layout}", "source=/tool", "clean=no", "timeout=5m"]
    minion.call("state.single", "saltbridge.extracted", *words, pillar, "concurrent=True")
    assert (short_tmp / "tool/tool").stat().st_mode & 0o7777 == 0o710
