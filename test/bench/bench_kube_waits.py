"""How late a drain, a rollout and a pod return after their condition shows, against kubectl."""

import contextlib
import json
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from rig import images
from rig.daemon import Daemon
from rig.kubernetes import Kubernetes, program
from rig.netns import Lan
from rig.node import Node
from rig.process import scratch
from rig.workloads import IMAGE, Gate, Space, set_cordon

ROUNDS = 5
TARGET = 0.5


@contextlib.contextmanager
def first_moment(space, kind, holds):
    """Yields a future of the time at which a watch first shows holds(event)."""
    kubectl = [program("kubectl"), f"--kubeconfig={space.server.kubeconfig}"]
    # Without a version, the watch waits for a cache that etcd 3.4 does not keep informed.
    path = space.path(kind) + "?watch=1&resourceVersion=0"
    command = space.server.netns.command([*kubectl, "get", "--raw", path])
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch, ThreadPoolExecutor() as pool:
        try:
            yield pool.submit(
                lambda: next(time.monotonic() for line in watch.stdout if holds(json.loads(line)))
            )
        finally:
            watch.kill()


def drain(space, node, gate, ours):
    script = (
        f"trap 'touch /gate/waiting; {gate.awaiting('go')}; exit 0' TERM; touch /gate/up; sleep 999 & wait"
    )
    space.create("Pod", "slow", spec=gate.pod_spec(script))
    gate.wait_for("up")

    def wait():
        if ours:
            space.daemon.ok("drain", node.name, force=True)
        else:
            space.server.kubectl("drain", node.name, "--force")

    return "Pod", lambda event: event["type"] == "DELETED", wait


def rollout(space, _node, gate, ours):
    probe = {"exec": {"command": ["test", "-e", "/gate/go"]}, "periodSeconds": 1}
    space.workload("Deployment", "web", gate.pod_spec("touch /gate/waiting; sleep 999", readinessProbe=probe))

    def wait():
        if ours:
            space.daemon.ok("wait_rollout", "deployment/web", namespace=space.name)
        else:
            space.server.kubectl("rollout", "status", "deployment/web", f"--namespace={space.name}")

    return "Deployment", lambda event: event["object"]["status"].get("availableReplicas"), wait


def pod(space, _node, gate, ours):
    """Both sides also fetch the log and delete the pod."""
    script = f"touch /gate/waiting; {gate.awaiting('go')}; echo done"
    exited = "--for=jsonpath={.status.containerStatuses[0].state.terminated.exitCode}=0"

    def wait():
        if ours:
            args = {"command": ["sh", "-c", script], "host_paths": gate.host_path, "namespace": space.name}
            log = space.daemon.ok("run_pod", "job", image=IMAGE, **args).data["log"]
        else:
            space.create("Pod", "job", spec={**gate.pod_spec(script), "restartPolicy": "Never"})
            steps = ["wait", exited], ["logs"], ["delete"]
            _, log, _ = (
                space.server.kubectl(*step, "pod/job", f"--namespace={space.name}") for step in steps
            )
        assert log == "done\n"

    def ended(event):
        return any("terminated" in c["state"] for c in event["object"]["status"].get("containerStatuses", []))

    return "Pod", ended, wait


def lateness(scenario, server, node, daemon, *, ours, offset):
    gate = Gate(node)
    with Space(server) as space, ThreadPoolExecutor() as pool:
        space.daemon = daemon
        kind, holds, wait = scenario(space, node, gate, ours)
        with first_moment(space, kind, holds) as held:
            returned = pool.submit(lambda: (wait(), time.monotonic())[1])
            gate.wait_for("waiting")
            # The condition must fall at any phase of a peer's polling.
            time.sleep(offset)
            gate.open("go")
            late = returned.result() - held.result(timeout=60)
    set_cordon(server, node.name, False)
    return late


def main():
    offsets = [1 + random.Random(seed).random() for seed in range(ROUNDS)]
    with (
        scratch("bench") as folder,
        Lan() as lan,
        Kubernetes(lan, host=lan.address, controllers=True) as server,
        Node(lan) as node,
        Daemon(folder, {"kubeconfig": server.kubeconfig}, lan.prefix) as daemon,
    ):
        node.start_kubelet(server)
        node.load(IMAGE, images.busybox())
        print(f"Seconds from the condition to the return, over {ROUNDS} rounds; the target is {TARGET}")
        print(f"{'wait':8} {'median':>8} {'worst':>8} {'kubectl median':>15} {'worst':>8}")
        missed = False
        for scenario in drain, rollout, pod:
            rounds = [
                [lateness(scenario, server, node, daemon, ours=ours, offset=offset) for ours in (True, False)]
                for offset in offsets
            ]
            ours, theirs = zip(*rounds, strict=True)
            print(
                f"{scenario.__name__:8} {statistics.median(ours):8.3f} {max(ours):8.3f}"
                f" {statistics.median(theirs):15.3f} {max(theirs):8.3f}"
            )
            missed |= max(ours) > TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
