"""The formula kube_calico, as its guide has it. busybox stands in for Calico, the test for its operator."""

import contextlib
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from rig import images
from rig.manifests import stream, thing
from rig.manual import blocks, shows
from rig.process import REPOSITORY, wait_until
from rig.salt import Minion, Run
from rig.workloads import pod_spec

OLD, NEW = "v3.29.1", "v3.30.2"
OPERATORS = {OLD: "v1.36.2", NEW: "v1.38.3"}
INSTALLATION = "/apis/operator.tigera.io/v1/installations/default"
BY_MANIFEST, COMMANDS, COMMENTS, BY_OPERATOR = (
    text for _, text in blocks(REPOSITORY / "docs/how-to/upgrade-calico.md")
)


def workload(kind, name, namespace, image):
    labels = {"k8s-app": name}
    pod = pod_spec(container={"name": name, "image": f"registry.test/{image}"}, hostNetwork=True)
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    made = thing("apps/v1", kind, name, namespace, spec=spec)
    if kind == "Deployment":
        made["metadata"]["labels"] = labels
    return made


def calico_node(site, version):
    return workload("DaemonSet", "calico-node", site.namespace, f"calico/node:{version}")


def operator(site, version):
    return workload("Deployment", "tigera-operator", site.namespace, f"tigera/operator:{OPERATORS[version]}")


def definition(*reported):
    status = {"type": "object", "properties": {name: {"type": "string"} for name in reported}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"status": status}}}
    names = {"kind": "Installation", "plural": "installations"}
    spec = {"group": "operator.tigera.io", "scope": "Cluster", "names": names, "versions": [version]}
    return thing(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "installations.operator.tigera.io", spec=spec
    )


@pytest.fixture(scope="module", autouse=True)
def stand_ins(worker):
    for version, tag in OPERATORS.items():
        for image in f"calico/node:{version}", f"tigera/operator:{tag}":
            worker.load(f"registry.test/{image}", images.busybox())


@contextlib.contextmanager
def guide(site, short_tmp, pillar, *files):
    """Yields a function that runs one of the guide's commands, on a masterless minion."""
    minion = Minion(short_tmp / "minion", site.daemon.socket, config={"fileserver_list_cache_time": 0})
    settings = yaml.safe_load(pillar)["kube_calico"]
    minion.set_pillar({"kube_calico": {**settings, "stable_for": 0}})
    sources = settings["source"] if len(files) > 1 else [settings["source"]]
    for url, content in zip(sources, files, strict=True):
        path = minion.files / url.removeprefix("salt://")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(stream(content))
    yield lambda line: Run(minion.run(*shlex.split(COMMANDS.splitlines()[line])[2:]))
    site.server.api("/api/v1/namespaces/kube-system/configmaps/saltbridge-manifests-calico", "DELETE")


def changes(run):
    assert not run.failed
    return {name: run[name]["changes"] for name in run.changed}


def test_by_manifest(site, short_tmp):
    def check(version, manifest):
        return site.daemon.call("check_calico_upgrade", version, source=manifest)

    assert check(NEW, calico_node(site, NEW)).code == "not_found"
    site.server.apply(calico_node(site, OLD))
    site.daemon.ok("wait_calico_upgrade", OLD)
    too_far = check("v3.33.0", calico_node(site, "v3.33.0"))
    assert (too_far.code, too_far.data) == ("refused", {"method": "manifest", "running": [OLD]})

    with guide(site, short_tmp, BY_MANIFEST, calico_node(site, NEW)) as run:
        foreseen, made, again = run(0), run(1), run(1)
    assert changes(foreseen) == changes(made) != changes(again) == {}
    comments = [state["comment"] for state in sorted(made.values(), key=lambda state: state["__run_num__"])]
    assert shows("\n".join(comments), COMMENTS)
    [pod] = site.space.list("Pod")
    assert pod["spec"]["containers"][0]["image"].endswith(NEW)
    assert "does not go back" in check(OLD, calico_node(site, OLD)).comment


def test_an_upgrade_that_is_stuck_is_named_and_may_be_taken_back(site):
    stuck = calico_node(site, "v3.30.0")
    stuck["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = "Never"
    # The old pod stays beside the new one, as those of other nodes would.
    stuck["spec"]["updateStrategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    site.apply(calico_node(site, OLD))
    assert site.call(stuck, wait=False).result is True
    site.times_out(
        "Calico does not run v3.30.0 yet",
        lambda timeout: site.daemon.call("wait_calico_upgrade", "v3.30.0", timeout=timeout),
    )
    back = site.daemon.ok("check_calico_upgrade", OLD, source=calico_node(site, OLD))
    assert back.data["running"] == [OLD, "v3.30.0"]


def test_by_operator(site, short_tmp):
    server = site.server

    def reconcile(version):
        server.apply(calico_node(site, version))
        server.api(f"{INSTALLATION}/status", "PATCH", {"status": {"calicoVersion": version}})

    server.apply(definition("calicoVersion"), operator(site, OLD))
    installation = thing("operator.tigera.io/v1", "Installation", "default")
    path = INSTALLATION.removesuffix("/default")
    wait_until(lambda: server.request(path, "POST", installation).status == 201, "the definition")
    reconcile(OLD)
    site.daemon.ok("wait_calico_upgrade", OLD)
    assert "would add" in site.daemon.call("check_calico_upgrade", NEW, source=calico_node(site, NEW)).comment

    files = definition("calicoVersion", "mtu"), operator(site, NEW)
    with guide(site, short_tmp, BY_OPERATOR, *files) as run, ThreadPoolExecutor() as pool:
        upgrade = pool.submit(run, 1)
        log = short_tmp / "minion/root/var/log/salt/minion"
        try:
            wait_until(lambda: f"the operator reports {OLD}" in log.read_text() or upgrade.done(), "the wait")
            assert not upgrade.done(), upgrade.result()
        finally:
            reconcile(NEW)
        [made] = changes(upgrade.result()).values()
        assert [change["action"] for change in made.values()] == ["updated", "updated"]
        assert changes(run(1)) == {}
    assert [pod["spec"]["containers"][0]["image"].split(":")[1] for pod in site.space.running(2)] == [
        NEW,
        OPERATORS[NEW],
    ]

    server.apply(workload("Deployment", "calico-apiserver", site.namespace, "calico/absent"))
    site.daemon.fails_late("wait_calico_upgrade", NEW, saying="calico-apiserver")
