"""Each kind of source, bad documents, and Secrets."""

import base64
import json
import runpy

import pytest

from rig import images
from rig.manifests import Widgets, config_map, deployment, namespace, stream, thing
from rig.process import REPOSITORY, unique
from rig.salt import Minion

PLANTED = "planted-7c1f9e"


def test_files_folders_and_inline_data(site, tmp_path):
    (tmp_path / "tree/deep").mkdir(parents=True)
    (tmp_path / "tree/deep/a.yml").write_text("\ufeff" + stream(config_map("a")).replace("\n", "\r\n"))
    (tmp_path / "tree/README.md").write_text("not: [a manifest")
    (tmp_path / "single").write_text(json.dumps(config_map("b"), indent="\t"))
    site.apply(source=[tmp_path / "tree", tmp_path / "single", config_map("c"), stream(config_map("d"))])
    assert site.config_maps() == set("abcd")


def test_the_command_line_keeps_types_and_takes_a_list(site, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(stream(config_map(name)))
    for source in json.dumps(deployment("web", replicas=0)), f"[{tmp_path}/a, {tmp_path}/b]":
        done = site.daemon.cli(
            "apply_manifests", site.name, f"source={source}", f"namespace={site.namespace}"
        )
        assert done.returncode == 0, done.stderr
    assert site.config_maps() == {"a", "b"}
    assert site.space.get("Deployment", "web")["spec"]["replicas"] == 0


def test_a_path_in_an_image(site, tmp_path):
    entries = [
        images.file("deploy/a.yaml", stream(config_map("a"))),
        images.file("deploy/.data/b", stream(config_map("b"))),
        images.symlink("deploy/b.yaml", ".data/b"),
        images.file("c.yaml", stream(config_map("c"))),
    ]
    layout = images.Image(entries).write_layout(tmp_path / "layout")
    site.apply(source="/deploy", image=f"oci:{layout}")
    assert site.config_maps() == {"a", "b"}
    site.apply(source="/c.yaml", image=f"oci:{layout}", prune=True)
    assert site.call(source="/absent", image=f"oci:{layout}", prune=True).code == "not_found"
    assert site.config_maps() == {"c"}


def test_what_kubectl_get_prints_can_be_applied(site):
    site.apply(deployment("web", replicas=0), config_map("a"))
    saved = site.server.kubectl("get", "deployments,configmaps", "-oyaml", f"--namespace={site.namespace}")
    site.daemon.ok("delete_manifests", site.name)
    assert len(site.apply(source=saved).changes) == 2


def test_any_text_arrives_as_it_is(site):
    data = {"folded": "a\x85b\u2028c", "controls": "\x1b\x7f\x9d\uffff", "wide": "é\U0001f600"}
    site.apply(config_map("a", **data))
    assert site.space.get("ConfigMap", "a")["data"] == data


def test_the_server_refuses_an_unknown_field_of_a_custom_kind(site):
    widgets = Widgets()
    site.apply(widgets.definition())
    labelled = widgets.widget("w")
    labelled["metadata"]["lables"] = {"a": "b"}
    for field, bad in (".spec.sise", widgets.widget("w", sise=1)), (".metadata.lables", labelled):
        assert f"{field}: field not declared in schema" in site.call(bad).comment


def test_a_bad_document_is_refused_before_anything_is_applied(site, tmp_path):
    widgets, new = Widgets(), unique("new")
    good = stream(config_map("good"), namespace(new), widgets.definition()) + "---\n"
    line = good.count("\n") + 1
    faults = {
        "kind is missing": {"apiVersion": "v1", "metadata": {"name": "x"}},
        "the kind Deploymnet": thing("apps/v1", "Deploymnet", "x"),
        "in extensions/v1beta1": thing("extensions/v1beta1", "Ingress", "x"),
        ".date": thing("v1", "ConfigMap", "x", date={}),
        ".data.n": thing("v1", "ConfigMap", "x", data={"n": 1}),
        "spec.replicas": deployment("x", replicas=-1),
        "greater than or equal to 0": deployment("x", new, replicas=-1),
        "does not exist: nowhere": config_map("x", "nowhere"),
        "spec.size must be of the type integer": widgets.widget("x", size="large"),
        "spec.sise is not a field": widgets.widget("x", sise=1),
        "is also at": config_map("good", other="data"),
    }
    for cause, bad in faults.items():
        (tmp_path / "all.yaml").write_text(good + stream(bad))
        result = site.call(source=tmp_path / "all.yaml")
        assert result.code in ("bad_argument", "not_found"), result
        assert f"all.yaml, line {line}: " in result.comment
        assert cause in result.comment
    assert site.snapshot() == (None, [], [])
    assert site.server.api(f"/api/v1/namespaces/{new}") is None


def test_a_secrets_values_appear_nowhere(site, tmp_path):
    def secret(suffix="", **body):
        return thing("v1", "Secret", "s", **{"stringData": {"password": PLANTED + suffix}, **body})

    # kubectl leaves a copy of the values in an annotation.
    site.server.kubectl("apply", "--validate=false", "-f-", "-n", site.namespace, input=stream(secret()))
    results = [site.apply(secret("1")), site.apply(source=secret("2", immutable=True))]
    hidden = {"old": "(hidden)", "new": "(hidden)"}
    assert results[0].changes[site.key("s", "secret")]["fields"] == {"data.password": hidden}

    head = "apiVersion: v1\nkind: Secret\nmetadata: {name: t}\n"
    for source in (
        stream(secret("3")),
        head + f"stringData: {{a: b,{PLANTED}}}",
        head + f"stringData: {{a: *{PLANTED}}}",
        head + f"stringData: {{a: '{PLANTED}}}",
        head + f"data: {{a: {PLANTED}}}",
        head + f"stringdata: {{a: {PLANTED}}}",
        head + f"immutable: {PLANTED}",
        head + f"type: kubernetes.io/dockerconfigjson\nstringData: {{.dockerconfigjson: {PLANTED}}}",
        f"password: {PLANTED}",
        PLANTED,
    ):
        results.append(site.call(source=source))
        assert results[-1].code == "bad_argument", results[-1]

    stored = [path.read_text(errors="replace") for path in site.daemon.folder.rglob("*") if path.is_file()]
    seen = json.dumps([results, [result.progress for result in results], stored, site.inventory()])
    assert "data.password" in "".join(stored)
    assert PLANTED not in seen
    assert base64.b64encode(PLANTED[:12].encode()).decode() not in seen


def test_objects_that_moved_to_a_new_file_are_not_pruned_for_salts_cached_list(site, short_tmp):
    minion = Minion(short_tmp / "minion", site.daemon.socket, config={"fileserver_list_cache_time": 3600})
    moved, stays, goes = map(config_map, ["moved", "stays", "goes"])
    site.apply(moved, stays, goes)
    (minion.files / "addon").mkdir()
    (minion.files / "addon/main.yaml").write_text(stream(stays))
    (minion.folder / "root/var/cache/salt/minion/file_lists/roots/base.p").unlink(missing_ok=True)
    assert "addon/main.yaml" in minion.call("cp.list_master")
    (minion.files / "addon/new.yaml").write_text(stream(moved))

    words = [site.name, "source=salt://addon", f"namespace={site.namespace}", "prune=true"]
    changes = minion.call("saltbridge.apply_manifests", *words)["changes"]
    assert changes == {site.key("goes"): {"action": "deleted"}}
    assert site.config_maps() == {"moved", "stays"}


@pytest.mark.parametrize(
    ("action", "files", "waited"), [("deleted", ["main", "new"], 40), ("changed", ["main"], 0)]
)
def test_a_masters_cached_list_is_outwaited_only_before_a_removal(
    tmp_path, monkeypatch, action, files, waited
):
    """The master is a stand-in, whose list has the new file once the clock has run for 20 seconds."""
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    (tmp_path / "copy").write_text("text")

    def dry_run(template="the pillar's default", **args):
        fetched({**args, "template": template}, {})
        return {"result": None, "changes": {"moved": {"action": action}}}

    salt = {
        "cp.list_master": lambda *_: ["addon/main.yaml", "addon/new.yaml"][: 1 if sum(waits) < 20 else 2],
        "cp.cache_file": lambda *_: str(tmp_path / "copy"),
        "config.get": lambda _, default: default,
        "saltbridge_input.boolean": bool,
        "saltbridge.apply_manifests": dry_run,
    }
    dunders = {"__salt__": salt, "__opts__": {"file_client": "remote"}}
    fetched = runpy.run_path(REPOSITORY / "states/_modules/saltbridge_sources.py", dunders)["fetched"]
    sources = fetched({"source": "salt://addon/", "prune": True}, {})["source"]
    assert [source["file"] for source in sources] == [f"salt://addon/{name}.yaml" for name in files]
    assert sum(waits) == waited


def test_salt_fetches_and_renders(site, short_tmp, series):
    minion = Minion(short_tmp / "minion", site.daemon.socket, series, {"fileserver_list_cache_time": 0})
    minion.set_pillar({"password": PLANTED})
    (minion.files / "addon").mkdir()
    (minion.files / "addon-other.yaml").write_text(stream(config_map("other")))
    (minion.files / "addon/old.yaml").write_text(stream(config_map("old")))
    secret = thing("v1", "Secret", "s", stringData={"password": "{{ pillar.password }}"})
    settings = config_map("a", both="{{ first }} {{ second }}")
    (minion.files / "addon/main.yaml.j2").write_text(stream(secret, settings))
    sls = f"""
        {site.name}:
          saltbridge.manifests_applied:
            - source: salt://addon
            - template: jinja
            - defaults: {{first: one, second: overridden}}
            - context: {{second: two}}
            - namespace: {site.namespace}
            - prune: true
    """
    made = minion.apply(sls)
    assert (made.failed, made.changed) == ({}, {site.name})
    assert site.config_maps() == {"a", "old"}
    assert site.space.get("ConfigMap", "a")["data"] == {"both": "one two"}
    assert base64.b64decode(site.space.get("Secret", "s")["data"]["password"]).decode() == PLANTED

    # The minion's cache still has the file.
    (minion.files / "addon/old.yaml").unlink()
    assert minion.apply(sls)[site.name]["changes"] == {site.key("old"): {"action": "deleted"}}

    (minion.files / "broken.yaml").write_text("a: 1\nb: {{ undefined_name }}\n")
    foreseen = minion.apply(
        f"""
        broken: {{saltbridge.manifests_applied: [source: "salt://broken.yaml", template: jinja]}}
        missing: {{saltbridge.manifests_applied: [source: "salt://missing.yaml"]}}
        early: {{saltbridge.manifests_applied: [source: {json.dumps(Widgets().widget("w"))}]}}
        {site.name}: saltbridge.manifests_absent
        """,
        test=True,
    )
    assert set(foreseen.failed) == {"broken", "missing"}
    assert "cannot render salt://broken.yaml, line 2" in foreseen.failed["broken"]
    assert "pending" in foreseen["early"]["changes"]
    assert set(foreseen[site.name]["changes"]) == {site.key("a"), site.key("s", "secret")}

    written = [path.read_bytes() for path in (minion.folder / "root").rglob("*") if path.is_file()]
    assert PLANTED.encode() not in b"".join(written) + json.dumps(made).encode()
