"""The fleet's table from 1,000 simulated answers, against Salt's printing of the same inventories."""

import json
import sys
import time
from pathlib import Path

import msgpack

from rig.answers import answer, file, table
from rig.process import run
from rig.salt import salt_call

SIZES = 1000, 4000
ODD = "node0777"
PRINT = """
import json, sys, time
import salt.output.nested
salt.output.nested.__opts__ = {"color": False}
answers = json.load(sys.stdin)
began = time.process_time()
text = salt.output.nested.output(answers)
print(time.process_time() - began, text.count("\\n") + 1)
"""


def inventory(tag):
    return {
        **{f"/usr/bin/tool{n}": file(f"example.com/tool{n}:{tag if n else 1}", f"tool{n}") for n in range(2)},
        **{f"/usr/sbin/other{n}": file(f"example.com/other{n}:1", f"other{n}") for n in range(18)},
        **{f"/opt/cni/bin/plugin{n}": file("example.com/cni:1", "cni") for n in range(20)},
        **{f"/opt/shop/file{n}": file("example.com/shop:2", "shop", release="shop") for n in range(10)},
    }


def measure(size):
    inventories = {f"node{number:04}": inventory(2) for number in range(size)} | {ODD: inventory(1)}
    answers = {minion: answer(files, {"shop": "2"}) for minion, files in inventories.items()}
    times = []
    for _ in range(5):
        began = time.process_time()
        lines = table(answers).splitlines()
        times.append(time.process_time() - began)
    assert [line.split()[-1] for line in lines if line.startswith("!")] == [ODD]
    sent = len(msgpack.packb(answers))
    print(f"{size} answers of 50 files: {min(times) * 1000:.0f} ms, {len(lines)} lines, {sent} bytes sent")
    return min(times), inventories


def main():
    (seconds, inventories), _ = map(measure, SIZES)
    done = run([Path(salt_call()).with_name("python"), "-c", PRINT], input=json.dumps(inventories))
    peer, lines = map(float, done.stdout.split())
    sent = len(msgpack.packb(inventories))
    print(f"Salt prints {SIZES[0]} inventories: {peer * 1000:.0f} ms, {lines:.0f} lines, {sent} bytes sent")
    print(f"the table takes {seconds / peer:.3f} of that time")


if __name__ == "__main__":
    sys.exit(main())
