"""Applying 200 objects, at first and when converged, against `kubectl apply --server-side`."""

import os
import statistics
import sys
import time
from pathlib import Path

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


def cpu_seconds(*pids):
    """That of the processes, and of the children that they have waited for."""
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def clocks(server, daemon):
    """The time, the CPU time of the API server and etcd, and that of the client."""
    servers = cpu_seconds(server.process.pid, server.etcd.process.pid)
    return time.monotonic(), servers, cpu_seconds(daemon.pid, os.getpid())


def measure(server, daemon, source, *, ours):
    """Each side is a new process, and neither waits for readiness, which kubectl cannot."""
    seconds = {}
    with Space(server) as space:
        for run in TARGETS:
            began = clocks(server, daemon)
            if ours:
                words = [f"source={source}", f"namespace={space.name}", "wait=false"]
                done = daemon.cli("apply_manifests", space.name, *words)
                assert done.returncode == 0, done.stderr
            else:
                server.kubectl("apply", "--server-side", f"--filename={source}", f"--namespace={space.name}")
            seconds[run] = [now - then for now, then in zip(clocks(server, daemon), began, strict=True)]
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
    print(f"{'run':10} {'client':10} {'elapsed':>8} {'server CPU':>11} {'client CPU':>11}")
    missed = False
    for run, target in TARGETS.items():
        elapsed = []
        for client, side in zip(("saltbridge", "kubectl"), zip(*rounds, strict=True), strict=True):
            seconds, servers, own = map(statistics.median, zip(*(one[run] for one in side), strict=True))
            print(f"{run:10} {client:10} {seconds:8.3f} {servers:11.2f} {own:11.2f}")
            elapsed.append(seconds)
        ratio = elapsed[1] / elapsed[0]
        print(f"{run:10} {'ratio':10} {ratio:8.1f}, for a target of {target}")
        missed |= ratio < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
