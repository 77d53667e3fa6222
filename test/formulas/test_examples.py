"""The examples that come with the formula kube_upgrade."""

import pytest
import yaml

from rig.process import REPOSITORY, run


@pytest.mark.parametrize("example", ["pillar.example", "kubeadm/pillar.example"])
def test_the_example_pillar_is_accepted(load, example):
    pillar = yaml.safe_load((REPOSITORY / "formulas/kube_upgrade" / example).read_text())["kube_upgrade"]
    module = load("rollout.settings")
    settings = module.Settings("kubernetes", module.merge("kubernetes", {"kube_upgrade": pillar}, {}))
    assert settings.migration is None
    assert settings.overrides["kubernetes_version"] == "v1.34.3"


@pytest.mark.parametrize("sls", ["apply", "node"])
def test_kubeadm_upgrades_a_node_once_for_each_version(load, tmp_path, sls):
    jinja = load("jinja2")
    templates = jinja.Environment(loader=jinja.FileSystemLoader(REPOSITORY / "formulas"))
    (program := tmp_path / "kubeadm").write_text(
        f'#!/bin/sh\necho "$*" >>{tmp_path}/log\n! rm {tmp_path}/fail\n'
    )
    program.chmod(0o755)

    def apply(version):
        salt = {"kube_node.images": lambda: {"kubernetes_version": {"value": version}}}
        template = templates.get_template(f"kube_upgrade/kubeadm/{sls}.sls")
        text = template.render(salt=salt, pillar={"kube_upgrade": {"first_control": False}})
        name, unless, _ = yaml.safe_load(text.replace("/var/lib/kubelet", str(tmp_path)))[
            f"kubeadm upgrade {sls}"
        ]["cmd.run"]
        run(["sh", "-c", f"PATH={tmp_path}:$PATH; {unless['unless']} || {{ {name['name']}; }}"], check=False)
        return len((tmp_path / "log").read_text().splitlines())

    (tmp_path / "fail").touch()
    assert [apply(version) for version in ("v1.34.3", "v1.34.3", "v1.34.3", "v1.34.4")] == [1, 2, 2, 3]
