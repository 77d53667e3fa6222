"""States over salt-ssh, compared with the same states on a minion."""

import shutil

import pytest

from rig import images
from rig.ssh import SshMinion

STATES = """
python:
  cmd.run:
    - name: echo pyzmq is there
    - onlyif: [{fun: saltbridge.ping}, "{{ grains.pythonexecutable }} -c 'import zmq'"]
tool:
  saltbridge.extracted: [name: "{{ pillar.home }}/tool", image: "{{ pillar.image }}", source: /tool]
watcher:
  test.succeed_without_changes: [watch: [saltbridge: tool]]
missing:
  saltbridge.extracted: [name: "{{ pillar.home }}/other", image: "{{ pillar.image }}", source: /absent]
undo:
  saltbridge.rolled_back: [name: "{{ pillar.home }}/never", onfail: [saltbridge: missing]]
"""


@pytest.fixture(scope="module")
def target(synced, netns):
    with SshMinion(netns, synced.series) as started:
        yield started


@pytest.fixture
def image(short_tmp):
    layer = [images.file("tool", "one"), images.file("kubectl", "two")]
    return f"oci:{images.Image(layer).write_layout(short_tmp / 'layout')}"


def outcomes(run):
    keys = ("result", "changes", "comment", "code")
    return {name: [state.get(key) for key in keys] for name, state in run.items() if name != "python"}


def test_states_give_the_same_results_as_on_a_minion(target, minion, daemon, image, short_tmp):
    home = short_tmp / "home"
    settings = {"socket": daemon.socket, "defaults": {"extract": {"mode": "0710"}}}
    seen = []
    for host in minion, target:
        host.set_pillar({"saltbridge": settings, "home": home, "image": image})
        run = host.apply(STATES)
        seen.append(outcomes(run))
        assert (home / "tool").stat().st_mode & 0o7777 == 0o710
        assert ("python" in run.changed) == (host is minion)
        shutil.rmtree(home)
    assert seen[0] == seen[1]
    assert (run.changed, set(run.failed)) == ({"tool", "watcher"}, {"missing"})


def test_kube_node_reads_its_pillar(target, daemon, image, short_tmp):
    files = {"kubectl": {"name": short_tmp / "kubectl"}}
    target.set_pillar({"saltbridge": {"socket": daemon.socket}, "kube_node": {"files": files}})
    inline = {"saltbridge": {"overrides": {"kubernetes_kubectl_image": image}}}
    dry = target.apply(name="kube_node.binaries", pillar=inline, test=True)
    assert dry["kube_node kubectl"]["result"] is None and not (short_tmp / "kubectl").exists()
    assert target.apply(name="kube_node.binaries", pillar=inline).changed == {"kube_node kubectl"}
    assert (short_tmp / "kubectl").read_text() == "two"
