from rig.engines import IMAGE
from rig.process import wait_until


def test_the_output_of_background_runs_goes_with_the_history(daemon):
    daemon.config["job_history"] = 2
    daemon.restart()
    for number in range(4):
        command = ["sh", "-c", f"echo output-$(({number} + 10))"]
        job = daemon.ok(
            "run_container", f"run-{number}", image=IMAGE, command=command, envelope={"async": True}
        )
        wait_until(lambda job=job: daemon.ok("job", job.data["job"]).data["outcome"], "the run")
    daemon.stop()

    files = [path for path in (daemon.state_dir / "jobs").rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files)
    assert [number for number in range(10, 14) if b"output-%d" % number in stored] == [12, 13]
