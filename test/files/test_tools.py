import pytest

from files.trees import contents, mode, stamps
from rig.contract import check_contract
from rig.images import file


def test_tools_from_several_images(daemon, root, image):
    main, other = image(file("ctl", "ctl"), file("bin/x", "x")), image(file("bin/birdcl", "bird"))
    tools = [
        {"name": "z-ctl", "source": ["/bin/ctl", "/ctl"]},
        {"name": "birdcl", "image": other, "source": "/bin/birdcl", "mode": 700},
        {"name": "x", "source": "/bin/x"},
        {"name": "x", "image": main, "source": ["/bin/x"], "mode": "0751"},
    ]
    folder, args = root / "opt/tools", {"image": main, "mode": 751}
    made = check_contract(daemon, "install_tools", folder, lambda: stamps(root), tools=tools, **args)
    assert contents(folder) == {"z-ctl": "ctl", "birdcl": "bird", "x": "x"}
    assert (mode(folder / "x"), mode(folder / "birdcl"), mode(folder)) == (0o751, 0o700, 0o755)
    assert [tool["name"] for tool in made.data["tools"]] == ["z-ctl", "birdcl", "x"]
    assert len({change["new"]["digest"] for change in made.changes.values()}) == 2

    daemon.ok("install_tools", folder, tools=tools[0], clean=True, **args)
    assert contents(folder) == {"z-ctl": "ctl"}
    daemon.ok("rollback", folder)
    assert contents(folder) == {"z-ctl": "ctl", "birdcl": "bird", "x": "x"}


@pytest.mark.parametrize(
    ("bad", "code", "cause"),
    [
        ({"name": "b", "source": "/absent"}, "not_found", 'the tool "b"'),
        ({"name": "b", "source": "/bin"}, "bad_argument", "is a directory"),
        ({"name": "b", "source": "/bin/b", "source_hash": "0" * 64}, "corrupt", "source_hash"),
        ({"name": "a", "source": "/bin/b"}, "bad_argument", 'tools[0] and tools[1] are both named "a"'),
        ({"name": "../b", "source": "/bin/b"}, "bad_argument", "plain file name"),
        ({"name": "folder", "source": "/bin/b"}, "refused", "is a directory"),
    ],
)
def test_one_bad_tool_installs_none(daemon, root, image, bad, code, cause):
    (root / "folder").mkdir()
    reference = image(file("bin/a", "a"), file("bin/b", "b"))
    failed = daemon.call(
        "install_tools", root, image=reference, tools=[{"name": "a", "source": "/bin/a"}, bad]
    )
    assert (failed.result, failed.code) == (False, code), failed
    assert cause in failed.comment
    assert contents(root) == {"folder": None}


def test_a_tool_needs_an_image(daemon, root):
    failed = daemon.call("install_tools", root, tools=[{"name": "a", "source": "/a"}])
    assert (failed.code, "names no image" in failed.comment) == ("bad_argument", True)
