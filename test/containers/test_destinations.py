"""Collected files obey the rules of an installed one."""

from rig.engines import IMAGE


def test_a_slash_means_a_folder(sh, tmp_path):
    done = sh("printf x >/report", collect=f"/report:{tmp_path}/out/")
    assert list(done.changes["collected"]) == [f"{tmp_path}/out/report"], done
    assert (tmp_path / "out/report").read_text() == "x"


def test_no_container_runs_for_a_destination_that_is_refused(sh, daemon, tmp_path):
    (tmp_path / "file").touch()
    tools = [{"name": "x", "command": "true"}]
    for destination, cause in [
        (daemon.state_dir / "x", "state folder"),
        (tmp_path / "file/x", "not a directory"),
    ]:
        for test in (True, False):
            for failed in (
                sh("touch /out/ran", binds=f"{tmp_path}:/out", collect=f"/out:{destination}", test=test),
                daemon.call("install_tools", destination, image=IMAGE, tools=tools, test=test),
            ):
                assert (failed.code, cause in failed.comment) == ("refused", True), failed
    assert not (tmp_path / "ran").exists()
