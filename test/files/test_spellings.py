"""Destinations, globs and state IDs, as people write them."""

import pytest

from files.trees import contents, mode, stamps
from rig.contract import check_contract
from rig.images import file, symlink
from rig.process import run

PLUGINS = [file(f"opt/cni/bin/{name}") for name in ("bridge", "install", "loopback")]


@pytest.mark.parametrize("ending", ["/", "//", "/.", "/ "])
def test_a_slash_means_a_folder(daemon, root, image, ending):
    name, tool = f"{root}/opt/tools{ending}", root / "opt/tools/ctl"
    args = {"image": image(file("real", "x"), symlink("bin/ctl", "/real")), "source": "/bin/ctl", "mode": 600}
    made = check_contract(daemon, "extract", name, lambda: stamps(root), **args)
    assert (list(made.changes), tool.read_text(), mode(tool.parent)) == ([str(tool)], "x", 0o755)
    assert list(daemon.ok("inventory", name).data["files"]) == [str(tool)]
    daemon.ok("rollback", name)
    assert contents(root) == {}


def test_a_slash_keeps_a_file_in_the_way_unless_the_same_owner_installed_it(daemon, root, image):
    args = {"image": image(file("ctl", "x")), "source": "/ctl"}
    (root / "theirs").write_text("theirs")
    assert daemon.call("extract", f"{root}/theirs/", **args).code == "refused"
    daemon.ok("extract", root / "tools", **args)
    daemon.ok("extract", f"{root}/tools/", **args)
    assert contents(root) == {"theirs": "theirs", "tools": None, "tools/ctl": "x"}


def test_a_relative_destination_keeps_its_slash(daemon, root, image):
    words = [f"image={image(file('ctl', 'x'))}", "source=/ctl"]
    for name in ("tools/", "."):
        run(daemon.command("extract", name, *words), cwd=root)
    assert contents(root) == {"ctl": "x", "tools": None, "tools/ctl": "x"}


def test_lost_changes_are_reported_again_with_or_without_the_slash(daemon, root, image):
    args = {"image": image(*PLUGINS), "source": "/opt/cni/bin"}
    lost = daemon.call("extract", root, ack=False, **args)
    assert daemon.ok("extract", f"{root}/", **args).changes == lost.changes != {}


@pytest.mark.parametrize(
    "globs",
    [
        {"exclude": ["/opt/cni/bin/install", "/opt/cni/bin/loop*"]},
        {"exclude": ["./install", "loopback/", "in-another-version"]},
        {"exclude": " {install,loopback}\n"},
        {"include": "/opt/cni/bin/bridge"},
    ],
)
def test_globs_are_read_as_meant(daemon, root, image, globs):
    made = daemon.ok("extract", root, image=image(*PLUGINS), source="/opt/cni/bin/", **globs)
    assert (list(contents(root)), made.warnings or []) == (["bridge"], [])


@pytest.mark.parametrize(
    ("globs", "advice"),
    [
        ({"exclude": "install,loopback"}, "[install, loopback]"),
        ({"include": "install, loopback"}, "[install, loopback]"),
        ({"exclude": ["install loopback"]}, "[install, loopback]"),
        ({"exclude": {"install": None, "loopback": None}}, "write [a, b]"),
        ({"exclude": "opt/cni/bin/install"}, 'write "install"'),
        ({"exclude": "../bin/install"}, "can match nothing"),
        ({"exclude": "!bridge"}, "cannot be negated"),
    ],
)
def test_other_globs_are_refused_with_the_right_spelling(daemon, root, image, globs, advice):
    args = {"image": image(*PLUGINS), "source": "/opt/cni/bin", **globs}
    for failed in (daemon.call("extract", root, **args), daemon.call("stage", files=[args])):
        assert (failed.code, advice in failed.comment) == ("bad_argument", True), failed
    assert contents(root) == {}


def test_clean_in_a_state_whose_id_holds_the_version(short_tmp, daemon, root, image):
    def apply(version, *names, **args):
        layout = short_tmp / f"cni-{version}"
        made = image(*(file(f"bin/{name}", version) for name in names))
        layout.symlink_to(made.removeprefix("oci:"))
        state = {"state": f"cni {version}"}
        return daemon.ok(
            "extract", root, image=f"oci:{layout}", source="/bin", clean=True, envelope=state, **args
        )

    apply("1.0", "bridge", "flannel")
    assert not apply("1.1", "bridge", "dhcp").warnings
    assert contents(root) == {"bridge": "1.1", "dhcp": "1.1"}

    # An owner that the user chose is never taken for another.
    chosen = apply("1.2", "bridge", owner="cni 1.2")
    assert f'"cni 1.1": {root}/dhcp;' in chosen.warnings[0]
    apply("1.3", "bridge", owner="cni 1.1")
    assert contents(root) == {"bridge": "1.3"}
