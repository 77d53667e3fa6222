"""Applying 200 objects, at first and when converged, against `kubectl apply --server-side`."""

import statistics
import sys
import time

from rig.daemon import Daemon
from rig.kubernetes import Kubernetes
from rig.manifests import config_map, deployment, stream, thing
from rig.netns import Namespace
from rig.process import scratch
from rig.workloads import Space, pod_spec

ROUNDS = 5
APPLICATIONS = 40
TARGETS = {"first": 2, "converged": 3}


def application(name):
    container = {
        "ports": [{"containerPort": 8080}],
        "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
    }
    service = {"clusterIP": "None", "selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}
    return [
        thing("v1", "ServiceAccount", name),
        config_map(name),
        thing("v1", "Secret", name, stringData={"password": name}),
        thing("v1", "Service", name, spec=service),
        deployment(name, pod=pod_spec(container=container, serviceAccountName=name)),
    ]


def measure(server, daemon, source, *, ours):
    """Each side is a new process, and neither waits for readiness, which kubectl cannot."""
    seconds = {}
    with Space(server) as space:
        for run in TARGETS:
            began = time.monotonic()
            if ours:
                words = [f"source={source}", f"namespace={space.name}", "wait=false"]
                done = daemon.cli("apply_manifests", space.name, *words)
                assert done.returncode == 0, done.stderr
            else:
                server.kubectl("apply", "--server-side", f"--filename={source}", f"--namespace={space.name}")
            seconds[run] = time.monotonic() - began
        assert len(space.list("Deployment")) == APPLICATIONS
    return seconds


def main():
    objects = [item for number in range(APPLICATIONS) for item in application(f"app-{number}")]
    with (
        scratch("bench") as folder,
        Namespace() as netns,
        Kubernetes(netns) as server,
        Daemon(folder / "daemon", {"kubeconfig": server.kubeconfig}, netns.prefix) as daemon,
    ):
        source = folder / "all.yaml"
        source.write_text(stream(*objects))
        # The first round only fills the caches of the server and of kubectl.
        rounds = [
            [measure(server, daemon, source, ours=ours) for ours in (True, False)] for _ in range(1 + ROUNDS)
        ][1:]
    print(f"Seconds for {len(objects)} objects, the median of {ROUNDS} rounds")
    print(f"{'run':10} {'saltbridge':>10} {'kubectl':>8} {'ratio':>6} {'target':>6}")
    missed = False
    for run, target in TARGETS.items():
        ours, theirs = (statistics.median(one[run] for one in side) for side in zip(*rounds, strict=True))
        print(f"{run:10} {ours:10.3f} {theirs:8.3f} {theirs / ours:6.1f} {target:6}")
        missed |= theirs / ours < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
