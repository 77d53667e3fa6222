"""Calls of run_pod, and a kubelet's part for a cluster that has none."""

from rig.process import wait_until
from rig.workloads import IMAGE

UNPLACED = "no scheduler has placed it"


def begin(space, script, name="job", *, daemon=None, **args):
    args = {"image": IMAGE, "command": ["sh", "-c", script], "namespace": space.name, **args}
    return (daemon or space.daemon).begin("run_pod", name, **args)


def run(space, script, **args):
    return begin(space, script, **args).result()


def only_pod(space):
    """Waits for the namespace's one pod."""
    (pod,) = wait_until(lambda: space.list("Pod"), "a pod")
    return pod


def end_pod(space, exit_code=0):
    """Reports that the namespace's one pod has exited, and returns its name."""
    name = only_pod(space)["metadata"]["name"]
    ended = {"name": "main", "image": IMAGE, "state": {"terminated": {"exitCode": exit_code}}}
    status = {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [ended]}
    space.patch("Pod", f"{name}/status", status=status)
    return name


def complete(space, script="true", exit_code=0, **args):
    """Makes a call that must run its pod, in a cluster without a kubelet."""
    pending = begin(space, script, **args)
    pending.wait_for_progress(UNPLACED)
    end_pod(space, exit_code)
    return pending.result()
