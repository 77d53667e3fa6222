"""What a container has printed, while it runs and afterwards."""

import subprocess

from rig.engines import IMAGE
from rig.process import wait_until

BACKGROUND = {"async": True}


def test_a_running_container_is_read_and_followed_with_its_secret_masked(daemon, gate):
    args = gate.args(
        before="echo one; echo warning >&2; printf 'key: half-'", after="echo planted; seq 3; exit 3"
    )
    secret = {"KEY": "half-planted"}
    job = daemon.ok("run_container", "app", **args, secret_environment=secret, envelope=BACKGROUND).data[
        "job"
    ]
    so_far = {"stdout": "one\nkey: ", "stderr": "warning\n"}
    wait_until(lambda: daemon.ok("logs", job).data["logs"] == so_far, "the first lines")
    first = daemon.ok("logs", job).data
    assert (first["status"], first["ended"], first["offset"]) == (
        "running",
        False,
        {"stdout": 9, "stderr": 8},
    )

    follow = daemon.command("logs", job, "--follow")
    with subprocess.Popen(follow, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.read(9) == so_far["stdout"]
            daemon.kill()
            daemon.start()
        finally:
            gate.open()
        rest = "<redacted>\n1\n2\n3\n"
        assert follower.stdout.read() == rest
        assert follower.stderr.read() == f"warning\nsaltbridge: {job}: failed.\n"
    assert follower.returncode == 0

    assert daemon.ok("logs", job, offset=first["offset"]).data["logs"] == {"stdout": rest, "stderr": ""}
    assert daemon.ok("logs", job, offset=4).data["logs"] == {"stdout": f"key: {rest}", "stderr": "ing\n"}
    assert daemon.cli("logs", job, "tail=2", "--local").stdout == "2\n3\n"
    assert daemon.cli("logs", job, "offset={stdout: 24}").stdout == "3\n"


def test_a_long_log_comes_in_pages_and_the_command_line_joins_them(daemon):
    job = daemon.ok("run_container", "long", image=IMAGE, command=["seq", "100000"]).id
    page = daemon.ok("logs", job)
    assert (len(page.data["logs"]["stdout"]), page.data["more"]) == (256 << 10, True)
    assert "There is more" in page.comment
    assert daemon.cli("logs", job).stdout == "".join(f"{number + 1}\n" for number in range(100000))
