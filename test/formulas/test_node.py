"""The formulas on a real node, with a masterless minion. Each test goes on from where the last one ended."""

import hashlib
import json
import stat
from pathlib import Path

import pytest

from rig import calico_images, images
from rig.calico import Datastore, write_config
from rig.daemon import Client
from rig.kubernetes import NEW, Kubernetes, program
from rig.master import QUICK_START
from rig.node import KUBECONFIG, Node
from rig.process import REPOSITORY, needs, scratch, wait_until
from rig.registry import Registry
from rig.salt import SERIES, Run
from rig.workloads import Gate

BOTH = "saltbridge,kube_node"
UNITS = ("kubelet", "calico-node")
CALICO_FILES = ("/usr/bin/calicoctl", "/usr/bin/birdcl", "/opt/cni/bin/calico", "/opt/cni/bin/calico-ipam")
JOURNAL = "/var/cache/salt/minion/kube_upgrade/node.json"
CALICO_UNIT = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"


class ControlPlane(Kubernetes):
    """Its etcd holds Calico's data too, and so listens where the node can reach it."""

    def __init__(self, lan):
        super().__init__(lan, host=lan.address)
        self.etcd_host = lan.address


class Site:
    """A node that has its units and a kubeconfig, and none of the programs."""

    def __init__(self, node, folder, registry):
        self.node, self.folder, self.registry = node, folder, registry
        roots = [str(path) for path in (folder, REPOSITORY / "states", REPOSITORY / "formulas")]
        config = {"file_client": "local", "file_roots": {"base": roots}, **QUICK_START}
        node.write("/etc/salt/minion", json.dumps(config))
        (folder / "top.sls").write_text("base:\n  '*': [saltbridge, kube_node]\n")
        self.binary = folder / "saltbridge/files/saltbridge"
        self.binary.parent.mkdir(parents=True)
        self.binary.write_bytes(Path(needs(REPOSITORY / "bin/saltbridge", "run make build")).read_bytes())

        old = calico_images.publish(registry, "v2.6.12")
        network = {"calicoctl": {"image": old["calicoctl_image"]}, "cni": {"image": old["cni_image"]}}
        tool = images.Image([images.file("prepare", "#!/bin/sh\necho ran >>/run/prepared\n")])
        self.pillar = {
            "saltbridge": {"config": {"kubeconfig": KUBECONFIG}},
            "kubernetes": {
                "common": {"hyperkube": {"image": self.hyperkube("1")}},
                "pool": {"enabled": True, "network": {"engine": "calico", "image": old["image"], **network}},
            },
            "kube_node": {
                **{key: {"stable_for": 0} for key in ("kubelet", "calico_node")},
                "calico_health": {"checks": "datastore"},
                "tools": {
                    "/opt/tools": {
                        "image": registry.push("tools:1", tool),
                        "tools": [{"name": "prepare", "source": "/prepare"}],
                    }
                },
                "hooks": {"prepare": {"command": ["/opt/tools/prepare"]}},
                "redirects": {"agent": {"destination": "198.51.100.254", "to_port": 8181}},
            },
        }

    def hyperkube(self, tag, kubelet=None):
        """hyperkube is no longer made, so a script stands in for it, and starts a real kubelet."""
        content = f'#!/bin/sh\nshift\nexec {kubelet or program("kubelet")} "$@"\n# {tag}\n'
        layer = [images.file("hyperkube", content), images.file("opt/cni/bin/loopback", "plugin")]
        return self.registry.push(f"hyperkube:{tag}", images.Image(layer))

    def apply(self, *words, **pillar):
        """Runs a highstate, or the named states. The result's `restarted` lists the units with a new run."""
        before = self.invocations()
        inline = "pillar=" + json.dumps({**self.pillar, **pillar})
        run = Run(self.node.run(["salt-call", "--out=json", "state.apply", *words, inline], check=False))
        run.restarted = [unit for unit, now in self.invocations().items() if now != before[unit]]
        return run

    def set_pillar(self, kube_node):
        """For functions, which take no inline pillar."""
        socket = self.pillar["saltbridge"].get("socket")
        pillar = {"saltbridge": {"socket": socket} if socket else {}, "kube_node": kube_node}
        self.node.write("/srv/pillar/top.sls", "base: {'*': [site]}")
        self.node.write("/srv/pillar/site.sls", "#!json\n" + json.dumps(pillar))

    def call(self, function, *words, module="kube_upgrade_node"):
        done = self.node.run(["salt-call", "--out=json", f"{module}.{function}", *words])
        return json.loads(done.stdout)["local"]

    def invocations(self):
        return {unit: self.node.unit(unit, "InvocationID") for unit in (*UNITS, "saltbridge")}

    def exists(self, path):
        return self.node.path(path).is_symlink() or self.node.path(path).exists()

    def rules(self):
        return self.node.sh("iptables -t nat -S PREROUTING")


