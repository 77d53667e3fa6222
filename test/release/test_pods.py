"""Pods that ran with `once`, or run through the upgrade. The test takes the kubelet's part."""

import pytest

from rig.daemon import Daemon
from rig.pods import UNPLACED, begin, complete, end_pod, run
from rig.release import UpgradedDaemon
from rig.workloads import Space

# This build makes another manifest of it: the mode is octal, and the security context is kept.
OVERRIDE = {
    "metadata": {"labels": {"team": "db"}},
    "spec": {
        "containers": [{"resources": {"limits": {"memory": "64Mi"}}}],
        "volumes": [{"name": "key", "secret": {"secretName": "key", "defaultMode": 400}}],
    },
}
MANY = {
    "name": "many",
    "pod_spec_override": OVERRIDE,
    "environment": {"A": "<&>"},
    "success_retcodes": [3, 0],
}


@pytest.fixture
def space(kubernetes, short_tmp):
    daemon = UpgradedDaemon(
        short_tmp / "daemon", {"kubeconfig": kubernetes.kubeconfig}, kubernetes.netns.prefix
    )
    with Space(kubernetes) as space, daemon as space.daemon:
        yield space


def test_a_pod_that_ran_once_is_not_repeated_on_any_host(space, short_tmp):
    calls = [{"name": "plain"}, MANY]
    for args in *calls, {"name": "each"}:
        assert complete(space, once=True, **args).result is True
    running = begin(space, "true", "running", once=True)
    running.wait_for_progress(UNPLACED)
    running = space.daemon.upgrade().resend(running)
    end_pod(space)
    assert running.result().result is True
    calls.append({"name": "running"})

    with Daemon(short_tmp / "other", {"kubeconfig": space.server.kubeconfig}, space.daemon.prefix) as other:
        for host in space.daemon, other, space.daemon:
            for args in calls:
                result = run(space, "true", daemon=host, once=True, timeout=20, **args)
                assert (result.result, result.changes, result.data["skipped"]) == (True, {}, True), result
        assert run(space, "true", name="each", once=True, once_scope="node", timeout=20).data["skipped"]

        other.ok("forget_once", "plain", namespace=space.name)
        assert run(space, "true", name="plain", once=True, test=True).changes
