"""The migration on an etcd that wants a password, so that even connecting can fail."""

from rig.calico import ABORT, START, Datastore, write_config
from rig.etcd import Etcd

PASSWORD = "alpha $(beta) gamma-delta"


def test_recovery_waits_for_etcd_and_the_password_reaches_nothing_else(
    new_node, netns, upgrader, short_tmp, tmp_path
):
    node = new_node("first")
    with Etcd(netns) as etcd:
        Datastore(etcd).seed_v2()
        for api in 2, 3:
            etcd.etcdctl("user", "add", f"root:{PASSWORD}", api=api)
            if api == 3:
                etcd.etcdctl("user", "grant-role", "root", "root")
            etcd.etcdctl("auth", "enable", api=api)
        spec = {"etcdEndpoints": etcd.url, "etcdUsername": "root"}
        wrong = write_config(tmp_path / "wrong.cfg", **spec, etcdPassword="gamma-delta")
        right = write_config(tmp_path / "right.cfg", **spec, etcdPassword=PASSWORD)
        denied = node.call(ABORT, upgrader=upgrader.path, config=wrong)
        assert "authentication failed" in denied.comment

        # A power cut, after which the daemon is up before etcd.
        upgrader.inject({"start:locked": "hold"})
        pending = node.begin(START, upgrader=upgrader.path, config=right)
        upgrader.wait_held()
        node.kill()
        etcd.process.stop()
        upgrader.inject({"start:begun": "leak"})
        pending = node.start().resend(pending)
        pending.wait_for_progress("CALICO MAY STILL BE LOCKED; waiting")
        etcd.restart()
        started = pending.result()
    assert (started.result, upgrader.commands) == (True, ["start", "abort", "start"]), started
    assert "[hidden]" in started.data["runs"][0]["output"]
    written = [path.read_text(errors="replace") for path in short_tmp.rglob("*") if path.is_file()]
    assert not any("gamma-delta" in text for text in [*written, str([denied, started, started.progress])])