@pytest.fixture(scope="module")
def site(lan):
    shared = [REPOSITORY / "states", REPOSITORY / "formulas", program("kubelet")]
    with (
        scratch() as folder,
        Registry(lan, tls=True, host=lan.address) as registry,
        Node(lan, salt=SERIES[0], binds=[folder, *shared]) as node,
        ControlPlane(lan) as kubernetes,
    ):
        node.trust(registry.ca)
        node.prepare_kubelet(kubernetes, "/usr/bin/hyperkube kubelet")
        node.add_unit("calico-node.service", CALICO_UNIT)
        node.write("/etc/calico/network-environment", "IP=1\n")
        write_config(node.path("/etc/calico/calicoctl.cfg"), 1, etcdEndpoints=kubernetes.etcd.url)
        Datastore(kubernetes.etcd).seed_v2()
        made = Site(node, folder, registry)
        made.rehearsal = made.apply("test=True")
        made.kubernetes, made.first = kubernetes, made.apply()
        yield made


def test_a_bare_minion_can_rehearse_its_first_highstate(site):
    assert not site.rehearsal.failed
    assert site.rehearsal["kube_node hyperkube"]["result"] is None


def test_one_highstate_takes_a_bare_minion_to_a_ready_node(site):
    node = site.node
    assert not site.first.failed
    assert site.first["saltbridge answers"]["result"] is True
    status = site.kubernetes.api(f"/api/v1/nodes/{node.name}")["status"]
    assert status["nodeInfo"]["kubeletVersion"].startswith(f"v{NEW}.")
    assert [node.unit(unit, "SubState") for unit in UNITS] == ["running"] * 2

    modes = {**dict.fromkeys(["/usr/bin/hyperkube", *CALICO_FILES], 0o751), "/opt/cni/bin/loopback": 0o755}
    assert {path: stat.S_IMODE(node.path(path).stat().st_mode) for path in modes} == modes
    assert node.path("/usr/bin/kubectl").readlink() == Path("/usr/bin/hyperkube")
    assert node.path("/run/prepared").read_text() == "ran\n"
    assert f"--to-destination {node.address}:8181" in site.rules()


def test_a_second_run_changes_nothing(site):
    run = site.apply()
    assert (run.failed, run.changed, run.restarted) == ({}, set(), [])


def test_a_new_daemon_finishes_the_job_of_the_old(site):
    client, gate = Client(site.node.socket), Gate(site.node)
    command = ["sh", "-c", f"touch /gate/started; {gate.awaiting('go')}; echo finished"]
    image = site.registry.push("busybox:1", images.busybox())
    args = {"image": image, "command": command, "binds": [gate.host_path], "envelope": {"async": True}}
    job = client.ok("run_container", "slow", **args)
    gate.wait_for("started")

    new = site.binary.read_bytes() + b"another build"
    site.binary.write_bytes(new)
    binary = {"source_hash": f"sha256={hashlib.sha256(new).hexdigest()}"}
    run = site.apply("saltbridge", saltbridge={**site.pillar["saltbridge"], "binary": binary})
    assert (run.failed, run.restarted) == ({}, ["saltbridge"])
    assert site.node.sh(f"tail -c 13 /proc/{client.ok('ping').data['pid']}/exe") == "another build"

    gate.open("go")
    assert client.ok("wait", job.id).data["stdout"] == "finished\n"


@pytest.mark.parametrize("path", ["/usr/bin/saltbridge", "/etc/saltbridge/config.yaml"])
def test_what_an_interrupted_run_installed_is_started_by_the_next(site, path):
    site.node.sh(f"cp -p {path} {path}.new; mv {path}.new {path}")
    run = site.apply("saltbridge")
    assert (run.failed, run.changed, run.restarted) == ({}, {"saltbridge answers"}, ["saltbridge"])


