"""How long a node stays cordoned in an upgrade, against an orchestration of cmd.run, docker run and kubectl.

Each round takes both compute nodes from 1.33 to 1.34, with an image that no node has seen. The ways
take turns, in an order that is reversed each round. Every check of the rollout is on.
"""

import json
import os
import statistics
import time
from collections import defaultdict
from pathlib import Path

from rig import images
from rig.cluster import COMPUTE, CONTROL, NODES, PODS, Cluster, cordoned
from rig.kubernetes import NEW, OLD, program
from rig.node import ADMIN_KUBECONFIG
from rig.process import unique, wait_until

ROUNDS = int(os.environ.get("ROUNDS", 8))
PEER = "by hand, pulling first"


def settings(cluster, image):
    return {"update": "compute", "overrides": {**cluster.overrides(NEW), "kubernetes_kubelet_image": image}}


def runner(cluster, image):
    run = cluster.rollout("start", **settings(cluster, image))
    assert run["state"] == "done", run
    for steps in run["steps"], *(node["steps"] for node in run["nodes"].values()):
        for step in steps:
            STEPS[step["step"]].append(step["seconds"])


def orchestration(cluster, image):
    result = cluster.upgrade(**settings(cluster, image))
    assert result["result"], result["comment"]


def by_hand(cluster, image):
    given = {"nodes": COMPUTE, "version": cluster.versions[NEW], "kubeconfig": ADMIN_KUBECONFIG}
    results = cluster.master.orchestrate("by_hand", {"by_hand": {**given, "image": image}})
    assert all(result["result"] for result in results.values()), results


WAYS = {"rollout.start": runner, "the orchestration": orchestration, PEER: by_hand}
STEPS = defaultdict(list)


def reset(cluster):
    """Old kubelets, and new pods, which the scheduler spreads."""
    for name in COMPUTE:
        cluster.nodes[name].install_kubelet(OLD)
        cluster.nodes[name].run(["systemctl", "restart", "kubelet"])
    wait_until(
        lambda: set(cluster.kubelet_versions().values()) == {cluster.versions[OLD]}, "the old kubelets"
    )
    old = [pod["metadata"]["name"] for pod in cluster.kubernetes.api(PODS)["items"]]
    cluster.kubernetes.api(PODS, "DELETE")
    wait_until(
        lambda: not any(cluster.kubernetes.api(f"{PODS}/{name}") for name in old), "the old pods to go"
    )
    cluster.settle()


def new_image(cluster):
    build = unique("build")
    kubelet = images.file(
        "usr/local/bin/kubelet", Path(program("kubelet", NEW)).read_bytes() + build.encode()
    )
    return cluster.registry.push(f"kubelet:{cluster.versions[NEW]}-{build}", images.busybox([kubelet]))


def measure(cluster, way):
    """Returns the seconds that each node was cordoned, and those of the whole command."""
    reset(cluster)
    image = new_image(cluster)
    with cluster.watching(NODES) as history:
        began = time.monotonic()
        way(cluster, image)
        whole = time.monotonic() - began
    assert {cluster.kubelet_versions()[name] for name in COMPUTE} == {cluster.versions[NEW]}
    spans = []
    for name in COMPUTE:
        start = next(moment.time for moment in history if name in cordoned(moment))
        end = next(moment.time for moment in history if moment.time > start and name not in cordoned(moment))
        spans.append(end - start)
    return spans, whole


def main():
    with Cluster() as cluster:
        cluster.nodes[CONTROL].write("/usr/bin/kubectl", Path(program("kubectl")), 0o755)
        for name in COMPUTE:
            cluster.nodes[name].start_docker()
        cluster.highstate()
        newer = json.dumps({"saltbridge": {"overrides": cluster.overrides(NEW)}})
        cluster.master.salt(CONTROL, "state.apply", "apiserver", f"pillar={newer}")
        wait_until(cluster.kubernetes.ready, "the new API server", ignoring=(OSError,))
        spans, wholes = defaultdict(list), defaultdict(list)
        for number in range(ROUNDS):
            for name in reversed(WAYS) if number % 2 else WAYS:
                cordoned_for, whole = measure(cluster, WAYS[name])
                spans[name] += cordoned_for
                wholes[name].append(whole)

    show(f"Seconds that a node is cordoned, over {ROUNDS} rounds of {len(COMPUTE)} nodes (target 0.8)", spans)
    show("Seconds of the whole command (target 1.0)", wholes)
    print("Median seconds of the runner's steps")
    for step, seconds in STEPS.items():
        print(f"{step:32} {statistics.median(seconds):7.2f}")


def show(title, samples):
    print(f"{title}\n{'way':24} {'median':>7} {'least':>7} {'most':>7} {'ratio':>7}")
    for name, seconds in samples.items():
        median = statistics.median(seconds)
        ratio = median / statistics.median(samples[PEER])
        print(f"{name:24} {median:7.1f} {min(seconds):7.1f} {max(seconds):7.1f} {ratio:7.2f}")
    print()


if __name__ == "__main__":
    main()
