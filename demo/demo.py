"""Usage: demo.py SALTBRIDGE SALT_CALL

Applies greeter.sls three times with a daemon of its own, all in a temporary folder.
"""

from __future__ import annotations

import getpass
import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def tar(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def make_image(home: Path, version: int) -> str:
    """Writes what `docker save` would, for an image with one file and no shell."""
    layer = tar({"greeter": f"#!/bin/sh\necho 'Hello from version {version}'\n".encode()})
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [f"greeter:{version}"], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path = home / f"greeter-{version}.tar"
    path.write_bytes(tar({"layer.tar": layer, **documents}))
    return f"docker-archive:{path}"


def configure_salt(home: Path) -> None:
    pillar = {"demo": {"home": str(home), "image": make_image(home, 1)}}
    minion = {
        "id": "demo",
        "user": getpass.getuser(),
        "file_client": "local",
        "root_dir": str(home / "salt"),
        "file_roots": {"base": [str(HERE), str(HERE.parent / "states")]},
        "pillar_roots": {"base": [str(home / "pillar")]},
        "enable_fqdns_grains": False,
        "saltbridge": {"socket": str(home / "socket")},
    }
    (home / "minion").write_text(json.dumps(minion))
    (home / "pillar").mkdir()
    (home / "pillar/top.sls").write_text("base: {'*': [demo]}")
    (home / "pillar/demo.sls").write_text("#!json\n" + json.dumps(pillar))


def await_daemon(saltbridge: str, home: Path, daemon: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 60
    while subprocess.run([saltbridge, "ping", "--socket", home / "socket"], capture_output=True).returncode:
        if daemon.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"the daemon did not start:\n{(home / 'daemon.log').read_text()}")


def show(salt_call: str, home: Path) -> None:
    salt = [salt_call, "--config-dir", str(home), "--log-level", "error"]
    subprocess.run([*salt, "saltutil.sync_all"], check=True, stdout=subprocess.DEVNULL)
    override = "pillar=" + json.dumps({"demo": {"image": make_image(home, 2)}})
    for title, words in (
        ("1. The first run installs the file", []),
        ("2. The second changes nothing", []),
        ("3. A new image, by pillar override, triggers the state that depends on it", [override]),
    ):
        print(f"\n=== {title}\n", flush=True)
        subprocess.run([*salt, "state.apply", "greeter", *words], check=True)


def main(saltbridge: str, salt_call: str) -> None:
    with tempfile.TemporaryDirectory(prefix="saltbridge-demo-") as folder:
        home = Path(folder)
        configure_salt(home)
        config = home / "saltbridge.yaml"
        config.write_text(json.dumps({"socket": str(home / "socket"), "state_dir": str(home / "state")}))
        with (home / "daemon.log").open("w") as log:
            daemon = subprocess.Popen([saltbridge, "serve", "--config", config], stderr=log)
        try:
            await_daemon(saltbridge, home, daemon)
            show(salt_call, home)
        finally:
            daemon.terminate()
            daemon.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
