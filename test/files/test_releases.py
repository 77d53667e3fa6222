"""Named releases, uninstalling, and the space that they take."""

import io
import shutil
import tarfile

import pytest

from files.trees import contents, stamps
from rig.contract import check_contract
from rig.daemon import Daemon
from rig.images import Image, file
from rig.process import unique

VERSIONS = {"1": ("1", "1"), "2": ("2", "2"), "2.1": ("2.1", "2")}


@pytest.fixture
def name():
    return unique("app")


@pytest.fixture
def images(short_tmp):
    def write(tag, app, conf):
        image = Image([file("app/serve", app), file(f"app/only-{app}", ""), file("conf", conf)])
        return f"oci:{image.write_layout(short_tmp / 'images' / tag, tag)}:{tag}"

    return {tag: write(tag, *texts) for tag, texts in VERSIONS.items()}


def tree(version):
    app, conf = VERSIONS[version]
    folders = {"opt": None, "opt/app": None, "etc": None}
    return {**folders, "opt/app/serve": app, f"opt/app/only-{app}": "", "etc/conf": conf}


def install(daemon, root, image, name):
    daemon.ok("extract", root / "opt/app", image=image, source="/app", clean=True, release=name)
    daemon.ok("extract", root / "etc/conf", image=image, source="/conf", release=name)


def test_a_release_goes_back_whole_without_its_images(daemon, root, images, name, short_tmp):
    for image in images.values():
        install(daemon, root, image, name)
    before = stamps(daemon.state_dir / "install")
    install(daemon, root, images["2.1"], name)
    assert stamps(daemon.state_dir / "install") == before
    shutil.rmtree(short_tmp / "images")
    daemon.ok("prune")

    listed = daemon.ok("releases", name).data["releases"][name]
    assert [revision["version"] for revision in listed["revisions"]] == ["2.1", "2", "1"]
    [origin] = listed["revisions"][1]["destinations"][0]["images"]
    assert origin["image"] == images["2"] and origin["digest"].startswith("sha256:")
    assert {one["release"] for one in daemon.ok("inventory", root).data["files"].values()} == {name}

    predicted = daemon.ok("rollback", release=name, test=True)
    assert contents(root) == tree("2.1")
    made = daemon.ok("rollback", release=name)
    assert (made.changes, made.data) == (predicted.changes, predicted.data)
    assert (contents(root), made.data["to"]) == (tree("2"), {"id": "r2", "version": "2"})
    again = daemon.call("rollback", release=name)
    assert again.code == "not_found" and "to=" in again.comment

    check_contract(daemon, "rollback", None, lambda: contents(root), release=name, to=1)
    assert contents(root) == tree("1")
    assert daemon.cli("rollback", f"release={name}", "to=2.1").returncode == 0
    (root / "etc/conf").write_text("edited")
    assert daemon.ok("releases", name).data["releases"][name]["drifted"] == 1


@pytest.mark.parametrize(
    ("fun", "path", "args", "code", "text"),
    [
        ("rollback", None, {}, "bad_argument", "release="),
        ("rollback", "app", {}, "bad_argument", "absolute path"),
        ("rollback", "/opt", {"to": "1"}, "bad_argument", "needs a release"),
        ("rollback", "/opt", {"release": "app"}, "bad_argument", "either"),
        ("rollback", None, {"release": "../unknown"}, "not_found", "no release"),
        ("rollback", None, {"release": "app", "to": 2.1}, "bad_argument", "quote it"),
        ("releases", "unknown", {}, "not_found", "no release"),
        ("uninstall", None, {}, "bad_argument", "owner="),
        ("uninstall", "app", {"owner": "me"}, "bad_argument", "absolute path"),
        ("uninstall", "/nowhere", {"owner": ""}, "bad_argument", '"owner": is empty'),
        ("uninstall", "/nowhere", {"release": " "}, "bad_argument", '"release": is empty'),
        ("uninstall", "", {"owner": "nobody"}, "bad_argument", '"name": is empty'),
        ("rollback", "/nowhere", {"release": ""}, "bad_argument", '"release": is empty'),
        ("rollback", None, {"release": "unknown", "to": ""}, "bad_argument", '"to": is empty'),
        ("rollback", " ", {"release": "unknown"}, "bad_argument", '"name": is empty'),
        ("prune", None, {"kinds": "keep"}, "bad_argument", "kept"),
    ],
)
def test_bad_input(daemon, fun, path, args, code, text):
    failed = daemon.call(fun, path, **args)
    assert failed.code == code and text in failed.comment, failed


FORMULA = """
    {% for source, path in [("/app", "opt/app"), ("/conf", "etc/conf")] %}
    install {{ source }}:
      saltbridge.extracted:
        - name: {{ pillar.root }}/{{ path }}
        - image: {{ pillar.image }}
        - source: {{ source }}
        - clean: true
        - release: {{ pillar.name }}
    {% endfor %}
    health:
      test.configurable_test_state:
        - result: {{ pillar.healthy }}
        - changes: false
    go back:
      saltbridge.rolled_back:
        - release: {{ pillar.name }}
        - onfail:
          - test: health
"""


