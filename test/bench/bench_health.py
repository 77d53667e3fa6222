"""One look of cluster_health as the nodes grow, against `kubectl get nodes`, which only lists them."""

import statistics
import sys
import time

from rig.daemon import Daemon
from rig.kubeadm import STATIC_PODS
from rig.kubernetes import Kubernetes
from rig.manifests import Audit
from rig.netns import Namespace
from rig.process import scratch
from rig.workloads import pod_spec

ROUNDS = 5
SIZES = 10, 250, 1000
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
# Most of a real node's object is the list of its images.
IMAGES = [{"names": [f"registry.test/app-{n}@sha256:{n:064}"], "sizeBytes": 1 << 27} for n in range(50)]


def add_control_plane(server):
    pods = "/api/v1/namespaces/kube-system/pods"
    for component in STATIC_PODS:
        metadata = {"name": component, "labels": {"tier": "control-plane", "component": component}}
        server.api(pods, "POST", {"metadata": metadata, "spec": pod_spec(nodeName="node-0")})
        server.api(f"{pods}/{component}/status", "PATCH", {"status": READY})


def median_seconds(call):
    seconds = []
    for _ in range(ROUNDS):
        began = time.monotonic()
        call()
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds)


def main():
    with scratch("bench") as folder, Namespace() as netns:
        audit = Audit(folder)
        with (
            Kubernetes(netns, flags=audit.flags) as server,
            Daemon(folder / "daemon", {"kubeconfig": server.kubeconfig}, netns.prefix) as daemon,
        ):
            add_control_plane(server)
            return measure(server, daemon, audit, folder)


def measure(server, daemon, audit, folder):
    def look():
        done = daemon.cli("cluster_health", "wait=false", f"manifest_dir={folder}")
        assert done.returncode == 0, done.stderr

    print(f"{'nodes':>6} {'requests':>8} {'seconds':>8} {'kubectl':>8}")
    counts = set()
    for present, size in zip((0, *SIZES), SIZES, strict=False):
        for number in range(present, size):
            node = {"metadata": {"name": f"node-{number}"}, "status": {**READY, "images": IMAGES}}
            server.api("/api/v1/nodes", "POST", node)
        before = len(audit.requests())
        ours, theirs = median_seconds(look), median_seconds(lambda: server.kubectl("get", "nodes"))
        requests = (len(audit.requests()) - before) / ROUNDS
        counts.add(requests)
        print(f"{size:6} {requests:8g} {ours:8.3f} {theirs:8.3f}")
    return int(len(counts) > 1)


if __name__ == "__main__":
    sys.exit(main())
