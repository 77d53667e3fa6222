"""Jobs, unreported changes, receipts, kept copies, the tag table and the cache."""

from rig.cosign import Signer
from rig.downloads import oras
from rig.images import Image, file, symlink
from rig.process import unique


def version(number):
    return Image(
        [file("app/bin/tool", f"tool {number}"), file("app/conf", "same"), symlink("app/link", "conf")]
    )


def converged(result):
    return (result.result, result.changes, result.warnings or []) == (True, {}, [])


def test_installs_stay_converged_and_roll_back(daemon, registry, short_tmp):
    name = unique("app")
    one, two = (registry.push(f"{name}:{number}", version(number)) for number in (1, 2))
    folder, single = short_tmp / "app", short_tmp / "tool"

    def install(image, **options):
        return [
            daemon.ok(
                "extract",
                folder,
                image=image,
                source="/app",
                clean=True,
                envelope={"state": "app"},
                **options,
            ),
            daemon.ok("extract", single, image=image, source="/app/bin/tool", mode="0750", **options),
        ]

    install(one)
    install(two)
    inventory = daemon.ok("inventory").data["files"]
    requests = len(registry.requests())
    daemon.upgrade()

    assert all(map(converged, install(two, test=True) + install(two)))
    listed = daemon.ok("inventory").data["files"]
    for path, entry in inventory.items():
        assert entry.items() <= listed[path].items()
    for destination in folder, single:
        daemon.ok("rollback", destination)
    assert [(folder / "bin/tool").read_text(), single.read_text()] == ["tool 1", "tool 1"]
    assert all(map(converged, install(one)))
    assert len(registry.requests()) == requests


def test_rollbacks_of_what_the_release_kept(daemon, registry, short_tmp):
    name = unique("app")
    images = {number: registry.push(f"{name}:{number}", version(number)) for number in (1, 2, 3)}

    def install(place, number):
        daemon.ok("extract", short_tmp / place / "app", image=images[number], source="/app")

    def tool(place):
        return short_tmp / place / "app/bin/tool"

    def repair(place):
        tool(place).write_text("edited")
        install(place, 2)

    for place in "above", "inside", "upgraded", "repaired", "repaired by the release":
        install(place, 1)
        install(place, 2)
    repair("repaired by the release")
    daemon.upgrade()
    install("upgraded", 3)
    repair("repaired")

    for place, path, text in [
        ("above", ".", "tool 1"),
        ("inside", "app/bin/tool", "tool 1"),
        ("upgraded", "app", "tool 2"),
        ("repaired", "app", "tool 1"),
    ]:
        daemon.ok("rollback", short_tmp / place / path)
        assert daemon.call("rollback", short_tmp / place / path).code == "not_found"
        assert tool(place).read_text() == text

    # The release kept the edited file in place of version 1.
    refused = daemon.call("rollback", tool("repaired by the release").parents[1])
    assert (refused.code, tool("repaired by the release").read_text()) == ("not_found", "tool 2")


def test_a_file_that_the_release_made_of_a_slash_becomes_the_folder(daemon, registry, short_tmp):
    args = {"image": registry.push(unique("app") + ":1", version(1)), "source": "/app/bin/tool"}
    daemon.ok("extract", f"{short_tmp}/tools/", **args)
    assert (short_tmp / "tools").is_file()
    daemon.upgrade()
    daemon.ok("extract", f"{short_tmp}/tools/", **args)
    assert (short_tmp / "tools/tool").read_text() == "tool 1"


def test_clean_removes_what_the_release_installed(daemon, registry, short_tmp):
    name, folder = unique("app"), short_tmp / "app"
    args = {"source": "/app", "clean": True, "envelope": {"state": "app"}}
    daemon.ok("extract", folder, image=registry.push(f"{name}:1", version(1)), **args)
    (folder / "local").write_text("not ours")
    daemon.upgrade()
    daemon.ok("extract", folder, image=registry.push(f"{name}:2", Image([file("app/conf", "same")])), **args)
    assert sorted(path.name for path in folder.iterdir()) == ["conf", "local"]


def test_staged_files_and_tags_need_no_registry(daemon, registry, short_tmp):
    name = f"{unique('app')}:stable"
    image = registry.push(name, version(1))
    daemon.ok("stage", files=[{"image": image, "source": "/app/bin/tool"}])
    registry.push(name, version(2))
    requests = len(registry.requests())
    daemon.upgrade()
    assert converged(daemon.ok("stage", files=[{"image": image, "source": "/app/bin/tool"}]))
    daemon.ok("extract", short_tmp / "tool", image=image, source="/app/bin/tool")
    assert (short_tmp / "tool").read_text() == "tool 1"
    assert len(registry.requests()) == requests


def test_jobs_and_unreported_changes_are_still_there(daemon, registry, short_tmp):
    args = {"image": registry.push(unique("app") + ":1", version(1)), "source": "/app/conf"}
    pending = daemon.begin("extract", short_tmp / "conf", **args)
    lost = pending.result(ack=False)
    failed = daemon.call("extract", short_tmp / "other", **args | {"source": "/missing"})
    daemon.upgrade()

    assert {lost.id, failed.id} <= {row["id"] for row in daemon.ok("jobs").data["jobs"]}
    assert daemon.call("wait", failed.id).comment == failed.comment
    assert daemon.resend(pending).result(ack=False).changes == lost.changes != {}
    assert daemon.ok("extract", short_tmp / "conf", **args).changes == lost.changes
    assert converged(daemon.ok("extract", short_tmp / "conf", **args))


