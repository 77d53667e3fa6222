import os

import pytest

from rig import images


def tree(folder):
    def describe(path):
        if path.is_symlink():
            return "-> " + os.readlink(path)
        return f"{path.stat().st_mode & 0o7777:o} " + ("dir" if path.is_dir() else path.read_text())

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def test_collects_what_the_container_saw(sh, tmp_path):
    out, bound = tmp_path / "out", tmp_path / "bound"
    script = """
        set -e; mkdir -p /real/sub /real/bound; ln -s /real /link; cd /real
        printf a >a; chmod 4750 a; ln a hard; printf b >sub/b; mkfifo pipe
        ln -s /real/sub/b absolute; ln -s ../absolute sub/chain; ln -s . self
        ln -s /etc/passwd outside; ln -s self/.. escape; ln -s loop loop
        printf c >bound/c; printf v >/volume/v; ln -s /real/bound/c /last
    """
    collect = {"/link/": out / "dir", "/volume/v": out / "v", "/last": out / "c"}
    done = sh(script, collect=collect, binds=f"{bound}:/real/bound")
    assert done.result is True, done
    assert tree(out) == {
        "dir": "755 dir",
        "dir/a": "750 a",
        "dir/hard": "750 a",
        "dir/sub": "755 dir",
        "dir/sub/b": "644 b",
        "dir/absolute": "-> sub/b",
        "dir/sub/chain": "-> b",
        "dir/self": "-> .",
        "dir/bound": "755 dir",
        "dir/bound/c": "644 c",
        "v": "644 v",
        "c": "644 c",
    }
    assert str(out / "v") in done.changes["collected"]
    assert sorted(warning.split()[0] for warning in done.warnings) == [
        f"/real/{name}" for name in ("escape", "loop", "outside", "pipe")
    ]


def test_links_and_mounts_within_each_other(sh, engine, tmp_path):
    entries = [images.directory("real"), images.symlink("link", "/real"), images.file("real/b/covered")]
    image = engine.server.load("registry.test/mounts:1", images.busybox(entries))
    script = """
        set -e; printf root >/f; cd /real/b; printf bound >f; ln f hard; printf inner >in/f
        ln -s f relative; ln -s /f absolute
    """
    out, binds = tmp_path / "out", [f"{tmp_path}/b:/link/b", f"{tmp_path}/in:/link/b/in"]
    collect = {
        "/real": out / "all",
        "/real/b/relative": out / "relative",
        "/link/b/absolute": out / "absolute",
    }
    done = sh(script, image=image, binds=binds, collect=collect)
    assert done.result is True, done.comment
    assert {name: text for name, text in tree(out).items() if not text.endswith("dir")} == {
        **{"all/b/f": "644 bound", "all/b/hard": "644 bound", "all/b/in/f": "644 inner"},
        **{"all/b/relative": "-> f", "relative": "644 bound", "absolute": "644 root"},
    }


def test_a_file_is_replaced_by_rename_and_can_be_rolled_back(sh, daemon, tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    with file.open() as reader:
        assert sh("printf new >/f", collect=f"/f:{file}").result is True
        assert (reader.read(), file.read_text()) == ("old", "new")
    daemon.ok("rollback", file)
    assert file.read_text() == "old"


def test_one_missing_path_fails_the_run_and_nothing_is_collected(sh, tmp_path):
    # The container deletes a file of its image, which a look at the layers would still find.
    done = sh("touch /a; rm /etc/group", collect={"/a": tmp_path / "a", "/etc/group": tmp_path / "b"})
    assert (done.result, done.code, done.data["exit_code"]) == (False, "not_found", 0)
    assert "left nothing at /etc/group" in done.comment
    assert tree(tmp_path) == {}


def test_a_bind_inside_a_tmpfs_is_collected(sh, tmp_path):
    done = sh("printf a >/t/b/a", tmpfs="/t", binds=f"{tmp_path}/b:/t/b", collect={"/t/b/a": tmp_path / "a"})
    assert (done.result, (tmp_path / "a").read_text()) == (True, "a")


def test_a_failed_run_is_collected_only_on_request(sh, tmp_path):
    for wanted, expected in (False, {}), (True, {"f": "644 half"}):
        done = sh("printf half >/f; exit 1", collect={"/f": tmp_path / "f"}, collect_on_failure=wanted)
        assert (done.code, tree(tmp_path)) == ("exit_status", expected)


def test_a_directory_on_the_host_keeps_its_mode_and_its_other_files(sh, tmp_path):
    (tmp_path / "keys").mkdir(0o700)
    (tmp_path / "keys/mine").write_text("kept")
    assert sh("mkdir -m 777 /out; umask 77; printf k >/out/key", collect={"/out": tmp_path / "keys"}).result
    assert tree(tmp_path) == {"keys": "700 dir", "keys/mine": "644 kept", "keys/key": "600 k"}


def test_what_a_directory_kept_private_stays_private(sh, tmp_path):
    (tmp_path / "open").mkdir(0o755)
    script = "mkdir -m 700 /out; mkdir /out/sub; printf k | tee /out/key >/out/sub/key; ln -s /out/sub /link"
    collect = [f"/out:{tmp_path}/new", f"/out:{tmp_path}/open", f"/link/key:{tmp_path}/key"]
    assert sh(script, collect=collect).result is True
    assert tree(tmp_path) == {
        **{"new": "700 dir", "new/key": "644 k", "new/sub": "755 dir", "new/sub/key": "644 k"},
        **{"open": "755 dir", "open/key": "600 k", "open/sub": "700 dir", "open/sub/key": "644 k"},
        "key": "600 k",
    }


def test_collected_files_take_an_owner_and_a_mode(sh, tmp_path):
    args = {"collect": {"/out": tmp_path / "out"}, "collect_group": 4242, "collect_mode": "0440"}
    refused = sh("true", collect_user="no-such-user", **args)
    assert (refused.code, refused.changes) == ("not_found", {})
    assert sh("mkdir -m 750 /out; printf k >/out/key", collect_user="nobody", **args).result is True
    assert tree(tmp_path) == {"out": "750 dir", "out/key": "440 k"}
    assert {(path.owner(), path.stat().st_gid) for path in tmp_path.rglob("*")} == {("nobody", 4242)}


@pytest.mark.parametrize(
    ("source", "tmpfs"), [("/link", "/real"), ("/real", "/link"), ("/link", "/real/sub")]
)
def test_a_link_does_not_hide_that_a_path_was_in_memory(sh, engine, tmp_path, source, tmpfs):
    entries = [images.directory("real"), images.symlink("link", "/real")]
    image = engine.server.load("registry.test/memory:1", images.busybox(entries))
    done = sh("mkdir -p /real/sub; touch /real/sub/f", image=image, tmpfs=tmpfs, collect={source: tmp_path})
    assert (done.result, "is in memory" in done.comment, tree(tmp_path)) == (False, True, {})
