import hashlib
import os
import signal
from pathlib import Path

import pytest

from rig.engines import relays
from rig.process import wait_until
from rig.runtimes import PODMAN

PASSWORD, FROM_FILE, TYPED = "planted-password", "planted-in-a-file", "planted-on-stdin"
KEY = "planted-first-line\nplanted-second-line"


def traces(daemon, *results):
    """Returns the places that show any part of a planted secret."""
    places = {path: path.read_bytes() for path in daemon.folder.rglob("*") if path.is_file()}
    places |= {f"result {i}": repr((done, done.progress)).encode() for i, done in enumerate(results)}
    return [place for place, content in places.items() if b"planted" in content]


@pytest.fixture
def secrets(tmp_path):
    (tmp_path / "env").write_text(f"# from the vault\r\nTOKEN='{FROM_FILE}'\r\n")
    return {
        "secret_environment": {"PASSWORD": PASSWORD, "KEY": KEY},
        "env_file": tmp_path / "env",
        "stdin": f"{TYPED}\n",
    }


@pytest.mark.parametrize("adopted", [False, True])
def test_secrets_arrive_and_are_shown_nowhere(daemon, engine, gate, secrets, adopted):
    # The password is printed in two writes, with the gate between them.
    before = 'printf %s "${PASSWORD%-*}"'
    after = """
        echo "-${PASSWORD#*-}"; read -r typed; cat
        echo "$PASSWORD $KEY $TOKEN $typed" | tee /dev/stderr | sha256sum
        echo "$KEY" | sed 's/^/> /'; exit 3
    """
    pending = daemon.begin("run_container", "test", once=True, **gate.args(before, after), **secrets)
    gate.reached()
    assert traces(daemon) == []
    if adopted:
        daemon.kill()
    gate.open()
    if adopted:
        wait_until(lambda: not engine.running(), "the exit")
        assert traces(daemon) == []
        pending = daemon.start().resend(pending)
    done = pending.result()
    digest = hashlib.sha256(f"{PASSWORD} {KEY} {FROM_FILE} {TYPED}\n".encode()).hexdigest()
    assert done.data["stdout"] == f"<redacted>\n{digest}  -\n> <redacted>\n> <redacted>\n"
    assert (done.data["stderr"], done.data["log_complete"]) == (" ".join(["<redacted>"] * 4) + "\n", True)
    assert traces(daemon, done, daemon.call("job", pending.id)) == []


def test_an_engines_error_that_quotes_a_secret_is_masked(sh, daemon):
    done = sh("", command=[PASSWORD], secret_environment={"PASSWORD": PASSWORD})
    assert (done.result, "<redacted>" in done.comment, traces(daemon, done)) == (False, True, [])
    wait_until(lambda: not relays(daemon), "the relay to end")


def test_output_that_nothing_can_mask_is_not_saved(daemon, gate):
    args = gate.args(after='yes "$PASSWORD" | head -c 999999') | {
        "secret_environment": {"PASSWORD": PASSWORD}
    }
    pending = daemon.begin("run_container", "test", **args)
    gate.reached()
    daemon.kill()
    os.kill(*relays(daemon), signal.SIGKILL)
    pending = daemon.start().resend(pending)
    pending.wait_for_progress("Running as")
    gate.open()
    done = pending.result()
    assert (done.result, done.data["log_complete"], traces(daemon, done)) == (True, False, [])


def test_stdin_larger_than_a_pipe_is_whole_or_may_be_ignored(sh, tmp_path):
    text = "".join(f"INSERT INTO numbers VALUES ({number});\n" for number in range(40000))
    done = sh("exec >/host/copy 2>&1; cat", stdin=text, binds=f"{tmp_path}:/host")
    assert (done.result, (tmp_path / "copy").read_text() == text) == (True, True)
    done = sh("echo ignored", stdin=text)
    if PODMAN:
        assert (done.result, done.data["log_complete"], "unread" in done.warnings[0]) == (True, False, True)
    else:
        assert (done.result, done.data["stdout"], done.data["log_complete"]) == (True, "ignored\n", True)


def test_a_command_that_got_only_a_part_of_its_stdin_fails(daemon, engine, gate):
    args = gate.args(after="cat >/dev/null") | {"stdin": "x" * (3 << 20)}
    pending = daemon.begin("run_container", "test", **args)
    gate.reached()
    daemon.kill()
    os.kill(*relays(daemon), signal.SIGKILL)
    gate.open()
    wait_until(lambda: not engine.running(), "the exit")
    done = daemon.start().resend(pending).result()
    assert (done.code, done.data["exit_code"], "stdin was cut" in done.comment) == ("interrupted", 0, True)


def test_once_counts_what_an_env_file_holds_and_a_key_does_not_need_it(sh, tmp_path):
    def ran(text, **args):
        Path(tmp_path / "env").write_text(text)
        return bool(sh("true", env_file=tmp_path / "env", **args).changes)

    assert [ran(text, once=True) for text in ("A=1", "# same\nA=1", "A=2")] == [True, False, True]
    assert ran("A=3", once_key="v1")
    skipped = sh("true", env_file=tmp_path / "gone", once_key="v1")
    assert (skipped.result, skipped.changes) == (True, {})
    assert sh("true", env_file=tmp_path / "gone").code == "not_found"


@pytest.mark.parametrize("adopted", [False, True])
def test_a_secret_in_the_name_of_a_collected_file_is_masked(daemon, gate, secrets, tmp_path, adopted):
    script = """
        read -r typed; mkdir /out; cd /out; touch plain "$PASSWORD.key" "$TOKEN.key" "$typed.key"
        ln -s "$PASSWORD.key" link; ln -s "/$typed" astray
    """
    out = tmp_path / "out"
    pending = daemon.begin(
        "run_container", "test", collect={"/out": out}, **gate.args(after=script), **secrets
    )
    gate.reached()
    if adopted:
        daemon.kill()
        pending = daemon.start().resend(pending)
    gate.open()
    done = pending.result()
    assert (out / "link").readlink() == Path(f"{PASSWORD}.key") and (out / f"{TYPED}.key").exists(), done
    names = {Path(path).name for path in done.changes["collected"]}
    if adopted:
        assert names == {"<redacted>", *(f"<redacted> ({number})" for number in range(2, 6))}
    else:
        assert names == {"link", "plain", "<redacted>.key", "<redacted>.key (2)", "<redacted>.key (3)"}
    assert "left out" in done.warnings[0]
    # Only the records by which the files are found again have their true names.
    places = traces(daemon, done, daemon.call("job", pending.id))
    assert [place for place in places if not Path(place).is_relative_to(daemon.state_dir / "install")] == []
