"""How long a node stays cordoned in an upgrade, against an orchestration of cmd.run, docker run and kubectl.

Each round takes both compute nodes from 1.33 to 1.34, with an image that no node has seen.
"""

import json
import statistics
import time
from pathlib import Path

from rig import images
from rig.cluster import COMPUTE, CONTROL, NODES, PODS, Cluster, cordoned
from rig.kubernetes import NEW, OLD, program
from rig.node import ADMIN_KUBECONFIG
from rig.process import unique, wait_until

ROUNDS = 2


def ours(cluster, image):
    overrides = {**cluster.overrides(NEW), "kubernetes_kubelet_image": image}
    return [cluster.upgrade(update="compute", overrides=overrides)]


def ours_without_stable_for(cluster, image):
    """The peers do not wait to see whether the new kubelet stays up."""
    cluster.set_pillar(kube_node={"kubelet": {"stable_for": 0}})
    results = ours(cluster, image)
    cluster.set_pillar()
    return results


def by_hand(cluster, image, pull_first=False):
    settings = {"nodes": COMPUTE, "version": cluster.versions[NEW], "kubeconfig": ADMIN_KUBECONFIG}
    pillar = {"by_hand": {**settings, "image": image, "pull_first": pull_first}}
    return cluster.master.orchestrate("by_hand", pillar).values()


def by_hand_pulling_first(cluster, image):
    return by_hand(cluster, image, pull_first=True)


WAYS = {
    "kube_upgrade": ours,
    "the same, stable_for 0": ours_without_stable_for,
    "by hand": by_hand,
    "by hand, pulling first": by_hand_pulling_first,
}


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
        results = way(cluster, image)
        whole = time.monotonic() - began
    assert all(result["result"] for result in results), results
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
        rounds = [{name: measure(cluster, way) for name, way in WAYS.items()} for _ in range(ROUNDS)]

    spans = {name: [span for done in rounds for span in done[name][0]] for name in WAYS}
    print(f"Seconds that a node is cordoned, over {ROUNDS} rounds of {len(COMPUTE)} nodes")
    print(f"{'way':24} {'median':>7} {'least':>7} {'most':>7} {'ratio':>7} {'whole command':>14}")
    for name, seconds in spans.items():
        median, whole = statistics.median(seconds), statistics.median(done[name][1] for done in rounds)
        ratio = median / statistics.median(spans["kube_upgrade"])
        print(f"{name:24} {median:7.1f} {min(seconds):7.1f} {max(seconds):7.1f} {ratio:7.2f} {whole:14.1f}")


if __name__ == "__main__":
    main()
