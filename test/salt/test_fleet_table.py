"""The fleet's table, from simulated answers."""

from rig.answers import answer, file, table
from rig.manual import DOCS, blocks

TOOL = {"/usr/bin/tool": file("registry.example.com/tool:3", "tool")}


def marked(answers, by=None):
    return [" ".join(line.split()[1:]) for line in table(answers, by).splitlines() if line.startswith("!")]


def test_the_manuals_table():
    answers = {f"web{number:02}": answer(TOOL, {"shop": "2.1"}) for number in range(40)}
    edited = {f"/opt/shop/{name}": file("shop:2", "shop", release="shop", drifted=True) for name in "ab"}
    answers["web07"] = answer({**TOOL, **edited}, {"shop": "2"})
    answers["web12"] = answer(TOOL, {"shop": "2.1"}, cordon="disk-swap")
    answers["web31"] = answer({}, {"shop": "2.1"}, failed=1)
    answers["web40"] = False
    [shown] = [text for language, text in blocks(DOCS / "how-to/see-the-fleet.md") if language == "text"]
    assert table(answers) == shown.rstrip()


def test_a_moved_tag_a_tie_and_groups():
    def plugins(digest):
        return {f"/opt/cni/bin/{number}": file("cni:1", "cni", digest) for number in range(9)}

    answers = {"a": answer(plugins("a"), group="x"), "b": answer(plugins("b"), group="x")}
    assert marked(answers) == [f"/opt/cni/bin/ cni:1 ({name * 12}) 1 {name}" for name in "ab"]
    answers["b"]["group"] = "y"
    assert marked(answers, "role") == []
    assert len(answer(plugins("a"), all_files=True)["files"]) == 9


def test_what_is_not_known_is_said_and_names_stay_text():
    answers = {
        "a\x1b[2J": answer(TOOL, down=["node_status"]),
        "b": answer(TOOL, down=["inventory"]),
        "c": answer(TOOL, down=["ping"]),
        "d": "'saltbridge_fleet.report' is not available.",
    }
    assert marked(answers) == [
        r"cordon unknown away 1 a\x1b[2J",
        "daemon down away 1 c",
        "files unknown away 1 b",
        "no answer lacks the modules; run saltutil.sync_all 1 d",
    ]