def test_the_states(daemon, minion, root, images, name):
    def apply(version, healthy):
        pillar = {"root": root, "image": images[version], "name": name, "healthy": healthy}
        return minion.apply(FORMULA, pillar=pillar)

    install(daemon, root, images["1"], name)
    assert not apply("2", True).failed
    assert apply("2", False).changed == set()
    failed = apply("2.1", False)
    assert (failed.changed, contents(root)) == ({"install /app", "go back"}, tree("2"))
    assert failed["go back"]["comment"].endswith("unless you change these states: install /app")
    removed = minion.apply(f"remove it:\n  saltbridge.uninstalled:\n    - release: {name}")
    assert (removed.changed, contents(root)) == ({"remove it"}, {})


def test_an_empty_pillar_value_does_not_widen_an_uninstall(daemon, minion, root, images, name):
    install(daemon, root, images["1"], name)
    formula = f"""
        {root}:
          saltbridge.uninstalled:
            - owner: "{{{{ pillar.get('unset', '') }}}}"
    """
    assert minion.apply(formula).failed
    assert contents(root) == tree("1")


@pytest.mark.parametrize("release", [None, "repaired"])
def test_a_repair_by_hand_is_no_second_owner(daemon, root, images, release):
    state = {"source": "/app", "clean": True, "release": release, "envelope": {"state": "app"}}
    daemon.ok("extract", root, image=images["1"], **state)
    (root / "serve").write_text("edited")
    daemon.ok("extract", root, image=images["1"], source="/app", release=release)
    (root / "only-1").unlink()
    daemon.ok("extract", root / "only-1", image=images["1"], source="/app/only-1", release=release)
    assert not daemon.ok("extract", root, image=images["2"], **state).warnings
    assert contents(root) == {"serve": "2", "only-2": ""}
    if release:
        assert daemon.ok("releases", release).data["releases"][release]["current"] == "r2"


def test_an_uninstall_can_be_rolled_back_until_it_is_pruned(root, images, short_tmp):
    with Daemon(short_tmp / "daemon") as daemon:
        for version in "1", "2":
            install(daemon, root, images[version], "app")
        check_contract(daemon, "uninstall", None, lambda: contents(root), release="app")
        assert (contents(root), daemon.ok("inventory").data["files"]) == ({}, {})
        daemon.ok("prune")
        daemon.ok("rollback", release="app")
        assert contents(root) == tree("2")

        (root / "etc/conf").write_text("edited")
        removed = daemon.ok("uninstall", root)
        assert removed.data["left"] == {str(root / "etc/conf"): "edited"} and "changed" in removed.warnings[0]
        assert contents(root) == {"etc": None, "etc/conf": "edited"}

        output = daemon.state_dir / "tools/output"
        output.mkdir(parents=True)
        (output / "content").write_text("written by a tool")
        usage = daemon.ok("disk_usage").data["kinds"]
        assert set(usage) == {"cache", "kept", "tools", "images", "receipts", "jobs", "backups", "other"}
        # Only its format and its locks are left of the cache.
        assert usage["cache"]["files"] <= 2 < usage["images"]["files"]
        assert daemon.ok("prune", kinds="all", older_than="1h").changes == {}
        pruned = daemon.ok("prune", kinds="kept,tools").changes
        assert pruned == {
            f"{kind}_bytes": {"old": usage[kind]["prunable_bytes"], "new": 0} for kind in ("kept", "tools")
        }
        assert (
            daemon.call("rollback", release="app").code == daemon.call("rollback", root).code == "not_found"
        )


def test_kube_node_clean_uninstalls_only_the_formulas_files(daemon, minion, root, images):
    (root / "serve").write_text("the host's own")
    daemon.ok("extract", root, image=images["1"], source="/app", owner="kube_node:plugins")
    daemon.ok("extract", root / "conf", image=images["1"], source="/conf")
    assert not minion.apply("include: [kube_node.clean]").failed
    assert contents(root) == {"serve": "the host's own", "conf": "1"}


def test_a_release_of_archives_goes_back_and_is_reported_to_the_fleet(daemon, minion, root, name, short_tmp):
    folder = short_tmp / "archives"
    folder.mkdir()
    for version, texts in VERSIONS.items():
        archive = folder / f"app-{version}.tar.gz"
        with tarfile.open(archive, "w:gz") as tar:
            for member, text in zip(("app", "conf"), texts, strict=True):
                info = tarfile.TarInfo(member)
                info.size = len(text)
                tar.addfile(info, io.BytesIO(text.encode()))
        for member in "conf", "app":
            daemon.ok("extract", root / member, archive=archive, source=f"/{member}", release=name)
    shutil.rmtree(folder)
    daemon.ok("prune")
    for to, version in (None, "2"), ("1", "1"), ("2.1", "2.1"):
        assert daemon.ok("rollback", release=name, to=to).data["to"]["version"] == version
        assert contents(root) == dict(zip(("app", "conf"), VERSIONS[version], strict=True))

    (root / "conf").write_text("edited")
    report = minion.call("saltbridge_fleet.report", f"release={name}")
    content = daemon.ok("releases", name).data["releases"][name]["content"]
    assert (report["releases"], report["files"], report["drifted"]) == ({name: ["2.1", content]}, {}, 1)
