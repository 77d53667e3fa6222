"""Salt sees no difference between the runtimes, so each test takes one."""

import json
import signal
import subprocess

import pytest

from rig import images
from rig.engines import IMAGE
from rig.process import wait_until
from rig.salt import Minion

pytestmark = pytest.mark.parametrize("any_engine", ["docker"], indirect=True)


def state(**args):
    return {"saltbridge.container_completed": [{key: value} for key, value in args.items()]}


def sls(states):
    return "#!json\n" + json.dumps(states)


def test_dependants_wait_for_the_exit_and_are_skipped_after_a_failure(daemon, short_tmp, series):
    def runs(script):
        return state(image=IMAGE, binds=f"{short_tmp}/out:/out", command=["sh", "-c", script])

    def reads(required):
        return {"cmd.run": [{"name": f"cat {short_tmp}/out/file"}, {"require": [required]}]}

    states = {
        "slow": runs("sleep 3; echo written >/out/file"),
        "after-slow": reads("slow"),
        "broken": runs("echo no database >&2; exit 7"),
        "after-broken": reads("broken"),
    }
    run = Minion(short_tmp / "minion", daemon.socket, series).apply(sls(states))
    assert run["after-slow"]["changes"]["stdout"] == "written"
    assert "code 7\nstderr ends:\nno database" in run.failed["broken"]
    assert "requisite failed" in run.failed["after-broken"]


def test_a_watch_or_a_listen_runs_a_once_state_again_exactly_once(minion, gate, short_tmp):
    def apply(content, requisite="watch", test=False):
        states = {
            "setting": {"file.managed": [{"name": f"{short_tmp}/setting"}, {"contents": content}]},
            "job": state(**gate.args(), once=True, **{requisite: [{"file": "setting"}]}),
        }
        run = minion.apply(sls(states), test=test)
        assert not run.failed
        return run["job"]["result"], "job" in run.changed, gate.starts()

    gate.open()
    assert apply("a") == (True, True, 1)
    assert apply("a") == (True, False, 1)
    assert apply("b", test=True) == (None, True, 1)
    assert apply("b") == (True, True, 2)
    assert apply("c", "listen") == (True, False, 3)


def test_a_dry_run_leaves_the_runtimes_images_alone(minion, engine, registry):
    image = registry.push("containers/unpulled:1", images.busybox([images.file("unpulled")]))
    before = engine.server.images()
    assert minion.apply(sls({"job": state(image=image, command="true")}), test=True)["job"]["result"] is None
    assert engine.server.images() == before


def start(minion, gate):
    minion.write(sls({"job": state(**gate.args(after="echo finished"))}))
    caller = subprocess.Popen(minion.command("state.apply", "test"), stdout=subprocess.PIPE)
    gate.reached()
    return caller


def test_the_work_of_a_killed_minion_runs_once_and_its_result_can_be_fetched(minion, daemon, gate):
    with start(minion, gate) as caller:
        caller.send_signal(signal.SIGKILL)
    gate.open()
    [job] = daemon.ok("jobs").data["jobs"]
    assert minion.call("saltbridge.wait", job["id"])["data"]["stdout"] == "finished\n"
    assert gate.starts() == 1


def test_a_function_that_joins_a_states_job_leaves_the_state_its_changes(minion, daemon, gate):
    arguments = {**gate.args(), "once": True}
    minion.write(sls({"job": state(**arguments)}))
    with subprocess.Popen(minion.command("state.apply", "test"), stdout=subprocess.PIPE) as caller:
        gate.reached()
        caller.send_signal(signal.SIGKILL)
    joined = daemon.begin("run_container", "job", **arguments)
    wait_until(lambda: (daemon.state_dir / "jobs/aliases" / joined.id).is_symlink(), "it to join")
    gate.open()
    assert joined.result().changes
    assert ("job" in minion.apply().changed, gate.starts()) == (True, 1)


@pytest.mark.parametrize("requisite", ["onchanges", "listen"])
def test_a_container_from_before_a_change_does_not_answer_for_it(minion, daemon, gate, short_tmp, requisite):
    with start(minion, gate) as caller:
        caller.send_signal(signal.SIGKILL)
    states = {
        "setting": {"file.managed": [{"name": f"{short_tmp}/setting"}, {"contents": "new"}]},
        "job": state(**gate.args(after="echo finished"), **{requisite: [{"file": "setting"}]}),
    }
    minion.write(sls(states))
    with subprocess.Popen(minion.command("state.apply", "test"), stdout=subprocess.PIPE) as caller:
        try:
            wait_until(lambda: len(daemon.ok("jobs").data["jobs"]) == 2, "a job of its own")
        finally:
            gate.open()
    assert (caller.returncode, gate.starts()) == (0, 2)


def test_a_retry_that_succeeds_shows_nothing_of_the_failure(minion, short_tmp):
    script = "[ -e /out/tried ] || { touch /out/tried; echo no database >&2; exit 7; }"
    arguments = {"image": IMAGE, "binds": f"{short_tmp}/out:/out", "command": ["sh", "-c", script]}
    done = minion.apply(sls({"job": state(**arguments, retry={"attempts": 2, "interval": 0})}))["job"]
    assert (done["result"], done["changes"]["exit_code"], "stderr" in done["changes"]) == (True, 0, False)


def test_a_waiting_state_gets_its_result_across_a_crash_of_the_daemon(minion, daemon, gate):
    with start(minion, gate) as caller:
        daemon.kill()
        daemon.start()
        gate.open()
        [done] = json.load(caller.stdout)["local"].values()
    assert (done["result"], done["changes"]["stdout"], gate.starts()) == (True, "finished", 1)
