"""The arm64 binary, under qemu-user. Compiling it takes minutes."""

import hashlib
import os

import pytest

from rig.cosign import Signer
from rig.daemon import Daemon
from rig.images import Image, Index, Layer, file
from rig.process import REPOSITORY, needs, run, unique
from rig.salt import Minion

pytestmark = pytest.mark.full


@pytest.fixture
def daemon(netns, short_tmp, monkeypatch):
    qemu = needs("qemu-aarch64", "apt-get install qemu-user")
    binary, emulated = short_tmp / "saltbridge-arm64", short_tmp / "saltbridge"
    build = ["go", "build", "-trimpath", "-ldflags", "-s -w", "-o", binary, "./cmd/saltbridge"]
    run(build, cwd=REPOSITORY, env={**os.environ, "GOARCH": "arm64", "CGO_ENABLED": "0"}, timeout=1800)
    emulated.write_text(f'#!/bin/sh\nexec {qemu} {binary} "$@"\n')
    emulated.chmod(0o755)
    monkeypatch.setenv("SALTBRIDGE", str(emulated))
    with Daemon(short_tmp / "daemon", prefix=netns.prefix) as started:
        yield started


def test_salt_installs_upgrades_and_rolls_back(daemon, netns, registry, short_tmp):
    signer, minion = Signer(netns, short_tmp / "signer"), Minion(short_tmp / "minion", daemon.socket)
    # Both stored and compressed blocks, for the gzip reader.
    large = os.urandom(1 << 20) + os.urandom(1 << 20).hex().encode()
    archive, out = short_tmp / "large.tgz", short_tmp / "out"
    archive.write_bytes(Layer([file("large", large)]).data)

    def push(version):
        platforms = [
            Image([file("tool", f"{name} {version}")], architecture=name) for name in ("amd64", "arm64")
        ]
        return registry.push(f"{unique('tool')}:{version}", Index(*platforms))

    def apply(image):
        return minion.apply(f"""
            {out}/tool:
              saltbridge.extracted:
                - image: {image}
                - source: /tool
                - verify: {{key: {signer.public}}}
            {out}/large:
              saltbridge.extracted:
                - archive: {archive}
                - archive_hash: sha256={hashlib.sha256(archive.read_bytes()).hexdigest()}
                - source: /large
        """)

    first, second = signer.sign(push(1)), push(2)
    assert apply(first).changed == {f"{out}/tool", f"{out}/large"}
    assert ((out / "tool").read_text(), (out / "large").read_bytes() == large) == ("arm64 1", True)
    again = apply(first)
    assert not again.changed and not again.failed

    assert "signature" in apply(second).failed[f"{out}/tool"]
    assert apply(signer.sign(second)).changed == {f"{out}/tool"}
    assert (out / "tool").read_text() == "arm64 2"
    daemon.ok("rollback", out / "tool")
    assert (out / "tool").read_text() == "arm64 1"
