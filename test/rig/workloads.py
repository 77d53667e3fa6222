"""Nodes, pods and their controllers, for tests of what saltbridge does through the Kubernetes API."""

from rig.process import unique, wait_until

IMAGE = "registry.test/busybox:1"
GROUPS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "PodDisruptionBudget": "policy/v1",
}
IDLE = "trap 'exit 0' TERM; sleep 2147483647 & wait"


def pod_spec(script=IDLE, *, container=None, **spec):
    main = {"name": "main", "image": IMAGE, "command": ["sh", "-c", script], **(container or {})}
    return {"containers": [main], **spec}


class Gate:
    """A folder of the node, at /gate in pods, whose files tell a pod when to go on."""

    def __init__(self, node):
        self.inside = f"/run/{unique('gate')}"
        self.path = node.path(self.inside)
        self.path.mkdir()
        self.host_path = f"{self.inside}:/gate"

    @staticmethod
    def awaiting(name):
        return f"until [ -e /gate/{name} ]; do sleep 0.02; done"

    def pod_spec(self, script=IDLE, **container):
        container["volumeMounts"] = [{"name": "gate", "mountPath": "/gate"}]
        return pod_spec(
            script, container=container, volumes=[{"name": "gate", "hostPath": {"path": self.inside}}]
        )

    def open(self, name):
        (self.path / name).touch()

    def wait_for(self, name):
        wait_until((self.path / name).exists, f"a pod to write {name}")


class Space:
    """A new namespace. Leaving it removes its workloads and pods, and the nodes made through it."""

    def __init__(self, server):
        self.server, self.name = server, unique("ns")
        self._nodes = []

    def __enter__(self):
        self.server.api("/api/v1/namespaces", "POST", {"metadata": {"name": self.name}})
        return self

    def __exit__(self, *_):
        def emptied():
            found = False
            for kind in "Deployment", "ReplicaSet", "DaemonSet", "StatefulSet", "Pod":
                if self.list(kind):
                    self.server.api(self.path(kind) + "?gracePeriodSeconds=0", "DELETE")
                    found = True
            return not found

        wait_until(emptied, f"namespace {self.name} to be empty")
        for name in self._nodes:
            self.server.api(f"/api/v1/nodes/{name}", "DELETE")

    def path(self, kind, name=""):
        root = f"/apis/{GROUPS[kind]}" if kind in GROUPS else "/api/v1"
        return f"{root}/namespaces/{self.name}/{kind.lower()}s/{name}".removesuffix("/")

    def create(self, kind, name, metadata=None, **body):
        metadata = {"name": name, "labels": {"app": name}, **(metadata or {})}
        return self.server.api(self.path(kind), "POST", {"metadata": metadata, **body})

    def get(self, kind, name):
        return self.server.api(self.path(kind, name))

    def list(self, kind):
        return self.server.api(self.path(kind))["items"]

    def patch(self, kind, name, **body):
        return self.server.api(self.path(kind, name), "PATCH", body)

    def workload(self, kind, name, pod=None, **spec):
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": pod or pod_spec()}
        return self.create(
            kind, name, spec={"selector": {"matchLabels": labels}, "template": template, **spec}
        )

    def running(self, count):
        """Waits until that many pods are ready, and returns them."""

        def ready():
            pods = [
                p
                for p in self.list("Pod")
                if any(c["ready"] for c in p["status"].get("containerStatuses", []))
            ]
            return len(pods) == count and pods

        return wait_until(ready, f"{count} ready pods")

    def bare_node(self):
        """Registers a node that has no kubelet. Its pods stay terminating until remove_pod is called."""
        name = unique("bare")
        room = {"pods": "110", "cpu": "4", "memory": "4Gi"}
        status = {
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.33.0"},
        }
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        self.server.api("/api/v1/nodes", "POST", {"metadata": metadata, "status": status})
        self._nodes.append(name)
        return name

    def place_pod(self, name, node, controller="ReplicaSet", metadata=None, **spec):
        """Puts a pod on a node, as if a controller of that kind and of the same name had made it."""
        owner = {"apiVersion": "apps/v1", "kind": controller, "name": name, "uid": name, "controller": True}
        metadata = {"ownerReferences": [owner] if controller else [], **(metadata or {})}
        self.create("Pod", name, metadata, spec=pod_spec(nodeName=node, **spec))
        return f"{self.name}/{name}"

    def terminating(self):
        return {pod["metadata"]["name"] for pod in self.list("Pod") if "deletionTimestamp" in pod["metadata"]}

    def remove_pod(self, name):
        self.server.api(self.path("Pod", name) + "?gracePeriodSeconds=0", "DELETE")


def cordoned(server, node):
    return server.api(f"/api/v1/nodes/{node}")["spec"].get("unschedulable", False)


def set_cordon(server, node, value):
    """Does what an administrator's kubectl cordon or uncordon does."""
    server.api(f"/api/v1/nodes/{node}", "PATCH", {"spec": {"unschedulable": value or None}})
