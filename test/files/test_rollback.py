import os
import shutil

import pytest

from files.trees import contents, mode, sha256, stamps
from rig.contract import check_contract
from rig.images import file
from rig.process import needs_root


def test_rollback_needs_no_image_and_does_not_flip_back(daemon, root, image, short_tmp):
    tool = root / "tool"
    assert daemon.call("rollback", tool).code == "not_found"
    for version in ("one", "two"):
        daemon.ok("extract", tool, image=image(file("tool", version)), source="/tool")
    for layout in short_tmp.glob("image-*"):
        shutil.rmtree(layout)

    assert daemon.call("rollback", tool, envelope={"state": "of an unknown run"}).code == "refused"
    before = stamps(root)
    predicted = daemon.ok("rollback", tool, test=True)
    assert stamps(root) == before
    made = daemon.ok("rollback", tool)
    assert made.changes == predicted.changes
    again = daemon.cli("rollback", tool)
    assert again.returncode == 1 and "already rolled back" in again.stdout + again.stderr
    change = made.changes[str(tool)]
    assert (change["old"]["sha256"], change["new"]["sha256"]) == (sha256("two"), sha256("one"))
    assert contents(root) == {"tool": "one"}
    listed = daemon.ok("inventory", root).data["files"][str(tool)]
    assert (listed["drifted"], listed["digest"]) == (False, change["new"]["digest"])


UPGRADE = """
    tool:
      saltbridge.extracted:
        - name: {{ pillar.tool }}
        - image: {{ pillar.image }}
        - source: /tool
    health:
      test.configurable_test_state:
        - result: {{ pillar.healthy }}
        - changes: false
        - require:
          - saltbridge: tool
    restore:
      saltbridge.rolled_back:
        - name: {{ pillar.tool }}
        - onfail:
          - test: health
"""


def test_onfail_undoes_only_a_change_of_the_same_run(daemon, minion, root, image):
    tool, healthy, broken = root / "tool", image(file("tool", "healthy")), image(file("tool", "broken"))
    tool.write_text("ancient")

    def apply(reference, healthy):
        return minion.apply(UPGRADE, pillar={"tool": tool, "image": reference, "healthy": healthy})

    assert apply(healthy, True).changed == {"tool"}

    unrelated = apply(healthy, False)
    assert (unrelated.changed, set(unrelated.failed)) == (set(), {"health"})
    assert "not made in this run" in unrelated["restore"]["comment"]
    assert tool.read_text() == "healthy"

    upgrade = apply(broken, False)
    assert (upgrade.changed, set(upgrade.failed)) == ({"tool", "restore"}, {"health"})
    assert contents(root) == {"tool": "healthy"}


RELEASE = """
    {% for part, destination in [("a", "bin"), ("b", "bin"), ("c", "etc/conf")] %}
    {{ part }}:
      saltbridge.extracted:
        - name: {{ pillar.app }}/{{ destination }}
        - image: {{ pillar.image }}
        - source: /{{ part }}
        - require_in:
          - test: health
    {% endfor %}
    health:
      test.configurable_test_state:
        - result: {{ pillar.healthy }}
        - changes: false
    restore:
      saltbridge.rolled_back:
        - name: {{ pillar.app }}
        - onfail:
          - test: health
"""


def test_onfail_takes_back_all_that_the_run_changed_or_was_told_of(daemon, minion, root, image):
    one, two = (image(file("a/a", v), file("b/b", v), file("c", v)) for v in "12")
    assert not minion.apply(RELEASE, pillar={"app": root, "image": one, "healthy": True}).failed
    before = contents(root)

    # The minion dies after the first install, before it hears of it.
    daemon.ok(
        "extract", root / "bin", image=two, source="/a", envelope={"state": "a", "run": "died"}, ack=False
    )
    daemon.restart()

    upgrade = minion.apply(RELEASE, pillar={"app": root, "image": two, "healthy": False})
    assert (upgrade.changed, set(upgrade.failed)) == ({"a", "b", "c", "restore"}, {"health"})
    assert contents(root) == before


def test_the_state_converges_and_passes_over_what_a_run_was_not_told(daemon, root, image):
    tool = root / "tool"
    tool.write_text("1")
    for run, version, ack in [("first", "2", False), ("second", "3", False), ("third", "3", True)]:
        args = {"image": image(file("tool", version)), "source": "/tool"}
        daemon.ok("extract", tool, envelope={"state": "tool", "run": run}, ack=ack, **args)
    assert daemon.ok("rollback", root, envelope={"state": "back", "run": "second"}).changes == {}
    check_contract(daemon, "rollback", root, lambda: stamps(root), envelope={"state": "back", "run": "third"})
    assert tool.read_text() == "1"


def test_a_repair_is_no_release(daemon, root, image):
    tool = root / "tool"
    one, two = ({"image": image(file("tool", version)), "source": "/tool"} for version in "12")
    daemon.ok("extract", tool, **one)
    daemon.ok("extract", tool, **two)
    tool.write_text("edited")
    assert daemon.ok("extract", tool, **two).changes
    daemon.ok("rollback", tool)
    assert tool.read_text() == "1"


def test_the_function_fails_when_all_has_to_stay(daemon, root, image):
    daemon.ok("extract", root / "tool", image=image(file("tool", "1")), source="/tool")
    (root / "tool").write_text("edited")
    failed = daemon.call("rollback", root / "tool")
    assert (failed.code, contents(root)) == ("not_found", {"tool": "edited"})
    assert "left in place" in failed.warnings[0]


@pytest.mark.parametrize("folder", ["app", "app/lib"])
def test_a_folder_drifts_and_is_mended(daemon, root, image, folder):
    needs_root()
    args, path = {"image": image(file("d/lib/x", "1")), "source": "/d"}, root / folder
    daemon.ok("extract", root / "app", **args)
    path.chmod(0o777)
    os.chown(path, 1234, 5678)
    listed = daemon.ok("inventory", root, drifted=True).data["files"]
    assert {name: item["drift"] for name, item in listed.items()} == {str(path): ["mode", "user", "group"]}

    check_contract(daemon, "extract", root / "app", lambda: stamps(root), **args)
    assert (mode(path), path.stat().st_uid, path.stat().st_gid) == (0o755, 0, 0)
    assert daemon.ok("inventory", root, drifted=True).data["files"] == {}
