"""What kube_node makes of pillar."""

import pytest
import yaml

from rig.process import REPOSITORY

HYPERKUBE = {"hyperkube": {"image": "hyperkube:v1.11.3"}}
EARLY = {"engine": "calico", "image": "node:1", "calicoctl": {"image": "ctl:1"}, "cni": {"image": "cni:1"}}
LATE = {"calico": {"enabled": True, "image": "node:1", "calicoctl_image": "ctl:1", "cni_image": "cni:1"}}


@pytest.fixture
def node(load):
    names = ("kube_node", "kube_images", "saltbridge_settings", "saltbridge_input")
    modules = {name: load(name) for name in names}

    def with_pillar(**pillar):
        functions = {
            f"{name}.{key}": item for name, module in modules.items() for key, item in vars(module).items()
        }
        functions["config.get"] = lambda key, default: pillar.get("saltbridge", {}).get(
            key.split(":")[1], default
        )
        for module in modules.values():
            vars(module).update(__salt__=functions, __pillar__=pillar, __grains__={}, __opts__={})
        return modules["kube_node"]

    return with_pillar


def legacy(network, role="pool", common=HYPERKUBE, **more):
    return {"common": common, role: {"enabled": True, "network": network, **more}}


def destinations(plan):
    return {
        file["args"]["name"]: (file["args"]["image"], file["args"]["mode"]) for file in plan["files"].values()
    }


