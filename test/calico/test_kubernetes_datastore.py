"""Calico's custom resources in a real API server."""

from concurrent.futures import ThreadPoolExecutor

from rig.calico import write_calicoctl, write_config
from rig.process import wait_until

CLASSIC, NATIVE = "crd.projectcalico.org/v1", "projectcalico.org/v3"


def create(kubernetes, api, kind, spec):
    plural = kind.lower() + "s"
    group, version = api.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
    kubernetes.api("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "POST", definition)
    body = {"apiVersion": api, "kind": kind, "metadata": {"name": "default"}, "spec": spec}
    wait_until(lambda: kubernetes.request(f"/apis/{api}/{plural}", "POST", body).status == 201, kind)


def set_ready(kubernetes, ready, api=CLASSIC):
    patch = {"spec": {"datastoreReady": ready}}
    kubernetes.api(f"/apis/{api}/clusterinformations/default", "PATCH", patch)


def test_a_kubeconfig_that_was_only_guessed_fails_no_default_check(new_node, kubernetes, short_tmp):
    pair = kubernetes.authority.issue("system:node:one", group="system:nodes")
    user = {"client-certificate": str(pair.cert), "client-key": str(pair.key)}
    kubelets = kubernetes.write_kubeconfig(short_tmp / "kubelet.conf", user)
    args = {"skip": ["bgp", "felix"], "modules": [], "calicoctl": write_calicoctl(short_tmp, "v3.30.3")}
    # The next test gives the cluster its Calico data.
    for name, kubeconfig, cause in (
        ("kubelet", kubelets, "is forbidden"),
        ("admin", kubernetes.kubeconfig, "holds no Calico cluster"),
    ):
        node = new_node(name, config={"kubeconfig": kubeconfig})
        checks = node.ok("calico_health", timeout=10, **args).data["checks"]
        for check in "datastore", "client":
            assert checks[check]["status"] == "skipped" and cause in checks[check]["detail"]
        for asked in {"checks": "datastore"}, {"version": "3.30"}, {"kubeconfig": kubeconfig}:
            finding = node.ok("calico_status", **args, **asked).data["checks"]["datastore"]
            assert finding["status"] == "failed" and cause in finding["detail"]


def test_the_usual_kubeconfig_serves_a_check_that_is_asked_for(new_node, kubernetes, short_tmp):
    (short_tmp / ".kube").mkdir()
    (short_tmp / ".kube/config").symlink_to(kubernetes.kubeconfig)
    node = new_node("control", config={"kubeconfig": None}, env={"HOME": short_tmp, "KUBECONFIG": ""})
    assert "holds no Calico cluster" in node.ok("calico_status", checks="datastore").comment


def test_the_kubernetes_datastore(node, kubernetes, short_tmp):
    config = write_config(short_tmp / "a.cfg", datastoreType="kubernetes", kubeconfig=kubernetes.kubeconfig)
    assert "holds no Calico cluster" in node.ok("calico_status", checks="datastore", config=config).comment

    resources = [
        (CLASSIC, "ClusterInformation", {"calicoVersion": "v3.30.3", "datastoreReady": False}),
        (CLASSIC, "IPPool", {"cidr": "203.0.113.0/24", "vxlanMode": "CrossSubnet"}),
        (NATIVE, "ClusterInformation", {"calicoVersion": "v3.32.0", "datastoreReady": False}),
    ]
    # The API server holds back the first object of each new kind for two seconds.
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda resource: create(kubernetes, *resource), resources))
    assert node.call("calico_start_migration", config=config).code == "refused"

    waiting = node.begin("calico_health", checks="datastore", config=config, version="v3.30.3")
    waiting.wait_for_progress("datastore did not pass")
    set_ready(kubernetes, True)
    assert "the kubernetes datastore is unlocked" in waiting.result().comment
    assert node.ok("calico_start_migration", config=config).changes == {}

    direct = {"k8sAPIEndpoint": kubernetes.url, "k8sCAFile": kubernetes.authority.cert}
    with_token = write_config(short_tmp / "b.cfg", **direct, k8sAPIToken=kubernetes.token)
    inline = write_config(short_tmp / "c.cfg", kubeconfigInline=kubernetes.kubeconfig.read_text())
    for source in {"kubeconfig": kubernetes.kubeconfig}, {"config": with_token}, {"config": inline}:
        status = node.ok("calico_status", bird_socket=short_tmp / "bird.ctl", **source)
        assert status.data["datastore"]["version"] == "v3.30.3", status.comment
        assert status.data["checks"]["bgp"]["status"] == "skipped"

    wrong = write_config(short_tmp / "d.cfg", **direct, k8sAPIToken="wrong")
    assert "Unauthorized" in node.ok("calico_status", checks="datastore", config=wrong).comment

    # Calico's move to native resources leaves the old ones locked.
    set_ready(kubernetes, False)
    set_ready(kubernetes, True, NATIVE)
    node.ok("calico_health", checks="datastore", config=config, version="3.32")
    pinned = write_config(short_tmp / "e.cfg", kubeconfig=kubernetes.kubeconfig, calicoAPIGroup=CLASSIC)
    assert "is locked" in node.ok("calico_status", checks="datastore", config=pinned).comment
