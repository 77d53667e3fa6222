"""What pillar adds to every call."""

import pytest

from rig import images
from rig.daemon import Daemon
from rig.process import unique


@pytest.fixture
def daemon(short_tmp, netns, private_registry):
    config = {"registries": {private_registry.address: {"ca_file": private_registry.ca}}}
    with Daemon(short_tmp / "daemon", config, netns.prefix) as started:
        yield started


def test_defaults_a_mirror_and_a_login(minion, daemon, private_registry, short_tmp):
    name = unique("tool")
    private_registry.push(f"mirror/{name}:1", images.Image([images.file("tool", "one")]))
    login = {"username": private_registry.username, "password": private_registry.password}
    minion.set_pillar(
        {
            "saltbridge": {
                "defaults": {"extract": {"mode": "0700", "source": "/tool"}, "extracted": {"mode": "0"}},
                "rewrite": {"registry.invalid/team": f"{private_registry.address}/mirror"},
            },
            "docker-registries": {f"https://{private_registry.address}": login},
        }
    )
    run = minion.apply(f"""
        defaulted:
          saltbridge.extracted: [name: {short_tmp}/a, image: "registry.invalid/team/{name}:1"]
        explicit:
          saltbridge.extracted:
            - name: {short_tmp}/b
            - image: docker://registry.invalid/team/{name}:1
            - mode: 555
    """)
    assert not run.failed
    assert [(short_tmp / file).stat().st_mode & 0o7777 for file in "ab"] == [0o700, 0o555]
    assert "saltbridge:defaults:extracted is ignored" in run["explicit"]["warnings"][0]

    stored = b"".join(path.read_bytes() for path in daemon.state_dir.rglob("*") if path.is_file())
    assert login["password"] not in f"{run}{minion.log()}{daemon.log()}{stored}"


@pytest.mark.parametrize("synced", ["3008"], indirect=True)
def test_secrets_stay_hidden_and_a_mask_is_not_taken_for_one(minion, short_tmp):
    layout = images.Image([images.file("classified", "one")]).write_layout(short_tmp / "layout")
    minion.set_pillar({"source": "/classified"})
    # The mask is written out, since only early releases of Salt 3008 put it in a slot.
    common = f'image: "oci:{layout}", name: {short_tmp}'
    run = minion.apply(f"""
        quiet:
          saltbridge.extracted: [{common}/quiet, source: /classified, no_log: True]
        cramped:
          saltbridge.extracted: [{common}/a, source: /a, auth: {{username:me, password:classified}}]
        masked:
          saltbridge.extracted: [{common}/b, source: "**********"]
        unmasked:
          saltbridge.extracted:
            - names: [{short_tmp}/c, {short_tmp}/d]
            - image: oci:{layout}
            - source: __slot__:salt:pillar.get(source, unmask=True)
            - no_log: True
    """)
    assert (run.changed, set(run.failed)) == ({"quiet", "unmasked"}, {"cramped", "masked"})
    assert "a space after each colon" in run.failed["cramped"] and "unmask=True" in run.failed["masked"]
    assert [(short_tmp / name).read_text() for name in "cd"] == ["one", "one"]
    assert "classified" not in f"{run}{minion.log()}"
    assert "saltbridge extract " not in minion.log()


def test_the_plan_of_kube_node_hides_a_login(minion):
    file = {"auth": {"username": "me", "password": "planted"}}
    overrides = {"kubernetes_kubectl_image": "kubectl:1"}
    minion.set_pillar({"kube_node": {"files": {"kubectl": file}}, "saltbridge": {"overrides": overrides}})
    shown = minion.call("kube_node.plan")
    assert shown["files"]["kubectl"]["args"]["auth"] == "[hidden]" and "planted" not in str(shown)
    assert "planted" in str(minion.call("state.show_sls", "kube_node.binaries"))
