"""The migration's record, with the stand-in for calico-upgrade."""

from rig.calico import COMPLETE, START, Datastore, Upgrader, write_config


def test_a_migration_that_the_release_started_is_completed(daemon, etcd, short_tmp):
    store, upgrader, config = Datastore(etcd), Upgrader(short_tmp), short_tmp / "calicoctl.cfg"
    store.clear()
    store.seed_v2()
    args = {"upgrader": upgrader.path, "config": write_config(config, 1, **store.spec)}
    daemon.ok(START, "calico", **args)
    daemon.upgrade()

    assert daemon.ok(START, "calico", **args).changes == {}
    store.set_info(calicoVersion="v3.1.3")
    write_config(config, 3, **store.spec)
    daemon.ok(COMPLETE, "calico", **args)
    assert (store.phase, store.v3_ready) == ("completed", True)
    assert upgrader.commands.count("start") == 1
