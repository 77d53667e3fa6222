from rig import images
from rig.engines import IMAGE
from rig.process import wait_until


def shell(name, script):
    return {"name": name, "command": ["sh", "-c", script]}


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_commands_and_sources_converge_together(daemon, engine, tmp_path):
    folder = tmp_path / "tools"
    # Each run writes other bytes, so a second run would show.
    random = f"mkdir {folder}/lib; head -c 16 /dev/urandom >{folder}/lib/"
    tools = [shell("a", random + "a"), shell("b", random + "b"), {"name": "group", "source": "/etc/group"}]

    def install(**args):
        return daemon.ok("install_tools", folder, **{"image": IMAGE, "tools": tools, "mode": "0751", **args})

    assert (install(test=True).result, folder.exists()) == (None, False)
    assert set(install().changes) == {f"{folder}/{name}" for name in ("lib/a", "lib/b", "group")}
    installed = files(folder)
    assert (folder / "lib/a").stat().st_mode & 0o7777 == 0o751
    assert (install(test=True).result, install().changes) == (True, {})

    (folder / "lib/a").write_text("damaged")
    assert install(test=True).changes == install().changes != {}
    assert files(folder) == installed

    tools.pop()
    newer = engine.server.load("registry.test/box:2", images.busybox(Entrypoint=["false"]))
    assert set(install(image=newer).changes) == {f"{folder}/lib/a", f"{folder}/lib/b"}


def test_a_dry_run_predicts_no_removal_of_what_a_command_may_write_again(daemon, tmp_path):
    def install(script, **args):
        tools = [shell("a", script)]
        return daemon.ok("install_tools", tmp_path, image=IMAGE, tools=tools, tools_mount="/out", **args)

    install("touch /out/a /out/kept /out/dropped")
    assert list(install("touch /out/a /out/kept", clean=True, test=True).changes) == [f"{tmp_path}/a"]
    assert list(install("touch /out/a /out/kept", clean=True).changes) == [f"{tmp_path}/dropped"]


def test_a_command_that_fails_or_writes_nothing_or_clashes_installs_nothing(daemon, tmp_path):
    for script, cause in [
        ("touch /out/half; echo broke >&2; exit 3", "code 3\nstderr ends:\nbroke"),
        ("true", "wrote no file in /out"),
        ("touch /out/group", '"group" is listed twice'),
    ]:
        tools = [{"name": "group", "source": "/etc/group"}, shell("bad", script)]
        done = daemon.call("install_tools", tmp_path / "tools", image=IMAGE, tools=tools, tools_mount="/out")
        assert (done.result, done.changes, cause in done.comment) == (False, {}, True), done
        assert list(tmp_path.iterdir()) == []


def test_a_command_survives_a_crash_of_the_daemon(daemon, tmp_path):
    script = "hostname >/out/started; until [ -e /out/go ]; do sleep 0.05; done; rm /out/go"
    pending = daemon.begin(
        "install_tools", tmp_path, image=IMAGE, tools=[shell("a", script)], tools_mount="/out"
    )
    [started] = wait_until(lambda: list(daemon.state_dir.rglob("started")), "the command to start")
    first = wait_until(started.read_bytes)
    daemon.kill()
    (started.parent / "go").touch()
    assert daemon.start().resend(pending).result().result is True
    assert files(tmp_path) == {"started": first}
