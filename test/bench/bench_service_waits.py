"""How long after its condition comes true each wait returns. The target is 0.5 s."""

import random
import statistics
import sys
import threading
import time

from rig.daemon import Client
from rig.kubernetes import Kubernetes
from rig.netns import Lan
from rig.node import Node
from rig.units import Unit, gated, remove, web_server

TARGET = 0.5
ROUNDS = 5
PHASES = random.Random(0)


def after_gate(unit, pending, waiting_for):
    """Opens the unit's gate once the call waits. The service's own start counts as delay too."""
    pending.wait_for_progress(waiting_for)
    # The condition must fall at any phase of the wait's polling.
    time.sleep(PHASES.uniform(0.2, 0.5))
    unit.write("open")
    opened = time.monotonic()
    result = pending.result()
    assert result.result is True, result
    return time.monotonic() - opened


def probe(kind):
    def measure(node, client, _):
        unit = Unit(node, gated(web_server("127.0.0.1:8300")))
        asked = {
            "http": "http://127.0.0.1:8300/open",
            "tcp": "127.0.0.1:8300",
            "command": f"ls {unit.dir}/open",
        }
        pending = client.begin("ensure_service", unit.name, probe={kind: asked[kind]}, stable_for=0)
        delay = after_gate(unit, pending, "the probe")
        remove(unit)
        return delay

    return measure


def hook(node, client, _):
    unit = Unit(node)
    pending = client.begin("install_hook", f"{unit.name}-hook", manifest=gated("true").format(dir=unit.dir))
    return after_gate(unit, pending, "still running")


def stable_for(node, client, _):
    unit = Unit(node)
    client.ok("ensure_service", unit.name, stable_for=1)
    returned = time.monotonic()
    return returned - (int(node.unit(unit.name, "ActiveEnterTimestampMonotonic")) / 1e6 + 1)


def kubelet(node, client, cluster):
    """Measures from when a second client, which asks every 10 ms, sees the new Ready heartbeat."""

    def ready():
        conditions = cluster.api(f"/api/v1/nodes/{node.name}")["status"]["conditions"]
        return next(condition for condition in conditions if condition["type"] == "Ready")

    def observe():
        while (now := ready())["status"] != "True" or now["lastHeartbeatTime"] == old["lastHeartbeatTime"]:
            time.sleep(0.01)
        seen.append(time.monotonic())

    # Heartbeats are stamped in whole seconds.
    time.sleep(1)
    old, seen = ready(), []
    observer = threading.Thread(target=observe, daemon=True)
    observer.start()
    client.ok("restart_kubelet", "kubelet", stable_for=0)
    returned = time.monotonic()
    observer.join(60)
    return returned - seen[0]


def main():
    waits = {f"{kind} probe": probe(kind) for kind in ("http", "tcp", "command")}
    waits |= {"stable_for": stable_for, "hook": hook, "kubelet heartbeat": kubelet}
    worst = 0
    with Lan() as lan, Kubernetes(lan, host=lan.address) as cluster, Node(lan) as node:
        node.start_saltbridge()
        node.start_kubelet(cluster)
        for name, measure in waits.items():
            delays = [measure(node, Client(node.socket), cluster) for _ in range(ROUNDS)]
            worst = max(worst, *delays)
            median = statistics.median(delays)
            print(f"{name}: median {median:.2f} s, worst {max(delays):.2f} s (target: {TARGET} s)")
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main())
