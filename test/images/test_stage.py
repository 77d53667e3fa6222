import hashlib
import os
import shutil

import pytest

from rig.contract import check_contract
from rig.daemon import Daemon
from rig.images import Image, file, symlink
from rig.process import run


def test_staged_files_are_installed_with_the_registry_gone(daemon, shelf, tools, tmp_path):
    first, second = shelf.push("1", tools), shelf.push("2", Image([file("ctl", "ctl")]))
    files = [
        {"image": first, "source": "/big"},
        {"image": first, "source": "/small"},
        {"image": first, "source": "/cni", "exclude": "bridge"},
        {"image": second, "source": ["/usr/bin/ctl", "/ctl"]},
    ]

    def staged():
        return sorted(daemon.state_dir.glob("images/trees/*.staged"))

    made = check_contract(daemon, "stage", "upgrade", staged, files=files)
    assert len(made.changes) == 4
    assert made.changes[f"{second} /ctl"]["new"]["sha256"] == hashlib.sha256(b"ctl").hexdigest()
    assert sorted(shelf.downloads) == sorted(shelf.layers)

    shelf.close()
    daemon.restart()
    for number, arguments in enumerate(files):
        daemon.ok("extract", tmp_path / str(number), **arguments)
    daemon.ok("extract", tmp_path / "pinned", image=made.data["images"][second]["pinned"], source="/ctl")
    assert [(tmp_path / name).read_text() for name in ("1", "2/loopback", "3", "pinned")] == [
        "small",
        "loopback",
        "ctl",
        "ctl",
    ]


def test_a_large_program_is_moved_and_stays_staged(daemon, shelf, tmp_path):
    if run(["stat", "--file-system", "--format=%t", tmp_path]).stdout.strip() != "ef53":
        pytest.skip("programs are moved on ext4 alone")
    program = b"a program " * 500_000
    source = {"image": shelf.push("1", Image([file("program", program)])), "source": "/program"}
    cached = daemon.state_dir / "images/files" / hashlib.sha256(program).hexdigest()
    daemon.ok("stage", files=source)
    inode = cached.stat().st_ino
    shelf.close()

    first, second = tmp_path / "first", tmp_path / "second"
    daemon.ok("extract", tmp_path / "trial", copy=True, **source)
    daemon.ok("extract", first, mode="0751", **source)
    assert (first.stat().st_ino, first.stat().st_nlink, first.stat().st_mode) == (inode, 1, 0o100751)
    assert not cached.exists()
    daemon.restart()
    assert daemon.ok("stage", files=source).changes == {}
    assert daemon.ok("extract", first, mode="0751", **source).changes == {}

    # An edit reaches neither a second destination nor the repair.
    with first.open("r+b") as edited:
        edited.write(b"edited")
    daemon.ok("extract", second, **source)
    assert daemon.ok("extract", first, mode="0751", **source).changes
    assert first.read_bytes() == second.read_bytes() == program


def test_a_small_file_that_rots_under_its_stamp_is_not_installed_and_heals(daemon, shelf, tools, tmp_path):
    source = {"image": shelf.push("1", tools), "source": "/small"}
    daemon.ok("stage", files=source)
    cached = daemon.state_dir / "images/files" / hashlib.sha256(b"small").hexdigest()
    cached.write_text("rotty")
    now, stamp = cached.stat(), cached.with_suffix(".stamp")
    stamp.unlink()
    stamp.symlink_to(f"{now.st_ino}:{now.st_size}:{now.st_ctime_ns}")
    assert daemon.call("extract", tmp_path / "small", **source).code == "corrupt"
    assert not (tmp_path / "small").exists()
    daemon.ok("extract", tmp_path / "small", **source)
    assert (tmp_path / "small").read_text() == "small"


@pytest.mark.parametrize("kind", ["oci", "docker-archive"])
def test_files_from_a_deleted_layout_or_archive_need_the_pinned_reference(daemon, tools, tmp_path, kind):
    (folder := tmp_path / "images").mkdir()
    path = tools.write_layout(folder) if kind == "oci" else tools.write_archive(folder / "a.tar", "a:1")
    reference = f"{kind}:{path}"
    staged = daemon.ok("stage", files={"image": reference, "source": "/small"})
    shutil.rmtree(folder)
    assert daemon.call("extract", tmp_path / "small", image=reference, source="/small").code == "not_found"
    daemon.ok(
        "extract", tmp_path / "small", image=staged.data["images"][reference]["pinned"], source="/small"
    )
    assert (tmp_path / "small").read_text() == "small"


def test_a_dry_run_gives_digests_and_moves_no_tag(daemon, shelf, tools):
    reference = shelf.push("1", tools)

    def pinned(**arguments):
        result = daemon.ok("stage", files={"image": reference, "source": "/small"}, **arguments)
        return result.data["images"][reference]

    assert pinned(test=True) == {"digest": tools.digest, "pinned": f"{reference[:-2]}@{tools.digest}"}
    assert pinned()["digest"] == tools.digest
    newer = Image([file("small", "newer")])
    shelf.push("1", newer)
    assert pinned(test=True, pull="Always")["digest"] == newer.digest
    assert pinned(pull="IfNotPresent")["digest"] == tools.digest
    assert pinned(pull="Always")["digest"] == newer.digest
    assert pinned(pull="Never")["digest"] == newer.digest


