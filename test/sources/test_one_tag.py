"""On one host a tag means one image, for files, containers, tools and hooks."""

import pytest
from sources.runtimes import image_id

from rig import images
from rig.contract import check_contract
from rig.daemon import Client
from rig.process import unique
from rig.registry import Registry

OTHER = {"docker": "containerd", "containerd": "docker"}


class App:
    """One tag, whose images hold their version in /version. Each use returns the version that it saw."""

    def __init__(self, daemon, registry, folder):
        self.daemon, self.registry, self.folder = daemon, registry, folder
        self.name = f"{unique('app')}:stable"
        self.tag = f"{registry.address}/{self.name}"

    def image(self, version):
        return images.busybox([images.file("version", version), images.file("name", self.name)])

    def push(self, version):
        self.registry.push(self.name, self.image(version))

    def files(self, **args):
        self.last = self.daemon.ok("extract", self.folder / "file", image=self.tag, source="/version", **args)
        return (self.folder / "file").read_text()

    def container(self, **args):
        self.last = self.daemon.ok("run_container", "app", image=self.tag, command="cat /version", **args)
        return self.last.data["stdout"]

    def tool(self, **args):
        tools = {"name": "made", "image": self.tag, "command": "cp /version /out/made"}
        self.daemon.ok("install_tools", self.folder / "tools", tools=tools, tools_mount="/out", **args)
        return (self.folder / "tools/made").read_text()


@pytest.fixture
def app(host, registry, tmp_path):
    return App(host, registry, tmp_path)


@pytest.fixture
def servers(docker, containerd):
    return {"docker": docker, "containerd": containerd}


def test_files_first_and_a_container_moves_it(app, runtime):
    app.push("1")
    assert app.files() == "1"
    digest = app.last.data["digest"]
    app.push("2")
    assert app.container(runtime=runtime) == app.tool(runtime=runtime) == "1"
    assert app.last.data["digest"] == digest

    app.daemon.ok("run_container", "app", image=app.tag, command="true", pull="always", test=True)
    assert app.files() == "1"
    assert app.container(runtime=runtime, pull="always") == "2"
    assert app.files() == app.tool(runtime=runtime) == "2"


def test_a_container_first_and_files_move_it(app, runtime):
    app.push("1")
    assert app.container(runtime=runtime) == "1"
    app.push("2")
    assert app.files(via="registry") == app.files(via=OTHER[runtime]) == "1"
    assert app.container(runtime=OTHER[runtime]) == "1"

    assert app.files(pull="always") == "2"
    refused = app.daemon.call("run_container", "app", image=app.tag, runtime=runtime, pull="never")
    assert refused.code == "not_found" and "knows the tag as" in refused.comment
    app.push("3")
    assert app.container(via=runtime) == app.container(runtime=OTHER[runtime]) == app.files() == "2"
    assert not app.last.warnings


def test_a_build_keeps_its_tag_and_runs_when_via_says_so(app, runtime, servers):
    def under_tag():
        return image_id(runtime, *servers.values(), app.tag)

    app.push("1")
    assert app.files() == app.container(runtime=runtime) == "1"
    servers[runtime].load(app.tag, app.image("built"))
    assert app.container(runtime=runtime, pull="never") == "1"
    assert f"via: {runtime}" in app.last.warnings[0]
    assert under_tag() == app.image("built").config.digest

    back = check_contract(app.daemon, "pull", app.tag, under_tag, runtime=runtime)
    assert back.changes["digest"]["new"] == app.image("1").digest

    servers[runtime].load(app.tag, app.image("built"))
    assert app.container(via=runtime) == app.files() == "built"


def test_an_image_that_no_registry_has_crosses_to_the_other_runtime(app, runtime, servers):
    servers[runtime].load(app.tag, app.image("local"))
    app.push("pushed")
    assert app.files() == app.container(runtime=OTHER[runtime]) == "local"


def test_an_image_that_is_gone_is_not_replaced(app, runtime):
    app.push("1")
    assert app.files() == "1"
    app.push("2")
    url = f"{app.registry.url}/v2/{app.name.partition(':')[0]}/manifests/{app.image('1').digest}"
    assert app.registry.netns.http(url, "DELETE").status == 202
    app.registry.blob_path(app.image("1").layers[-1].digest).unlink()
    app.daemon.ok("prune")
    failed = app.daemon.call("run_container", "app", image=app.tag, command="true", runtime=runtime)
    assert (failed.code, failed.changes) == ("not_found", {}) and "pull: always" in failed.comment


def test_a_runtime_pulls_the_known_digest_where_saltbridge_cannot(app, cut_off, runtime):
    app.daemon = cut_off
    app.push("1")
    assert app.container(runtime=runtime) == "1"
    app.push("2")
    assert app.container(runtime=OTHER[runtime]) == app.files() == "1"


def test_loading_a_file_moves_the_tag_that_it_records(app, runtime, tmp_path):
    for version in "12":
        archive = app.image(version).write_archive(tmp_path / "app.tar", app.tag)
        app.daemon.ok("pull", f"docker-archive:{archive}", runtime=runtime)
        assert app.container(runtime=runtime) == app.files() == version


def test_a_hook_runs_the_image_that_the_files_came_from(node, lan):
    with Registry(lan, host=lan.address) as registry:
        node.start_containerd()
        node.start_saltbridge({"registries": {registry.address: {"plain_http": True}}})
        app = App(Client(node.socket), registry, None)
        files = {"image": app.tag, "source": "/version"}
        command = ["sh", "-c", "cat /version >>/srv/seen"]
        container = {"image": app.tag, "runtime": "containerd", "command": command, "binds": "/srv"}

        app.push("1")
        app.daemon.ok("extract", "/srv/version", **files)
        app.push("2")
        app.daemon.ok("install_hook", "one-tag", container=container)
        app.daemon.ok("extract", "/srv/version", **files, pull="always")
        app.push("3")
        node.sh("systemctl restart one-tag")
        assert node.sh("cat /srv/seen /srv/version") == "122"
