from rig import images
from rig.engines import IMAGE


def ran(result):
    assert result.result is True, result
    return "ran" in result.changes


def test_going_back_to_an_earlier_image_runs_it_again(daemon, engine, tmp_path):
    def release(version):
        image = engine.server.load(
            f"registry.test/once:{version}", images.busybox([images.file("made", version)])
        )
        args = {"image": image, "command": "true", "collect": {"/made": tmp_path / "made"}, "once": True}
        return ran(daemon.call("run_container", "certificates", **args)), (tmp_path / "made").read_text()

    steps = [release(version) for version in ("v1", "v2", "v2", "v1")]
    assert steps == [(True, "v1"), (True, "v2"), (False, "v2"), (True, "v1")]


def test_a_failure_that_replaced_collected_files_ends_the_last_success(sh, tmp_path):
    args = {"collect": {"/made": tmp_path / "made"}, "collect_on_failure": True, "once": True}
    assert ran(sh("echo good >/made", **args))
    assert sh("echo bad >/made; false", **args).result is False
    assert ran(sh("echo good >/made", **args))
    assert (tmp_path / "made").read_text() == "good\n"


def test_a_key_alone_decides(sh):
    assert ran(sh("true", once_key=1, environment={"PASSWORD": "one"}))
    assert not ran(sh("true", once_key="1", environment={"PASSWORD": "two"}, mem_limit="64m"))
    assert not ran(sh("false", once_key=1, image="registry.test/absent:1"))
    assert ran(sh("true", once_key=2, environment={"PASSWORD": "one"}))


def test_records_are_listed_and_forgotten_by_name(daemon, sh):
    assert daemon.call("forget_once", "test").code == "not_found"
    first = sh("true", once_key="schema-1")
    [row] = daemon.ok("list_once").data["records"]
    assert (row["name"], row["key"], row["job"], row["image"]) == ("test", "schema-1", first.id, IMAGE)

    assert daemon.ok("forget_once", "test", test=True).changes == {"test": {"old": row, "new": None}}
    assert not ran(sh("true", once_key="schema-1"))
    assert daemon.ok("forget_once", "test").changes == {"test": {"old": row, "new": None}}
    assert daemon.ok("list_once").data["records"] == []
    assert ran(sh("true", once_key="schema-1"))