def test_what_the_release_installed_can_be_uninstalled(daemon, registry, short_tmp):
    image, host = registry.push(unique("app") + ":1", version(1)), short_tmp / "host"
    host.mkdir()
    (host / "tool").write_text("the host's own")
    daemon.ok("extract", host / "opt/app", image=image, source="/app", envelope={"state": "app"})
    daemon.ok("extract", host / "tool", image=image, source="/app/bin/tool")
    daemon.upgrade()

    daemon.ok("uninstall", owner="app")
    daemon.ok("uninstall", host / "tool")
    assert {path.name: path.read_text() for path in host.iterdir()} == {"tool": "the host's own"}
    assert daemon.ok("inventory").data["files"] == {}
    daemon.ok("rollback", host / "opt/app")
    assert converged(
        daemon.ok("extract", host / "opt/app", image=image, source="/app", envelope={"state": "app"})
    )


def test_prune_spares_the_file_that_the_release_replaced(daemon, registry, short_tmp):
    tool = short_tmp / "tool"
    tool.write_text("the host's own")
    daemon.ok("extract", tool, image=registry.push(unique("app") + ":1", version(1)), source="/app/bin/tool")
    daemon.upgrade()

    daemon.ok("prune", kinds="kept")
    daemon.ok("uninstall", tool)
    assert tool.read_text() == "the host's own"
    daemon.ok("prune", kinds="kept")
    assert daemon.ok("disk_usage").data["kinds"]["kept"]["bytes"] == 0


def test_a_rollback_spares_the_file_that_the_release_replaced(daemon, registry, short_tmp):
    name, tool = unique("app"), short_tmp / "tool"
    one, two = (registry.push(f"{name}:{number}", version(number)) for number in (1, 2))
    tool.write_text("the host's own")
    daemon.ok("extract", short_tmp / "app", image=one, source="/app")
    daemon.ok("extract", tool, image=one, source="/app/bin/tool")
    daemon.upgrade()

    daemon.ok("extract", short_tmp / "app", image=two, source="/app", release="app")
    daemon.ok("extract", tool, image=one, source="/app/bin/tool", release="app")
    daemon.ok("rollback", release="app")
    daemon.ok("uninstall", release="app")
    assert tool.read_text() == "the host's own"


def test_what_the_release_installed_can_join_a_release(daemon, registry, short_tmp):
    name = unique("app")
    images = {number: registry.push(f"{name}:{number}", version(number)) for number in (1, 2)}

    def install(number, **options):
        folder = daemon.ok("extract", short_tmp / "app", image=images[number], source="/app", **options)
        return folder, daemon.ok(
            "extract", short_tmp / "tool", image=images[number], source="/app/bin/tool", **options
        )

    install(1)
    daemon.upgrade()
    install(2, release="app")
    revisions = daemon.ok("releases").data["releases"]["app"]["revisions"]
    assert [(one["version"], len(one["destinations"])) for one in revisions] == [("2", 2), ("1", 2)]
    daemon.ok("rollback", release="app")
    assert [(short_tmp / path).read_text() for path in ("app/bin/tool", "tool")] == ["tool 1", "tool 1"]
    assert all(map(converged, install(1, release="app")))


def push_artifact(netns, registry, folder, content):
    """Returns the references to one file that ORAS has pushed: by tag, by digest, and in a layout."""
    (folder / "file").write_bytes(content)
    tag = f"{registry.address}/{unique('artifact')}:1"
    digest = oras(netns, folder, "push", "--plain-http", tag, "file").stdout.split("Digest:")[1].split()[0]
    oras(netns, folder, "cp", "--from-plain-http", "--to-oci-layout", tag, f"{folder}/layout:1")
    return [
        tag,
        f"{tag.removesuffix(':1')}@{digest}",
        f"oci:{folder}/layout",
        f"oci:{folder}/layout@{digest}",
    ]


def test_a_tarball_that_the_release_read_from_an_artifact(daemon, netns, registry, short_tmp):
    references = push_artifact(netns, registry, short_tmp, version(1).layers[0].data)
    for reference in references:
        daemon.ok("extract", short_tmp / "tool", image=reference, source="/app/bin/tool")
    requests = len(registry.requests())
    daemon.upgrade()
    for number, reference in enumerate(references):
        assert converged(daemon.ok("extract", short_tmp / "tool", image=reference, source="/app/bin/tool"))
        daemon.ok("extract", short_tmp / str(number), image=reference, source="/app/conf")
    assert len(registry.requests()) == requests

    signer = Signer(netns, short_tmp / "signer")
    signer.sign(references[1])
    daemon.ok(
        "extract", short_tmp / "signed", image=references[1], source="/file", verify={"key": signer.public}
    )


def test_an_artifact_that_the_release_could_not_read(daemon, netns, registry, short_tmp):
    _, pinned, layout, _ = push_artifact(netns, registry, short_tmp, b"no tarball")
    for reference in pinned, layout:
        assert daemon.call("extract", short_tmp / "out", image=reference, source="/file").code == "corrupt"
    daemon.upgrade()
    for reference in pinned, layout:
        assert (
            "call again" in daemon.call("extract", short_tmp / "out", image=reference, source="/file").comment
        )
        daemon.ok("extract", short_tmp / "out", image=reference, source="/file")
    assert (short_tmp / "out").read_text() == "no tarball"
