"""The formula of "Release an application", under real Salt on a node with systemd."""

import pytest

from rig.application import new_password
from rig.manual import shows
from rig.process import wait_until

INSTALL, MIGRATE, RESTART = "install the files", "migrate the database", "restart and check"
RESTORE = "restore the service"


def steps(app, release, *, broken=False):
    """Returns each state of a release, with the event at which the site can hold it."""
    forward = [
        (INSTALL, release.layer),
        (MIGRATE, f"migrate/{release.build}"),
        (RESTART, f"stop/{app.good.build}"),
        (RESTART, f"start/{release.build}"),
    ]
    return [*forward, (RESTORE, f"start/{app.good.build}")] if broken else forward


def begin(app, *, broken=False):
    """Chooses a new release, and holds each of its steps."""
    release = app.publish(broken="serve" if broken else None)
    app.choose(release.version)
    held = steps(app, release, broken=broken)
    for _, event in held:
        app.site.hold(event)
    return release, held


def reach(app, call, event):
    call.wait_for(lambda: event in app.site.events, event)


def assert_outcome(app, run, release, *, broken):
    assert app.count("migrate", release) == 1
    if broken:
        assert set(run.failed) == {RESTART, "record the good version"}
        assert run.returncode != 0
    else:
        assert (run.failed, app.count("start", release)) == ({}, 1)
        app.good = release
    app.assert_serves(app.good)


def test_a_release_prints_what_the_page_says_and_is_not_repeated(app):
    release = app.publish("2.0")
    app.choose("2.0")
    assert app.apply("test=True").changed >= {INSTALL, MIGRATE, RESTART}
    app.assert_serves(app.good)
    assert app.count("migrate", release) == 0

    output = app.node.sh(app.page["sh"])
    app.outputs.append(output)
    app.good = release
    assert shows(output, app.page["text"]), output
    app.assert_password_is_hidden()

    app.publish("2.0")
    app.site.password = new_password()
    app.choose("2.0")
    again = app.apply()
    assert again.changed == set()
    assert_outcome(app, again, release, broken=False)


def test_a_tag_that_moves_between_the_files_and_the_migration(app):
    release = app.publish()
    app.choose(release.version)
    app.site.hold(release.layer)
    with app.salt_call() as call:
        reach(app, call, release.layer)
        pushed_over = app.publish(release.version)
        app.site.release(release.layer)
        run = app.finish(call)
    assert (run[MIGRATE]["data"]["runtime"], app.count("migrate", pushed_over)) == (app.runtime, 0)
    assert_outcome(app, run, release, broken=False)


def test_a_failed_migration_restores_the_files_and_leaves_the_service_running(app):
    release, before = app.publish(broken="migrate"), app.node.unit("app", "InvocationID")
    app.choose(release.version)
    run = app.apply()
    assert "Connecting as app:<redacted>" in run.failed[MIGRATE]
    assert run.changed == {INSTALL, MIGRATE, "restore the files"}
    assert app.node.unit("app", "InvocationID") == before
    app.assert_serves(app.good)


def test_a_version_that_does_not_exist_changes_nothing(app):
    app.choose("0.0")
    run = app.apply()
    assert (INSTALL in run.failed, run.changed) == (True, set())
    app.assert_serves(app.good)


@pytest.mark.parametrize("broken", [False, True], ids=["good", "broken"])
def test_the_daemon_is_killed_at_each_step(app, broken):
    release, held = begin(app, broken=broken)
    with app.salt_call() as call:
        for _, event in held:
            reach(app, call, event)
            app.kill_daemon()
            app.site.release(event)
        run = app.finish(call)
    assert run.changed >= {INSTALL, MIGRATE, RESTART}
    assert run[MIGRATE]["changes"]["stdout"].splitlines() == [
        "Connecting as app:<redacted>",
        f"Migrated to {release.version}",
    ]
    assert_outcome(app, run, release, broken=broken)


def test_salt_is_killed_at_each_step_and_the_next_run_finds_it_unfinished(app):
    def begun(state):
        name = {INSTALL: "/opt/app", RESTART: "app"}.get(state, state)
        return app.node.path("/var/log/salt/minion").read_text().count(f"Running state [{name}]")

    release, held = begin(app)
    left = None
    for step in [*held, None]:
        before = left and begun(left[0])
        with app.salt_call() as call:
            if left:
                call.wait_for(lambda state=left[0], before=before: begun(state) > before, left[0])
                app.site.release(left[1])
            if step:
                reach(app, call, step[1])
                app.kill_salt(call)
            else:
                assert_outcome(app, app.finish(call), release, broken=False)
        left = step


def test_salt_is_killed_at_each_step_of_a_broken_release_and_the_step_ends_alone(app):
    release, held = begin(app, broken=True)
    # The restart's job goes on into its check, so that would be no run's step.
    app.site.release(held.pop(2)[1])
    for _, event in held:
        with app.salt_call() as call:
            reach(app, call, event)
            app.kill_salt(call)
        app.site.release(event)
        wait_until(lambda: not app.unfinished_jobs(), "the job that was left behind")
    assert_outcome(app, app.apply(), release, broken=True)