def test_a_shared_folder_that_is_a_link_stays_one(node, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    folder = f"{tmp_path}/link/"
    pillar = {"files": {"cni_plugins": {"image": "cni:1", "name": folder}}, "tools": {folder: {"tools": []}}}
    files = node(kube_node=pillar).plan()["files"]
    assert [file["args"]["name"] for file in files.values()] == [str(tmp_path / "real")] * 2


@pytest.mark.parametrize("role", ["pool", "master"])
@pytest.mark.parametrize("network", [EARLY, LATE], ids=["early", "late"])
def test_both_layouts_give_the_files_of_the_old_formula(node, network, role):
    plan = node(kubernetes=legacy(network, role)).plan()
    plugins = {"/opt/cni/bin": ("hyperkube:v1.11.3", "0755")} if network is EARLY else {}
    assert destinations(plan) == {
        "/usr/bin/hyperkube": ("hyperkube:v1.11.3", "0751"),
        "/usr/bin/calicoctl": ("ctl:1", "0751"),
        "/usr/bin/birdcl": ("node:1", "0751"),
        "/opt/cni/bin/calico": ("cni:1", "0751"),
        "/opt/cni/bin/calico-ipam": ("cni:1", "0751"),
        **plugins,
    }
    assert plan["kubectl_link"] == "/usr/bin/hyperkube"
    assert plan["kubelet"].get("api_server_moves", False) == (role == "master")
    assert plan["calico_node"]["name"] == "calico-node"
    assert plan["calico_health"]


def test_the_early_layout_has_a_default_for_the_node_image(node):
    assert (
        node(kubernetes=legacy({"engine": "calico"})).images()["kubernetes_calico_image"]["value"]
        == "calico/node"
    )


@pytest.mark.parametrize(
    "network", [{**EARLY, "engine": "opencontrail"}, {"calico": {**LATE["calico"], "enabled": "no"}}]
)
def test_calico_that_is_turned_off_is_left_alone(node, network):
    plan = node(kubernetes=legacy(network)).plan()
    assert "calico" not in {file["part"] for file in plan["files"].values()}
    assert plan["calico_node"] is plan["calico_health"] is None


@pytest.mark.parametrize("pillar", [{}, {"kubernetes": legacy(LATE, enabled=False)}, {"kube_node": None}])
def test_nothing_is_installed_unless_pillar_names_it(node, pillar):
    plan = node(**pillar).plan()
    del plan["upgrade"]
    assert not any(plan.values())


def test_a_calico_without_a_unit_gets_only_its_files(node):
    plan = node(kubernetes=legacy({"calico": {**LATE["calico"], "systemd": False}})).plan()
    assert "birdcl" in plan["files"]
    assert plan["calico_node"] is None


def test_each_image_shows_its_origin(node):
    overrides = {
        "kubernetes_calico_cni_image": " calico/cni:2\r\n",
        "kubernetes_calico_image": "",
        "kubernetes_hyperkube_image": None,
        "kubernetes_pause_image": "pause:2",
    }
    saltbridge = {
        "overrides": overrides,
        "saved": {"overrides": {"kubernetes_pause_image": "pause:2"}},
        "rewrite": {"calico": "mirror.test/calico"},
    }
    shown = node(kubernetes=legacy(LATE), saltbridge=saltbridge).images(
        {"kubernetes_calico_calicoctl_image": "ctl:3"}
    )
    assert {key: tuple(entry.values()) for key, entry in shown.items()} == {
        "kubernetes_hyperkube_image": ("hyperkube:v1.11.3", "kubernetes:common:hyperkube:image"),
        "kubernetes_calico_image": ("node:1", "kubernetes:pool:network:calico:image"),
        "kubernetes_calico_calicoctl_image": (
            "ctl:3",
            "kube_upgrade:overrides:kubernetes_calico_calicoctl_image",
        ),
        "kubernetes_calico_cni_image": (
            "calico/cni:2",
            "saltbridge:overrides:kubernetes_calico_cni_image",
            "mirror.test/calico/cni:2",
        ),
        "kubernetes_pause_image": (
            "pause:2",
            "saltbridge:overrides:kubernetes_pause_image, saved by kube_upgrade",
        ),
    }


def test_images_without_an_override_are_shown_too(node):
    tools = {"/opt/tools": {"image": "tools:1", "tools": [{"name": "a"}, {"name": "b", "image": "b:1"}]}}
    pillar = {"files": {"cni_plugins": {"image": "cni:1"}}, "tools": tools}
    assert {entry["origin"]: entry["value"] for entry in node(kube_node=pillar).images().values()} == {
        "kube_node:files:cni_plugins:image": "cni:1",
        "kube_node:tools:/opt/tools:image": "tools:1",
        "kube_node:tools:/opt/tools:tools:1:image": "b:1",
    }


CONTAINERS = [
    "image: tools:1\ncommand: [chmod, 010, no]\n",
    "\ufeff# A comment\r\n---\r\ncommand: [chmod, 010, no]\r\nimage: 'tools:1'\r\n---\r\n",
    "{command: [chmod, 010, no], image: &name tools:1}",
    "image: >-\n  tools:1\n\ncommand: [chmod, 010, no]",
    "<<: [{image: tools:1}]\ncommand: [chmod, 010, no]",
    '{\n\t"command": ["chmod", "010", "no"],\n\t"image": "tool\\u0073:1"\n}',
]


def sent(load, container):
    return load("saltbridge_settings").arguments(
        "install_hook", ["container.image"], {"container": container}, {}
    )


def test_a_byte_order_mark_changes_neither_a_rewrite_nor_a_switch(node, load):
    pillar = {"saltbridge": {"rewrite": {"tools": "mirror.test/tools"}}, "kubernetes": legacy(LATE)}
    assert node(**pillar, kube_node={"kubelet": "\ufeffno\r\n"}).plan()["kubelet"] is None
    assert sent(load, {"image": "\ufefftools:1\r\n"})[0]["container"] == {"image": "mirror.test/tools:1"}


@pytest.mark.parametrize(
    ("prefix", "image"), [("docker.io/library", "docker.io/node:1"), ("calico", "docker.io/calico/node:1")]
)
def test_a_rewrite_knows_docker_hubs_spellings(node, load, prefix, image):
    node(saltbridge={"rewrite": {prefix: "mirror.test"}})
    assert load("saltbridge_settings").rewrite(image) == "mirror.test/node:1"


@pytest.mark.parametrize("text", CONTAINERS)
def test_a_container_in_text_is_rewritten_and_otherwise_left_as_it_is(node, load, text):
    pillar = {"saltbridge": {"rewrite": {"tools": "mirror.test/tools"}}}
    shown = node(**pillar, kube_node={"hooks": {"a": {"container": text}}}).images()
    assert shown["hooks:a:container"]["mirror"] == "mirror.test/tools:1"
    container = next(yaml.load_all(sent(load, text)[0]["container"], yaml.BaseLoader))
    container.update(*container.pop("<<", []))
    assert container == {"image": "mirror.test/tools:1", "command": ["chmod", "010", "no"]}


@pytest.mark.parametrize(
    ("pillar", "place"),
    [
        ({"saltbridge": {"overrides": {"kubernetes_pause_image": {"password": "hunter22"}}}}, "pause_image"),
        ({"saltbridge": {"overrides": {"password:hunter22": None}}}, "unknown key password..."),
        (
            {"saltbridge": {"overrides": dict.fromkeys(f"{'k' * 999}{n}" for n in range(999))}},
            "unknown key k",
        ),
        ({"saltbridge": {"overrides": "password: hunter22"}}, "must be a map"),
        ({"saltbridge": {"rewrite": {"a": {"password": "hunter22"}}}, "kubernetes": legacy(LATE)}, "entry 1"),
        ({"kube_node": {"files": {"password:hunter22": None}}}, "kube_node:files"),
        ({"kube_node": {"hooks": {"a": {"container": "image: a\nauth: *hunter22"}}}}, "JSON at line 2"),
        ({"kube_node": {"hooks": {"a": {"container": "auth: {password: 'hunter22"}}}}, "hooks:a:container"),
        ({"kube_node": {"hooks": {"a": {"container": "[" * 5000}}}}, "not valid YAML"),
        ({"kube_node": {"hooks": {"a": {"container": "#" * 2**21}}}}, "longer than 256 KiB"),
    ],
)
def test_an_error_is_short_and_shows_no_secret(node, load, pillar, place):
    with pytest.raises((load("salt.exceptions").SaltInvocationError, ValueError), match=place) as raised:
        node(**pillar).plan()
    assert "hunter22" not in str(raised.value) and len(str(raised.value)) < 600


def test_a_separate_kubectl_replaces_the_link(node):
    plan = node(kubernetes=legacy(LATE), saltbridge={"overrides": {"kubernetes_kubectl_image": "k:1"}}).plan()
    assert plan["kubectl_link"] is None
    assert destinations(plan)["/usr/bin/kubectl"] == ("k:1", "0755")


def test_plugins_come_from_the_archive_where_pillar_has_one(node):
    archive = {"source": "salt://cni.tgz", "hash": "sha256=00"}
    plan = node(kubernetes=legacy(EARLY, common={**HYPERKUBE, "cni": {"plugins": archive}})).plan()
    assert plan["cni_archive"] == archive
    assert "cni_plugins" not in plan["files"]


def test_the_example_pillar_does_what_it_says(node):
    plan = node(**yaml.safe_load((REPOSITORY / "formulas/kube_node/pillar.example").read_text())).plan()
    assert [file["args"]["name"] for file in plan["files"].values()] == [
        "/usr/local/bin/kubelet",
        "/usr/bin/kubectl",
        "/usr/bin/calicoctl",
        "/opt/cni/bin",
        "/opt/tools",
    ]
    assert (plan["kubelet"]["version"], plan["kubelet"]["timeout"]) == ("1.34", "3m")
    assert (plan["calico_node"], plan["calico_health"]["timeout"]) == (None, "5m")


@pytest.mark.parametrize(
    ("pillar", "message"),
    [
        (
            {"saltbridge": {"overrides": {"kubernetes_hyperkub_image": None}}},
            "unknown key kubernetes_hyperkub_image",
        ),
        ({"saltbridge": {"overrides": {"kubernetes_version": 1.3}}}, "read it as 1.3; quote it"),
        ({"saltbridge": {"overrides": {"kubernetes_version": "latest"}}}, "must be a version"),
        ({"saltbridge": {"overrides": ["a"]}}, "saltbridge:overrides must be a map"),
        ({"kube_node": {"hook": {}}}, "kube_node has the unknown key hook"),
        ({"kube_node": {"files": {"kublet": False}}}, "unknown key kublet"),
        (
            {"kube_node": {"files": {"kubelet": {"image": "a"}}}},
            "set saltbridge:overrides:kubernetes_kubelet_image",
        ),
        ({"kube_node": {"kubelet": "maybe"}}, "kube_node:kubelet must be a map"),
    ],
)
def test_a_mistake_is_named(node, load, pillar, message):
    with pytest.raises(load("salt.exceptions").SaltInvocationError, match=message):
        node(**pillar).plan()