def test_the_binary_can_come_from_a_url_and_the_socket_can_move(site):
    site.node.path("/usr/bin/saltbridge").unlink()
    site.node.sh(f"systemd-run busybox httpd -f -p 127.0.0.1:8000 -h {site.binary.parent}")
    wait_until(lambda: site.node.netns.accepts(8000), "the web server")
    digest = hashlib.sha256(site.binary.read_bytes()).hexdigest()
    site.pillar["saltbridge"]["socket"] = "/run/elsewhere/daemon.sock"
    binary = {"source": "http://127.0.0.1:8000/saltbridge", "source_hash": f"sha256={digest}"}
    assert not site.apply("saltbridge", saltbridge={**site.pillar["saltbridge"], "binary": binary}).failed
    assert site.node.path("/run/elsewhere/daemon.sock").is_socket()
    assert "is running" in site.node.sh("saltbridge ping")


def test_the_later_layout_and_current_images_restart_only_a_unit_whose_file_changed(site):
    archive = images.Layer([images.file("bridge", "plugin")])
    (site.folder / "cni.tgz").write_bytes(archive.data)
    pillar = site.pillar["kubernetes"]
    pillar["common"]["cni"] = {
        "plugins": {"source": "salt://cni.tgz", "hash": archive.digest.replace(":", "=")}
    }
    pillar["pool"]["network"] = {
        "calico": {"enabled": True, **calico_images.publish(site.registry, "v3.30.3")}
    }
    site.node.write("/etc/calico/network-environment", "IP=2\n")

    run = site.apply("kube_node")

    assert (run.failed, run.restarted) == ({}, ["calico-node"])
    assert {site.node.sh(path).split()[1] for path in CALICO_FILES} == {"v3.30.3"}
    assert site.node.path("/opt/cni/bin/bridge").read_text() == "plugin"


def test_an_override_of_hyperkube_restarts_only_the_kubelet(site):
    image = site.hyperkube("2")
    site.pillar["saltbridge"]["overrides"] = {"kubernetes_hyperkube_image": image}
    run = site.apply("kube_node")
    assert (run.failed, run.restarted) == ({}, ["kubelet"])
    assert run.changed == {"kube_node hyperkube", "kube_node kubelet service"}


def test_a_new_kubeconfig_and_a_file_that_appears_restart_the_kubelet(site):
    site.node.sh(f"echo >>{KUBECONFIG}; touch /etc/default/kubelet")
    run = site.apply("kube_node.kubelet")
    assert (run.failed, run.restarted) == ({}, ["kubelet"])
    reasons = run["kube_node kubelet service"]["changes"]["restarted"]
    assert reasons == f"/etc/default/kubelet changed; {KUBECONFIG} changed"


def test_mistakes_in_pillar_leave_the_daemon_and_the_kubelet_working(site):
    overrides = {"kubernetes_hyperkube_image": site.hyperkube("3", "/bin/false")}
    mistakes = {"config": {"kubconfig": KUBECONFIG}, "overrides": overrides}
    run = site.apply(BOTH, saltbridge={**site.pillar["saltbridge"], **mistakes})

    assert "kubconfig" in run.failed["saltbridge configuration"]
    assert "kube_node kubelet service" in run.failed
    assert run["kube_node old kubelet service"]["result"] is True
    assert site.node.sh("tail -1 /usr/bin/hyperkube") == "# 2"
    assert "saltbridge" not in run.restarted


def test_an_upgrade_stages_every_kind_of_tool_and_journals_no_login(site):
    image = site.registry.push("writer:1", images.busybox())
    tools = [{"name": "copied", "source": "/bin/busybox"}, {"name": "written", "command": "touch written"}]
    folder = {"image": image, "tools": tools, "auth": {"username": "me", "password": "hunter22"}}
    site.set_pillar({"tools": {"/new": folder}})
    call = site.call

    assert call("stage", "{}", "[]", '[{"sls": "kube_node.binaries"}]')["changes"] == {}
    assert call("stage", "{}", "[]", "[]")["changes"] == {"/new": "staged", image: "pulled"}
    kubectl = site.registry.push("kubectl:1", images.Image([images.file("kubectl", "program")]))
    overrides = {"kubernetes_kubectl_image": kubectl}
    tags = call("survey", json.dumps(overrides), "[]", "[]")["data"]["tags"]
    assert {tag: digest[:7] for tag, digest in tags.items()} == {image: "sha256:", kubectl: "sha256:"}
    assert call("await_state_runs", module="rollout_node")["result"] is True
    call("begin", "node", "{}", "[]", "v1.34.3", "False", module="kube_upgrade_journal")
    journal = site.node.path(JOURNAL).read_text()
    assert "/new" in journal and "hunter22" not in journal
    site.node.sh(f"rm -r /srv/pillar {JOURNAL}")


