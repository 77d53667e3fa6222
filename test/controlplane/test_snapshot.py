import hashlib
import os
import shutil

import pytest

from rig.contract import check_contract
from rig.etcd_cluster import EtcdCluster


@pytest.fixture
def path(tmp_path):
    return tmp_path / "backups/etcd.db"


def listing(path):
    return {file.name: file.stat().st_mtime_ns for file in path.parent.glob("*")}


def test_it_converges_by_age_and_replaces_a_damaged_one(daemon, cluster, path):
    def converge():
        return check_contract(
            daemon, "snapshot_etcd", path, lambda: listing(path), max_age="1h", **cluster.args
        )

    assert converge().data["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert [file.stat().st_mode & 0o777 for file in (path, path.parent)] == [0o600, 0o700]
    os.utime(path, (0, 0))
    converge()
    os.truncate(path, 4096)
    converge()
    assert list(listing(path)) == ["etcd.db"]


def test_it_keeps_the_newest_and_touches_no_other_file(daemon, cluster, path):
    path.parent.mkdir()
    other = path.with_name("etcd.db.before-upgrade")
    other.write_text("notes")
    kept = [daemon.ok("snapshot_etcd", path, keep=3, **cluster.args).changes.get("kept") for _ in range(5)]
    assert sorted(map(str, path.parent.iterdir())) == sorted([str(path), str(other), *kept[-2:]])
    assert daemon.call("snapshot_etcd", other, **cluster.args).code == "bad_argument"
    assert (
        daemon.call("snapshot_etcd", cluster.folder / "m1/member/snap/db", **cluster.args).code
        == "bad_argument"
    )
    assert other.read_text() == "notes"


def test_a_member_without_a_quorum_gives_none(daemon, cluster, path):
    for name in "m2", "m3":
        cluster.members[name].kill()
    answer = daemon.call("snapshot_etcd", path, **cluster.args)
    assert (answer.code, "could be stale" in answer.comment, path.exists()) == ("unhealthy", True, False)


def test_a_kill_leaves_a_whole_snapshot_and_a_report(daemon, cluster, path):
    args = {"max_age": "1h", **cluster.args}
    pending = daemon.begin("snapshot_etcd", path, **args)
    pending.wait_for_progress("Saving")
    daemon.kill()
    assert daemon.start().resend(pending).result().changes == {"saved": str(path)}
    assert list(listing(path)) == ["etcd.db"]
    assert daemon.ok("snapshot_etcd", path, **args).changes == {}


def test_it_restores(daemon, netns, path):
    with EtcdCluster(netns) as cluster:
        cluster.etcdctl("put", "key", "saved")
        daemon.ok("snapshot_etcd", path, **cluster.args)
        cluster.etcdctl("put", "key", "later")
        for name, process in cluster.members.items():
            process.kill()
            shutil.rmtree(cluster.folder / name)
            cluster.etcdctl("snapshot", "restore", path, *cluster.identity(name))
        cluster.mend()
        assert cluster.etcdctl("get", "key", "--print-value-only").stdout == "saved\n"
