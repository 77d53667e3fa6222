"""The doctor, metrics, and a full disk."""

import json
import re
import select
import socket
import urllib.request

import yaml

from rig import images
from rig.daemon import Daemon
from rig.disk import fill, small_disk
from rig.process import run


def examine(daemon, *flags):
    done = daemon.cli("doctor", "--json", *flags)
    checks = {check["check"]: check for check in json.loads(done.stdout)["data"]["checks"]}
    problems = {name: check["remedy"] for name, check in checks.items() if check["status"] == "problem"}
    assert done.returncode == bool(problems)
    return {name: check["status"] for name, check in checks.items()}, problems


def test_the_doctor_finds_a_whole_host_well(short_tmp, netns, docker, containerd, kubernetes):
    config = {
        "docker_host": docker.host,
        "containerd_address": containerd.address,
        "kubeconfig": kubernetes.kubeconfig,
    }
    with Daemon(short_tmp, config, netns.prefix) as daemon:
        statuses, _ = examine(daemon)
        del statuses["systemd"]  # the machine's own
        assert statuses == dict.fromkeys(
            ["socket", "state_dir", "free_space", "docker", "containerd", "kubeconfig"], "ok"
        )

        stale = yaml.safe_load(kubernetes.kubeconfig.read_text())
        stale["users"][0]["user"] = {"token": "expired"}
        daemon.config["kubeconfig"] = short_tmp / "stale"
        daemon.config["kubeconfig"].write_text(json.dumps(stale))
        assert "renew its credentials" in examine(daemon.restart())[1]["kubeconfig"]


def test_the_doctor_gives_a_remedy_for_each_problem(daemon):
    daemon.config["runtime"] = "docker"
    daemon.restart()
    daemon.socket.chmod(0o666)
    daemon.state_dir.chmod(0o755)
    statuses, problems = examine(daemon)
    assert statuses["containerd"] == "absent"
    assert "chmod 0600" in problems["socket"]
    assert "chmod 0700" in problems["state_dir"]
    assert "systemctl start docker" in problems["docker"]
    assert "set kubeconfig" in problems["kubeconfig"]

    daemon.stop()
    assert "systemctl enable --now saltbridge" in examine(daemon)[1]["socket"]
    assert daemon.cli("doctor").stdout.split()[:3] == ["CHECK", "STATUS", "DETAIL"]


def test_the_doctor_does_not_take_a_stale_socket_for_a_daemon(daemon):
    assert examine(daemon, "--local")[0]["socket"] == "ok"
    daemon.kill()
    assert examine(daemon, "--local")[0]["socket"] == "problem"


def test_metrics_are_off_until_asked_for(daemon):
    def listens_on_tcp():
        return f"pid={daemon.pid}," in run(["ss", "--listening", "--tcp", "--processes"]).stdout

    assert not listens_on_tcp()
    daemon.config["metrics_address"] = "127.0.0.1:0"
    daemon.restart()
    assert listens_on_tcp()
    daemon.ok("ping")
    daemon.call("job", "job-unknown")
    address = re.search(r'"serving metrics" address=(\S+)', daemon.log())[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics", timeout=60) as response:
        metrics = response.read().decode()
    assert 'saltbridge_calls_total{function="ping",outcome="unchanged"} 1' in metrics
    assert 'saltbridge_calls_total{function="job",outcome="not_found"} 1' in metrics


def test_cancel_and_prune_work_on_a_full_disk(short_tmp):
    layout = images.Image([images.file("tool", bytes(4 << 20))]).write_layout(short_tmp / "layout")
    with (
        small_disk(short_tmp, holds_state=True, mib=32) as (daemon, _, disk),
        # A download that had begun could meet the full disk, fail, and free its space.
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        daemon.ok("stage", "tool", files=[{"image": f"oci:{layout}", "source": "/tool"}])
        image = f"image=127.0.0.1:{silent.getsockname()[1]}/tool"
        job = daemon.cli("extract", short_tmp / "held", image, "source=/tool", "--async").stdout.strip()
        assert select.select([silent], [], [], 60)[0], "the job never came to the registry"
        fill(disk)
        assert "saltbridge prune" in examine(daemon)[1]["free_space"]
        assert (
            daemon.call("extract", short_tmp / "tool", image=f"oci:{layout}", source="/tool").code
            == "disk_full"
        )

        assert daemon.ok("cancel", job).changes
        fill(disk)
        assert daemon.ok("prune").changes
        daemon.ok("extract", short_tmp / "tool", image=f"oci:{layout}", source="/tool", test=True)
