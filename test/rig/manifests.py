"""Objects for tests of apply_manifests, and a cluster that knows what was written to it."""

import json

import yaml

from rig.process import unique
from rig.workloads import pod_spec

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "users": ["admin"]}],
}


def thing(api_version, kind, name, namespace=None, **body):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def config_map(name, namespace=None, **data):
    return thing("v1", "ConfigMap", name, namespace, data=data or {"key": "value"})


def namespace(name):
    return thing("v1", "Namespace", name)


def deployment(name, namespace=None, pod=None, replicas=1):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod or pod_spec()}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return thing("apps/v1", "Deployment", name, namespace, spec=spec)


class Widgets:
    """A custom kind, in a group of its own."""

    def __init__(self):
        self.group = f"{unique('g')}.example.com"

    def definition(self, status=None, versions=("v1",), **spec):
        properties = {"spec": {"type": "object", "properties": {"size": {"type": "integer"}, **spec}}}
        version = {
            "served": True,
            "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
        }
        if status:
            properties["status"] = {"type": "object", "properties": status}
            version["subresources"] = {"status": {}}
        body = {
            "group": self.group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": name, "storage": name == versions[0], **version} for name in versions],
        }
        return thing(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{self.group}", spec=body
        )

    def widget(self, name, namespace=None, version="v1", **spec):
        return thing(f"{self.group}/{version}", "Widget", name, namespace, spec=spec or {"size": 1})

    def path(self, namespace, name):
        return f"/apis/{self.group}/v1/namespaces/{namespace}/widgets/{name}"


def stream(*objects):
    """As YAML, without the aliases that PyYAML makes for an object that is used twice."""
    return yaml.safe_dump_all(json.loads(json.dumps(objects)))


class Audit:
    """The requests that saltbridge has sent, from the API server's own log."""

    def __init__(self, folder):
        self._log, policy = folder / "audit.log", folder / "audit.json"
        policy.write_text(json.dumps(AUDIT_POLICY))
        self.flags = [f"--audit-policy-file={policy}", f"--audit-log-path={self._log}"]

    def requests(self):
        events = (json.loads(line) for line in self._log.read_text().split("\n")[:-1])
        return [
            (event["verb"], event["requestURI"]) for event in events if event["userAgent"] == "saltbridge"
        ]
