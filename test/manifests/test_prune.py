"""Pruning and deleting remove only what the set applied, and only when that is safe."""

import json

import pytest

from rig.manifests import Widgets, config_map, namespace, stream, thing
from rig.process import unique


def actions(result):
    return {name: change["action"] for name, change in result.changes.items()}


def test_only_the_sets_own_objects_are_pruned(site):
    site.space.create("ConfigMap", "foreign")
    site.apply(config_map("other"), name=f"{site.name} Two")
    site.apply(*map(config_map, ["stays", "goes", "vanished", "replaced"]))
    for name in "vanished", "replaced":
        site.server.api(site.space.path("ConfigMap", name), "DELETE")
    site.space.create("ConfigMap", "replaced")

    assert site.key("goes") in site.apply(config_map("stays")).data["left"]
    made = site.apply(config_map("stays"), prune=True)

    assert actions(made) == {site.key("goes"): "deleted"}
    assert site.key("replaced") in made.warnings[0]
    assert site.config_maps() == {"foreign", "other", "stays", "replaced"}
    assert json.loads(site.inventory()["data"]["inventory.json"]) == {
        "format": 1,
        "name": site.name,
        "objects": [{"kind": "ConfigMap", "namespace": site.namespace, "name": "stays"}],
    }


def test_an_object_that_moved_to_another_set_stays(site):
    other = f"{site.name}-other"
    site.apply(config_map("moved", a="1", b="2", c="3"), config_map("rest"))
    uid = site.space.get("ConfigMap", "moved")["metadata"]["uid"]
    site.apply(config_map("moved", a="1"), name=other)
    site.apply(config_map("moved", a="1", b="2"), name=other)

    assert actions(site.apply(config_map("rest"), prune=True)) == {site.key("moved"): "released"}
    moved = site.space.get("ConfigMap", "moved")
    assert (moved["metadata"]["uid"], moved["data"]) == (uid, {"a": "1", "b": "2"})
    assert actions(site.daemon.ok("delete_manifests", other)) == {site.key("moved"): "deleted"}


def test_an_empty_or_unreadable_source_never_prunes(site, tmp_path):
    site.apply(config_map("a"), config_map("b"))
    for folder in "empty", "cut", "dangling":
        (tmp_path / folder).mkdir()
    for folder in "cut", "dangling":
        (tmp_path / folder / "a.yaml").write_text(stream(config_map("a")))
    (tmp_path / "cut/b.yaml").touch()
    (tmp_path / "dangling/b.yaml").symlink_to("nowhere")
    empty_list = json.dumps({"apiVersion": "v1", "kind": "List", "items": []})
    paths = [tmp_path / name for name in ("empty", "cut", "dangling", "missing")]

    for source in "", [], "# nothing\n---\n", empty_list, [stream(config_map("a")), ""], *paths:
        result = site.call(source=source, prune=True)
        assert (result.result, result.changes) == (False, {}), source
        assert result.code in ("bad_argument", "not_found")
    assert site.config_maps() == {"a", "b"}


def test_namespaces_definitions_and_claims_need_a_switch(site):
    widgets, new = Widgets(), unique("new")
    room = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = thing("v1", "PersistentVolumeClaim", "data", spec=room)
    site.apply(namespace(new), widgets.definition(), claim, config_map("a", new), wait=False)
    # No controller of the rig would take this finalizer off.
    site.space.patch("PersistentVolumeClaim", "data", metadata={"finalizers": None})

    kept = site.apply(config_map("a", new), prune=True)
    assert (kept.changes, len(kept.data["left"])) == ({}, 3)
    assert all("allow_delete" in warning for warning in kept.warnings)

    made = site.apply(config_map("a", new), prune=True, allow_delete=["namespaces", "definitions", "volumes"])
    assert set(made.changes) == {
        site.key("data", "persistentvolumeclaim"),
        f"customresourcedefinition.apiextensions.k8s.io/widgets.{widgets.group}",
    }
    assert made.warnings == [f"namespace/{new} is kept: configmap/{new}/a would go with it"]

    assert site.daemon.ok("delete_manifests", site.name).data["left"] == [f"namespace/{new}"]
    site.daemon.ok("delete_manifests", site.name, allow_delete="namespaces")
    assert site.server.api(f"/api/v1/namespaces/{new}") is None
    assert site.inventory() is None


def test_a_deletion_waits_for_finalizers_and_outlasts_a_kill(site):
    site.apply(config_map("held"))
    site.space.patch("ConfigMap", "held", metadata={"finalizers": ["example.com/hold"]})
    held = f"{site.key('held')} (held by the finalizer example.com/hold)"
    site.times_out(held, lambda timeout: site.daemon.call("delete_manifests", site.name, timeout=timeout))

    pending = site.daemon.begin("delete_manifests", site.name, envelope={"state": "gone", "run": "run-1"})
    pending.wait_for_progress("waiting for the deletion")
    site.daemon.kill()
    site.space.patch("ConfigMap", "held", metadata={"finalizers": None})
    assert actions(site.daemon.start().resend(pending).result()) == {site.key("held"): "deleted"}
    assert site.inventory() is None


def test_an_object_that_is_being_deleted_is_made_anew(site):
    site.apply(config_map("a"))
    site.space.patch("ConfigMap", "a", metadata={"finalizers": ["example.com/hold"]})
    site.server.api(site.space.path("ConfigMap", "a"), "DELETE")
    pending = site.begin(config_map("a"))
    pending.wait_for_progress("waiting for the deletion")
    site.space.patch("ConfigMap", "a", metadata={"finalizers": None})
    assert actions(pending.result()) == {site.key("a"): "created"}
    assert site.config_maps() == {"a"}


@pytest.mark.parametrize(
    ("text", "code", "advice"),
    [('{"format": 2, "objects": 7}', "refused", "newer saltbridge"), ('{"form', "corrupt", "delete it")],
)
def test_an_inventory_that_cannot_be_read_stops_everything(site, text, code, advice):
    site.apply(config_map("a"))
    site.server.api(site.inventory_path, "PATCH", {"data": {"inventory.json": text}})
    before = site.snapshot()
    for result in site.call(config_map("b"), prune=True), site.daemon.call("delete_manifests", site.name):
        assert result.code == code
        assert advice in result.comment
    assert site.snapshot() == before
