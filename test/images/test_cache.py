import contextlib
import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rig.daemon import Daemon
from rig.images import Image, file
from rig.process import needs_root, wait_until


def stamps(folder):
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in folder.rglob("*")}


def scratch_files(daemon):
    return list(daemon.state_dir.glob("images/tmp/*/*"))


def bytes_read(daemon):
    return int(Path(f"/proc/{daemon.pid}/io").read_text().split()[1])


def test_a_converged_call_needs_nothing_even_after_prune(daemon, shelf, tools, tmp_path):
    wanted = {"image": shelf.push("1", tools), "source": "/big"}
    daemon.ok("stage", files=wanted)
    daemon.ok("extract", tmp_path / "big", **wanted)

    for prune in (False, True):
        if prune:
            predicted, pruned = daemon.ok("prune", test=True), daemon.ok("prune")
            assert pruned.changes == predicted.changes and pruned.changes["cache_bytes"]["old"] > 8 << 20
            assert pruned.data["left_bytes"] == 0 and not daemon.ok("prune").changes
        daemon.restart()
        before = stamps(daemon.state_dir), len(shelf.requests)
        read = bytes_read(daemon)
        assert not daemon.ok("extract", tmp_path / "big", **wanted).changes
        assert prune or not daemon.ok("stage", files=wanted).changes
        assert bytes_read(daemon) - read < 1 << 20
        assert (stamps(daemon.state_dir), len(shelf.requests)) == before

    assert daemon.ok("stage", files=wanted).changes
    assert len(shelf.downloads) == 2


def test_prune_spares_what_it_is_told_to(daemon, shelf, tools):
    assert not daemon.ok("prune").changes
    wanted = {"image": shelf.push("1", tools), "source": "/big"}
    daemon.ok("stage", files=wanted)
    assert not daemon.ok("prune", older_than="1h").changes
    assert daemon.ok("prune", keep="5MiB").changes
    assert not daemon.ok("stage", files=wanted).changes, "the layer should go before the staged file"


@pytest.mark.parametrize("folder", ["images", "images/files", "images/tmp"])
def test_the_cache_may_be_deleted_under_a_running_daemon(daemon, shelf, tools, tmp_path, folder):
    wanted = {"image": shelf.push("1", tools), "source": "/small"}
    daemon.ok("stage", files=wanted)
    shutil.rmtree(daemon.state_dir / folder)
    daemon.ok("prune")
    daemon.ok("extract", tmp_path / "small", **wanted)
    assert (tmp_path / "small").read_text() == "small"


def test_a_local_process_and_the_daemon_share_one_download(daemon, shelf, tools, tmp_path):
    reference = shelf.push("1", tools)
    shelf.gate.clear()
    pending = daemon.begin("extract", tmp_path / "big", image=reference, source="/big")
    wait_until(lambda: shelf.downloads)
    words = ("extract", tmp_path / "small", f"image={reference}", "source=/small", "--local", "--json")
    with subprocess.Popen(daemon.command(*words), stdout=subprocess.PIPE, env=daemon.env) as local:
        try:
            inode = (daemon.state_dir / "images/locks").stat().st_ino
            locks = Path("/proc/locks")
            wait_until(lambda: any("->" in x and f":{inode} " in x for x in locks.read_text().splitlines()))
            assert daemon.cli("prune", "--local").returncode == 0
        finally:
            shelf.gate.set()
        assert json.load(local.stdout)["result"] is True
    assert pending.result().result is True
    assert (tmp_path / "small").read_text() == "small"
    assert len(shelf.downloads) == 1


def test_a_kill_during_a_download_leaves_nothing_for_long(daemon, shelf, tools, tmp_path):
    wanted = {"image": shelf.push("1", tools), "source": "/big"}
    shelf.gate.clear()
    with contextlib.closing(daemon.begin("stage", files=wanted)):
        # Until then, the table's small files come and go there too.
        assert shelf.halfway.wait(60)
        wait_until(lambda: any(path.stat().st_size for path in scratch_files(daemon)))
        daemon.kill()
    assert scratch_files(daemon) and not list(daemon.state_dir.glob("images/files/*"))
    shelf.gate.set()
    daemon.start()
    daemon.ok("extract", tmp_path / "big", **wanted)
    assert (tmp_path / "big").read_bytes() in tools.layers[-1].tar
    assert not list(daemon.state_dir.glob("images/tmp/*"))


def test_a_timeout_ends_a_stalled_download(daemon, shelf, tools):
    shelf.gate.clear()
    result = daemon.call("stage", files={"image": shelf.push("1", tools), "source": "/big"}, timeout=1)
    assert result.code == "timeout"
    assert not scratch_files(daemon)


def test_prune_frees_a_full_disk(short_tmp, shelf, tools):
    needs_root()
    disk = short_tmp / "disk"
    disk.mkdir()
    prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"', disk]
    reference = shelf.push("1", tools)
    plugins = {"image": reference, "source": "/cni"}
    with Daemon(short_tmp / "daemon", {"state_dir": disk / "state"}, prefix) as daemon:
        daemon.ok("stage", files={"image": reference, "source": "/big"})
        filler = Path(f"/proc/{daemon.pid}/root{disk}/filler")
        with contextlib.suppress(OSError):
            filler.write_bytes(bytes(32 << 20))
        assert daemon.call("stage", files=plugins).code == "disk_full"
        assert daemon.ok("prune").data["freed_bytes"] > 8 << 20
        daemon.ok("stage", files=plugins)


def test_truncated_records_heal_or_are_reported_once(daemon, shelf, tools, tmp_path):
    wanted = {"image": shelf.push("1", tools), "source": "/small"}
    daemon.ok("stage", files=wanted)
    for path in (daemon.state_dir / "images").rglob("*"):
        if path.is_file() and not path.is_symlink():
            os.truncate(path, path.stat().st_size // 2)
    lost = daemon.call("extract", tmp_path / "small", **wanted)
    assert lost.code == "corrupt" and f"{daemon.state_dir}/images/table/" in lost.comment
    assert not daemon.ok("extract", tmp_path / "small", **wanted).warnings
    assert (tmp_path / "small").read_text() == "small"
    assert daemon.log().count("images/format.json") == 1


def test_a_gzipped_archive_is_read_a_few_times_however_many_layers_it_has(daemon, tmp_path):
    image = Image(*([file(f"d/{number}", os.urandom(20_000))] for number in range(120)))
    archive = tmp_path / "image.tar.gz"
    archive.write_bytes(gzip.compress(image.archive("many:1"), 1))
    before = bytes_read(daemon)
    daemon.ok("stage", files={"image": f"docker-archive:{archive}", "source": "/d"})
    assert bytes_read(daemon) - before < 10 * archive.stat().st_size
    assert not list(daemon.state_dir.glob("images/.*"))