@pytest.mark.parametrize(
    ("entry", "arguments", "code", "cause"),
    [
        ({"source": "/none"}, {}, "not_found", "cannot read /none from"),
        ({"source": "/cni", "include": "flannel*"}, {}, "not_found", '"flannel*"'),
        ({"source": "/cni", "include": "["}, {}, "bad_argument", "malformed"),
        ({"image": "Upper/Case"}, {}, "bad_argument", "lowercase"),
        ({}, {"platform": "linux/s390x"}, "not_found", "not for linux/s390x"),
        ({}, {"platform": "a/b/c/d"}, "bad_argument", "linux/arm64"),
        ({}, {"pull": "never"}, "not_found", "pull is never"),
    ],
)
def test_a_failure_names_its_cause(daemon, shelf, tools, entry, arguments, code, cause):
    good = {"image": shelf.push("1", tools), "source": "/small"}
    result = daemon.call("stage", files=[good, good | entry], **arguments)
    assert (result.result, result.code, result.changes) == (False, code, {})
    assert cause in result.comment
    assert not list(daemon.state_dir.glob("images/tmp/*"))


def test_more_than_the_cache_holds_is_refused_but_can_be_extracted(short_tmp, shelf, tools):
    wanted = {"image": shelf.push("1", tools), "source": "/big"}
    with Daemon(short_tmp / "daemon", {"cache_size": "1MiB"}) as daemon:
        result = daemon.call("stage", files=wanted)
        assert result.code == "limit_exceeded" and "cache_size" in result.comment
        daemon.ok("extract", short_tmp / "big", **wanted)
        assert (short_tmp / "big").stat().st_size == 4 << 20
        assert daemon.ok("prune", test=True).data["freed_bytes"] <= 1 << 20


def test_under_salt(minion, shelf, tmp_path):
    reference = shelf.push("1", Image([file("bin/tool", "tool"), symlink("bin/stale", "/none")]))
    sls = f"""
        upgrade:
          saltbridge.staged:
            - files:
              - {{image: "docker://{reference}", source: /bin/}}
        {tmp_path}/bin:
          saltbridge.extracted:
            - image: {reference}
            - source: /bin
            - pull: Never
            - require: [upgrade]
    """
    first = minion.apply(sls)
    assert not first.failed and len(first.changed) == 2
    assert "/bin/stale" in first["upgrade"]["warnings"][0]
    assert (tmp_path / "bin/tool").read_text() == "tool"
    assert not minion.apply(sls).changed


def test_a_staged_file_outlasts_larger_calls(short_tmp, shelf):
    small = {"image": shelf.push("small", Image([file("tool", os.urandom(100_000))])), "source": "/tool"}
    large = {"image": shelf.push("large", Image([file("tool", os.urandom(12 << 20))])), "source": "/tool"}
    with Daemon(short_tmp / "daemon", {"cache_size": "10MiB"}) as daemon:
        daemon.ok("stage", files=small)
        for test in True, False:
            assert daemon.call("stage", files=large, test=test).code == "limit_exceeded"
            daemon.ok("extract", short_tmp / "large", **large, test=test)
            assert not daemon.ok("stage", files=small, test=True).changes
        assert daemon.ok("prune", test=True).data["freed_bytes"] <= 10 << 20


def test_what_was_just_confirmed_goes_last(short_tmp, shelf):
    first, second, third = (
        {"image": shelf.push(tag, Image([file("tool", os.urandom(400_000))])), "source": "/tool"}
        for tag in "abc"
    )
    with Daemon(short_tmp / "daemon", {"cache_size": "1MiB"}) as daemon:
        for files, is_new in (first, True), (second, True), (first, False), (third, True):
            assert bool(daemon.ok("stage", files=files).changes) == is_new
        evicted = [
            bool(daemon.ok("stage", files=files, test=True).changes) for files in (first, second, third)
        ]
        assert evicted == [False, True, False]


def test_moving_a_tag_to_what_is_staged_already_is_a_change(daemon, shelf):
    old, new = Image([file("v", "old")]), Image([file("v", "new")])
    for tag, image in {"stable": old, "2": new}.items():
        daemon.ok("stage", files={"image": shelf.push(tag, image), "source": "/v"})
    files = {"image": shelf.push("stable", new), "source": "/v"}

    def meaning():
        return daemon.ok("stage", files=files, test=True).data["files"][0]["digest"]

    made = check_contract(daemon, "stage", "upgrade", meaning, files=files, pull="always")
    assert made.changes == {files["image"]: {"old": old.digest, "new": new.digest}}
