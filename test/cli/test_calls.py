import json
import os
import pty
import shlex
import signal
import socket
import subprocess

import pytest

from rig import images
from rig.daemon import Daemon, binary
from rig.process import run, wait_until


@pytest.fixture
def layout(short_tmp):
    return images.Image([images.file("tool", "one")]).write_layout(short_tmp / "layout")


def test_a_path_in_a_container_is_not_taken_from_the_callers_folder(daemon, layout, short_tmp):
    done = daemon.cli("run_container", "x", "image=oci:layout", "working_dir=app", "--test", cwd=short_tmp)
    assert '"working_dir": want an absolute path' in done.stdout + done.stderr


def test_a_files_content_in_place_of_its_path_is_not_shown(daemon):
    for content in "USER=app\nPASSWORD=hunter22", "PASSWORD=hunter22":
        done = daemon.cli("run_container", "job", "image=busybox", f"env_file={content}")
        shown = done.stdout + done.stderr
        assert "looks like a file's content" in shown and "hunter22" not in shown


def test_json_dry_run_and_paths_relative_to_the_caller(daemon, layout, short_tmp):
    def extract(*flags):
        done = daemon.cli(
            "extract", "bin/tool", "image=oci:layout", "source=[/a, /tool]", *flags, cwd=short_tmp
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    predicted = extract("--json", "--test")
    assert set(predicted) == {"result", "changes", "comment", "data"}
    assert predicted["result"] is None and not (short_tmp / "bin").exists()
    assert extract("--json")["changes"] == predicted["changes"]
    assert extract("--json")["changes"] == {}
    assert (short_tmp / "bin/tool").read_text() == "one"


def test_local_needs_no_daemon_and_shares_its_receipts(short_tmp, layout):
    daemon = Daemon(short_tmp / "daemon")
    words = ["extract", short_tmp / "tool", f"image=oci:{layout}", "source=/tool"]
    without = daemon.cli(*words)
    assert (without.returncode, "--local" in without.stderr) == (1, True)
    assert "sha256" in daemon.cli(*words, "--local").stdout
    with daemon:
        assert json.loads(daemon.cli(*words, "--json").stdout)["changes"] == {}
        assert str(short_tmp / "tool") in daemon.cli("inventory").stdout


def test_exit_statuses(daemon):
    for words, status, said in [
        (["ping"], 0, "is running"),
        (["job", "job-unknown"], 1, "not_found"),
        ([], 2, "name a function"),
        (["pnig"], 2, '"ping"'),
        (["serv"], 2, '"serve"'),
        (["saltbridge.ping"], 2, 'did you mean "ping"'),
        (["extracted"], 2, 'its function is "extract"'),
        (["ping", "--jsno"], 2, '"--json"'),
        (["extract", "--source-hash", "x"], 2, "source_hash=VALUE"),
        (["ping", "timeuot=3"], 2, '"timeout"'),
        (["ping", "stray"], 2, "key=value"),
        (["extract", "/nonexistent/tool"], 2, "image"),
        (["job", "caf\udce9"], 2, "not UTF-8"),
        (["ping", "timeout='30'"], 0, "is running"),
        (["ping", "--async", "--local"], 2, "needs the daemon"),
    ]:
        done = daemon.cli(*words)
        assert (done.returncode, said in done.stdout + done.stderr) == (status, True), (words, done)


def test_help_version_and_completion():
    def output(*words):
        return run([binary(), *words]).stdout

    assert "Calico:\n  calico_abort_migration " in output("--help")
    assert "source_hash" in output("extract", "--help") == output("help", "extract")
    for words in ([], ["extract"], ["serve"]):
        assert output(*words, "--help").split("\n\n")[1].startswith("Examples:\n  saltbridge ")
    assert '"extract"' in run([binary(), "help", "extrct"], check=False).stderr
    assert output("version").split()[1][0].isdigit()
    assert "extract\t" in output("__complete", "ext")
    assert "source_hash=\t" in output("__complete", "extract", "/tool", "source=/tool", "so")
    assert "pull=always" in output("__complete", "extract", "/tool", "pull=")
    assert "clean=true" in output("__complete", "extract", "/tool", "clean=")
    for words in ["extract", ""], ["inventory", "opt"], ["drain", "node", "kubeconfig="]:
        assert output("__complete", *words) == ":0\n", "the shell completes a path"
    assert "complete" in output("completion", "bash")


def test_wait_draws_a_bar_on_a_terminal_and_jobs_is_a_table(daemon, held, short_tmp):
    job = daemon.cli("extract", short_tmp / "tool", *held.words, "--async").stdout.strip()
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    drawn = bytearray()

    def bar_is_drawn():
        drawn.extend(os.read(screen, 4096))
        return b"[#" in drawn and b"MiB" in drawn

    command = [str(word) for word in daemon.command("wait", job)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env={"TERM": "xterm"}) as waiter:
        try:
            wait_until(bar_is_drawn, "a progress bar", timeout=30, ignoring=BlockingIOError)
        finally:
            held.release()
        assert str(short_tmp / "tool").encode() in waiter.stdout.read()
    os.close(screen)
    os.close(terminal)
    assert waiter.returncode == 0

    heading, row = daemon.cli("jobs").stdout.splitlines()
    assert heading.split() == [
        "ID",
        "FUNCTION",
        "NAME",
        "STATUS",
        "STARTED",
        "DURATION",
        "SALT",
        "JOB",
        "COMMENT",
    ]
    assert row.split()[:4] == [job, "extract", str(short_tmp / "tool"), "succeeded"]
    assert row.index("succeeded") == heading.index("STATUS")


@pytest.mark.parametrize(("flags", "goes_on"), [([], True), (["--local"], False)])
def test_an_interrupt_ends_the_job_only_without_a_daemon(daemon, held, short_tmp, flags, goes_on):
    command = [str(word) for word in daemon.command("extract", short_tmp / "tool", *held.words, *flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=daemon.env) as caller:
        held.reached()
        caller.send_signal(signal.SIGINT)
        said = caller.stderr.read()
    assert (caller.returncode, "the job goes on" in said) == (1, goes_on)
    held.release()
    if goes_on:
        assert daemon.cli("wait", daemon.ok("jobs").data["jobs"][0]["id"]).returncode == 0
    assert (short_tmp / "tool").exists() == goes_on


def test_an_interrupt_before_the_daemon_answers_names_no_job(daemon, short_tmp):
    words = ["extract", short_tmp / "tool", "image=oci:/absent", "source=/tool"]
    with socket.socket(socket.AF_UNIX) as starting:
        starting.bind(str(short_tmp / "starting"))
        starting.listen()
        starting.settimeout(60)
        command = [str(word) for word in daemon.command(*words, "--socket", short_tmp / "starting")]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as caller, starting.accept()[0]:
            caller.send_signal(signal.SIGINT)
            said = caller.stderr.read()
    assert (caller.returncode, "interrupted" in said, "job" in said) == (1, True, False), said


def test_a_large_change_is_summed_up_and_can_be_seen_whole(daemon, short_tmp):
    names = [f"{number:02}" for number in range(30)]
    image = images.Image([images.file(f"app/{name}", name) for name in names]).write_layout(
        short_tmp / "many"
    )
    words = ["extract", short_tmp / "app", f"image=oci:{image}", "source=/app"]
    assert "add --full" in daemon.cli(*words, "--test").stdout
    summary = daemon.cli(*words, "--local").stdout
    assert "30 added" in summary and len(summary.splitlines()) < 20
    hint = shlex.split(summary.split("`")[1])
    assert hint[-3:] == ["--local", "--config", str(daemon.config_file)]
    whole = run([binary(), *hint[1:]]).stdout
    assert all(f"{short_tmp}/app/{name}:" in whole for name in names)


def test_the_table_of_jobs_says_when_it_leaves_some_out(daemon, layout, short_tmp):
    for name in "one", "two":
        daemon.ok("extract", short_tmp / name, image=f"oci:{layout}", source="/tool")
    assert ["raise limit" in daemon.cli("jobs", f"limit={limit}").stdout for limit in (1, 2)] == [True, False]


def test_names_from_an_image_cannot_steer_the_terminal(daemon, short_tmp):
    name = "a\x1b[2J\u202e\nb"
    image = images.Image([images.file(f"app/{name}", "x")]).write_layout(short_tmp / "odd")
    shown = daemon.cli("extract", short_tmp / "app", f"image=oci:{image}", "source=/app").stdout
    (short_tmp / "app" / name).write_text("edited")
    table = daemon.cli("inventory").stdout
    assert not {"\x1b", "\u202e"} & set(shown + table + daemon.cli("inventory", "--full").stdout)
    row = table.splitlines()[1].split()
    assert (row[0], row[-1]) == (rf"{short_tmp}/app/a\x1b[2J\u202e\nb", "content")