def test_an_upgrade_asks_the_kubelet_for_the_nodes_name_and_drops_salts_keywords(site):
    site.node.add_unit(
        "named.service", "[Service]\nExecStart=/opt/kubelet --hostname-override=Named.Example\n"
    )
    site.set_pillar({"kubelet": {"name": "named", "retry": {"attempts": 2}}})
    found = site.call("identify", module="rollout_node")["data"]
    assert (found["node"], "retry" in found["kubelet"]) == ("named.example", False)
    site.set_pillar({"kubelet": {"name": "absent"}})
    assert site.call("identify", module="rollout_node")["data"]["kubelet"] is None
    site.node.sh("rm -r /srv/pillar")


def test_the_journal_of_a_killed_upgrade_holds_for_as_long_as_the_old_kubelet_runs(site):
    image = site.registry.push("kubeadm:1", images.Image([images.file("kubeadm", "program")]))
    site.set_pillar({"files": {"kubeadm": {"name": "/opt/kubeadm"}}})

    def noted(version):
        overrides = json.dumps({"kubernetes_kubeadm_image": image})
        site.call("begin", "node", overrides, "[]", version, "False", module="kube_upgrade_journal")
        return [file["args"] for file in json.loads(site.node.path(JOURNAL).read_text())["files"]]

    (args,) = noted("v1.33.4")
    site.node.run(["salt-call", "saltbridge.extract", *(f"{k}={json.dumps(v)}" for k, v in args.items())])
    assert (noted("v1.33.4"), noted("v1.34.3")) == ([args], [])
    site.node.sh(f"rm -r /srv/pillar {JOURNAL}")


def test_saltbridge_stays_while_a_hook_calls_it(site):
    refusal = site.apply("saltbridge.clean")["no hook calls saltbridge"]
    assert refusal["result"] is False and "saltbridge-redirect-agent.service" in refusal["changes"]["stdout"]
    assert site.exists("/usr/bin/saltbridge")
    assert site.node.unit("saltbridge.socket", "ActiveState") == "active"


def test_clean_removes_what_was_installed(site):
    site.node.write("/opt/cni/bin/packaged", "not ours")
    assert not site.apply("kube_node.clean,saltbridge.clean").failed

    gone = [*CALICO_FILES, "/opt/cni/bin/loopback", "/opt/tools/prepare", "/etc/saltbridge/config.yaml"]
    gone += [f"/usr/bin/{name}" for name in ("hyperkube", "kubectl", "saltbridge")]
    assert not list(filter(site.exists, gone))
    assert site.exists("/opt/cni/bin/packaged")
    assert not site.node.sh("find /etc/systemd/system ! -type d -path '*saltbridge*' -o -name 'prepare*'")
    assert {site.node.unit(unit, "ActiveState") for unit in (*UNITS, "saltbridge")} == {"inactive"}
    assert "DNAT" not in site.rules()


def test_with_noservices_nothing_is_started_or_taken_from_an_image(site):
    site.node.write("/etc/salt/grains", "noservices: true")
    wrong = {**site.pillar["saltbridge"], "binary": {"source_hash": "sha256=" + "0" * 64}}
    run = site.apply(BOTH, saltbridge=wrong)

    assert set(run.failed) == {"saltbridge binary has its hash", "saltbridge binary"}
    assert not site.exists("/usr/bin/saltbridge")
    assert run.changed == {
        f"saltbridge {name}" for name in ("configuration", "service unit", "socket unit", "socket path")
    }
    assert run["kube_node kubelet service"]["comment"].startswith("Skipped")
    assert not run.restarted
