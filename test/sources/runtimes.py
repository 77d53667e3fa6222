"""What a runtime holds, asked without saltbridge."""

import json
import re
import struct
import time

from rig import images
from rig.process import needs, run, unique
from rig.runtimes import CONTAINERD_STORE


def tool(content=None, **config):
    """An image that no other test has, with the file /tool."""
    return images.Image([images.file("tool", content or unique("tool"))], **config)


def cri_image_status(containerd, reference):
    """Calls ImageStatus as the kubelet does, in gRPC written out for curl."""

    def first_field(data):
        size = bytes([len(data)]) if len(data) < 128 else bytes([len(data) & 127 | 128, len(data) >> 7])
        return b"\x0a" + size + data

    message = first_field(first_field(reference.encode()))
    command = [
        *(needs("curl", "apt-get install curl"), "-sS", "--noproxy", "*", "--http2-prior-knowledge"),
        *("--unix-socket", containerd.address, "-H", "content-type: application/grpc", "-H", "te: trailers"),
        *("--data-binary", "@-", "http://localhost/runtime.v1.ImageService/ImageStatus"),
    ]
    answer = run(command, input=struct.pack(">BI", 0, len(message)) + message, text=False).stdout
    assert answer, "CRI refused the request"
    return answer


def cri_image_id(containerd, reference):
    found = re.search(rb"sha256:[0-9a-f]{64}", cri_image_status(containerd, reference))
    return found and found[0].decode()


def cri_says_pinned(containerd, reference):
    """`pinned` is the image's last field, number 8, and is left out when it is false."""
    return cri_image_status(containerd, reference).endswith(b"\x40\x01")


def image_id(runtime, docker, containerd, reference):
    if runtime == "containerd":
        return cri_image_id(containerd, reference)
    found = json.loads(docker.cli("image", "inspect", reference, check=False))
    if not found:
        return None
    if not CONTAINERD_STORE:
        return found[0]["Id"]
    # That store calls an image by its index or manifest.
    document = {"manifests": [{"digest": found[0]["Id"]}]}
    while "manifests" in document:
        [digest] = [
            entry["digest"]
            for entry in document["manifests"]
            if entry.get("platform", {}).get("architecture") in (None, images.ARCHITECTURE)
        ]
        document = json.loads(docker.containerd.ctr("content", "get", digest, namespace="moby"))
    return document["config"]["digest"]


def exports(docker):
    """Returns the images that Docker was lately asked to save, once for each time."""
    period = ("--since=0", f"--until={time.time():.9f}")
    return docker.cli("events", *period, "--filter=event=save", "--format={{.Actor.ID}}").split()


def leases(containerd):
    return [line for line in containerd.ctr("leases", "list").splitlines() if "saltbridge" in line]
