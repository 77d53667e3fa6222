"""Starting and stopping."""

import os
import signal

import pytest

from rig.daemon import Daemon


def test_a_stale_socket_is_replaced(daemon):
    daemon.kill()
    assert daemon.socket.is_socket()
    assert daemon.start().call("ping").result is True


def test_a_live_socket_is_refused(daemon):
    second = daemon.cli("serve")
    assert (second.returncode, "already listening" in second.stderr) == (1, True)
    assert daemon.ok("ping").data["pid"] == daemon.pid


def test_a_file_in_the_sockets_place_is_kept(short_tmp):
    daemon = Daemon(short_tmp)
    daemon.socket.write_text("precious")
    assert "not a socket" in daemon.cli("serve").stderr
    assert daemon.socket.read_text() == "precious"


def test_an_unknown_key_is_an_error_with_its_line(short_tmp):
    daemon = Daemon(short_tmp)
    lines = daemon.config_file.read_text().splitlines()
    daemon.config_file.write_text("\n".join([*lines, "max_job: 3"]))
    done = daemon.cli("serve")
    assert done.returncode == 1
    assert f"line {len(lines) + 1}" in done.stderr and '"max_jobs"' in done.stderr
    assert not daemon.socket.exists()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_is_clean_whoever_is_connected(daemon, raw, held, short_tmp, how):
    raw()
    pending = daemon.begin("extract", short_tmp / "bin/tool", **held.args)
    held.reached()
    os.kill(daemon.pid, how)
    assert daemon.process.wait(timeout=20) == 0
    assert not daemon.socket.exists() and not (short_tmp / "bin").exists()

    held.release()
    assert daemon.start().resend(pending).result().changes
    assert (short_tmp / "bin/tool").read_bytes() == held.CONTENT


def test_a_folder_that_holds_others_is_not_taken_for_the_state(short_tmp):
    daemon = Daemon(short_tmp)
    (daemon.state_dir / "postgresql").mkdir(parents=True)
    daemon.state_dir.chmod(0o755)
    done = daemon.cli("jobs", "--local")
    assert (done.returncode, "shared directory" in done.stderr) == (1, True)
    assert daemon.state_dir.stat().st_mode & 0o777 == 0o755

    (daemon.state_dir / "postgresql").rename(daemon.state_dir / "lost+found")
    for _ in "new", "in use":
        daemon.state_dir.chmod(0o755)
        assert daemon.cli("jobs", "--local").returncode == 0
        assert daemon.state_dir.stat().st_mode & 0o777 == 0o700
