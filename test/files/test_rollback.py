import shutil

from files.trees import contents, sha256, stamps
from rig.contract import check_contract
from rig.images import file


def test_rollback_needs_no_image_and_does_not_flip_back(daemon, root, image, short_tmp):
    tool = root / "tool"
    assert daemon.ok("rollback", tool).changes == {}
    for version in ("one", "two"):
        daemon.ok("extract", tool, image=image(file("tool", version)), source="/tool")
    for layout in short_tmp.glob("image-*"):
        shutil.rmtree(layout)

    assert daemon.call("rollback", tool, envelope={"state": "of an unknown run"}).code == "refused"
    change = check_contract(daemon, "rollback", tool, lambda: stamps(root)).changes[str(tool)]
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
