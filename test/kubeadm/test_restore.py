"""The manual's restore of etcd, step by step on all three control nodes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.daemon import Client
from rig.manual import blocks, shows
from rig.process import REPOSITORY

SNAPSHOT = "/var/backups/etcd/restore.db"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.mark.full
def test_the_guide_takes_the_cluster_back_to_a_snapshot(cluster):
    first, *others = cluster.controls
    cluster.api(CONFIG_MAPS, "POST", {"metadata": {"name": "saved"}})
    Client(first.socket).ok("snapshot_etcd", SNAPSHOT)
    for node in others:
        node.path(SNAPSHOT).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(first.path(SNAPSHOT), node.path(SNAPSHOT))
    cluster.api(f"{CONFIG_MAPS}/saved", "DELETE")
    later = cluster.api(CONFIG_MAPS, "POST", {"metadata": {"name": "later"}})

    *steps, printed = (text for _, text in blocks(REPOSITORY / "docs/how-to/restore-etcd.md"))
    with ThreadPoolExecutor() as pool:
        for step in steps:
            for number, node in enumerate(cluster.controls, 1):
                step = step.replace(f"//192.0.2.{number}:", f"//{node.address}:")
            runs = [pool.submit(node.sh, step, timeout=700) for node in cluster.controls]
            outputs = [run.result() for run in runs]
    assert all(shows(output, printed) for output in outputs), outputs

    cluster.wait_until_whole()
    assert cluster.api(f"{CONFIG_MAPS}/saved") and not cluster.api(f"{CONFIG_MAPS}/later")
    # A controller that resumes its watch from before the restore must be told to list again.
    watch = f"{CONFIG_MAPS}?watch=1&timeoutSeconds=5&resourceVersion={later['metadata']['resourceVersion']}"
    assert b"Expired" in cluster.request(watch).body
    cluster.api(f"{CONFIG_MAPS}/saved", "DELETE")
