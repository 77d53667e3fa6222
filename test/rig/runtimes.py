"""Which Docker and which containerd the rig starts.

They are Debian's Docker and the newest containerd, unless the variable RUNTIME names another.
"""

import os

# Each with the runtime whose place it takes.
OTHERS = {
    "containerd-1.6": "containerd",
    "docker-29": "docker",
    "docker-29-containerd-store": "docker",
    "podman-5": "docker",
}
RUNTIME = os.environ.get("RUNTIME", "")
if RUNTIME and RUNTIME not in OTHERS:
    raise ValueError(f"RUNTIME is {RUNTIME}; want one of {', '.join(OTHERS)}")

NEWEST_CONTAINERD = RUNTIME != "containerd-1.6"
DOCKER_29 = RUNTIME.startswith("docker-29")
CONTAINERD_STORE = RUNTIME == "docker-29-containerd-store"
PODMAN = RUNTIME == "podman-5"


def is_affected(test):
    """Whether a test can show anything about RUNTIME that the usual run does not."""
    replaced = OTHERS[RUNTIME]
    parameters = test.callspec.params.values() if hasattr(test, "callspec") else []
    named = {str(value).partition(" ")[0] for value in parameters} & {"docker", "containerd"}
    return replaced in (named or test.fixturenames)
