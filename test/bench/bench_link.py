"""Installs six programs from four images over a long link: saltbridge and its peers, in turn.

Usage: python -m bench.bench_link [ROUNDS]
"""

import contextlib
import os
import sys
import time

from bench import limits
from bench.installs import Installs

from rig.containerd import Containerd
from rig.netns import Namespace
from rig.process import Process, needs_root, scratch
from rig.registry import Registry

ROUND_TRIP = 0.030
BYTES_PER_SECOND = 25_000_000
# TCP, TLS, the manifest and the layer's first byte.
LEAST_ROUND_TRIPS = 4

# The case, the peer, and the least that the peer's time divided by saltbridge's should be.
TARGETS = [
    ("nothing local", "baseline formula", 10),
    ("nothing local", "crane export", 3),
    ("nothing local", "ctr pull", 3),
]


def far_registry(stack, node):
    """Returns a registry in another namespace, and the address at which the node reaches it."""
    site = stack.enter_context(Namespace())
    node.connect("192.0.2.1/24", site, "192.0.2.2/24")
    registry = stack.enter_context(Registry(site, tls=True, host="192.0.2.2"))
    folder, port = stack.enter_context(scratch("link")), node.port()
    words = [limits.build("link", folder), f"127.0.0.1:{port}", registry.address]
    link = Process(node.command([*words, f"{ROUND_TRIP}s", BYTES_PER_SECOND]), folder / "link.log")
    stack.enter_context(link)
    link.wait_for(lambda: node.accepts(port), "the link")
    return registry, f"localhost:{port}"


def check_link(bench, address):
    """Shows what one plain download gets, since a link that is too slow would flatter ranges."""
    repository = "calico/cni"
    layer = max(bench.layers[repository], key=lambda layer: len(layer.data))
    seconds = bench.shell(f"{bench.crane} blob {address}/{repository}@{layer.digest} >/dev/null")
    print(f"One connection gives {len(layer.data) / seconds / 1e6:.1f} MB/s, with its setup.", flush=True)


def with_containerd(bench, address):
    """It pulls and unpacks the images one after another, as a formula would have it. It installs nothing."""
    with Containerd(bench.netns, cri=False) as containerd:
        # Left to itself, ctr speaks plain HTTP to localhost.
        hosts = containerd.folder / "hosts"
        (hosts / address).mkdir(parents=True)
        (hosts / address / "hosts.toml").write_text(
            f'[host."https://{address}"]\nca = "{bench.registry.ca}"\n'
        )
        os.sync()
        start = time.perf_counter()
        for reference in bench.references.values():
            containerd.ctr("images", "pull", "--hosts-dir", hosts, reference)
        bench.note("nothing local", "ctr pull", time.perf_counter() - start)


def main():
    needs_root()
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(Namespace())
        registry, address = far_registry(stack, node)
        bench = Installs(stack, node, registry, address)
        check_link(bench, address)
        bench.with_nothing_local()
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 2):
            print(f"round {number + 1}, load {os.getloadavg()[0]:.1f}", flush=True)
            bench.with_crane()
            with_containerd(bench, address)
            bench.with_baseline("nothing local")
            bench.with_nothing_local()
        least = bench.least_with_nothing_local() + LEAST_ROUND_TRIPS * ROUND_TRIP
        bench.report(TARGETS, {"nothing local": least})


if __name__ == "__main__":
    main()
