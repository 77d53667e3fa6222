"""Signatures that the real cosign wrote, and each road by which other content could get past them."""

import json
import shutil

import pytest
from sources.runtimes import image_id, tool

from rig import images
from rig.contract import check_contract
from rig.cosign import Signer
from rig.images import Blob, Index, Manifest
from rig.process import run, unique
from rig.registry import Registry
from rig.runtimes import CONTAINERD_STORE
from rig.salt import Minion

ACCEPT = {"Accept": f"{images.OCI}.manifest.v1+json, {images.OCI}.index.v1+json"}


def key(*signers):
    return {"key": [signer.public for signer in signers]}


def extract(host, folder, image, **args):
    return host.call("extract", folder / "tool", image=image, source="/tool", **args)


def assert_refused(result, words="signature"):
    assert (result.result, result.code, result.changes) == (False, "refused", {}), result
    assert "signature" in result.comment and words in result.comment, result


def runnable(text):
    return images.busybox([images.file("tool", unique(text))], Cmd=["cat", "/tool"])


def pinned(reference, image):
    return f"{reference.rpartition(':')[0]}@{image.digest}"


def copy_tag(netns, source, target):
    """Copies a manifest between two URLs of one repository."""
    found = netns.http(source, "GET", None, ACCEPT)
    kind = {"Content-Type": json.loads(found.body)["mediaType"]}
    assert netns.http(target, "PUT", found.body, kind).status == 201


@pytest.fixture(scope="module")
def signed(registry, ours):
    """A signed index, of which tests may push the images elsewhere."""
    image = runnable("signed")
    index = Index(tool(architecture="s390x"), image)
    return ours.sign(registry.push(f"{unique('team')}/signed:1", index)), index, image


@pytest.mark.parametrize("bundle", [True, False], ids=["cosign 3", "old"])
def test_only_our_signature_of_this_digest_counts(bundle, host, netns, registry, ours, theirs, tmp_path):
    name = unique("app")
    good, other = tool(name), tool()
    reference = registry.push(f"{name}:1", good)
    assert_refused(extract(host, tmp_path, reference, verify=key(ours)), "has no signature")
    theirs.sign(reference, bundle=bundle)
    assert_refused(extract(host, tmp_path, reference, verify=key(ours)), "no valid signature")
    assert not (tmp_path / "tool").exists()

    ours.sign(reference, bundle=bundle)
    args = {"image": reference, "source": "/tool", "verify": key(ours)}
    check_contract(host, "extract", tmp_path / "tool", (tmp_path / "tool").exists, **args)
    asked = len(registry.requests())
    assert not host.ok("extract", tmp_path / "tool", **args).changes
    assert len(registry.requests()) == asked

    # The tag moves, and the old image's signature is listed for the new one.
    registry.push(f"{name}:1", other)
    tags = (
        f"{registry.url}/v2/{name}/manifests/{image.digest.replace(':', '-')}{'' if bundle else '.sig'}"
        for image in (good, other)
    )
    copy_tag(netns, *tags)
    assert_refused(extract(host, tmp_path, reference, verify=key(ours), pull="always"), other.digest)
    assert not host.ok("extract", tmp_path / "tool", **args).changes
    assert (tmp_path / "tool").read_text() == name


@pytest.mark.full
@pytest.mark.parametrize("kind", ["RSA", "ED25519", "EC -pkeyopt ec_paramgen_curve:P-384"])
def test_other_kinds_of_key(kind, host, netns, registry, tmp_path):
    run(["openssl", "genpkey", "-out", tmp_path / "private.pem", "-algorithm", *kind.split()])
    signer = Signer(netns, tmp_path, tmp_path / "private.pem")
    for bundle in (True, False):
        reference = signer.sign(registry.push(f"{unique('kind')}:1", tool()), bundle=bundle)
        assert extract(host, tmp_path, reference, verify=key(signer)).changes


def test_an_attestation_is_no_signature(host, netns, registry, ours, tmp_path):
    name, image = unique("attested"), tool()
    reference = registry.push(f"{name}:1", image)
    ours.attest(reference)
    assert_refused(extract(host, tmp_path, reference, verify=key(ours)))

    # Nor is it one when the annotation that says what it is has been dropped.
    base = f"{registry.url}/v2/{name}/manifests"
    listing = f"{base}/{image.digest.replace(':', '-')}"
    [entry] = json.loads(netns.http(listing, "GET", None, ACCEPT).body)["manifests"]
    manifest = json.loads(netns.http(f"{base}/{entry['digest']}", "GET", None, ACCEPT).body)
    bare = Manifest(manifest["mediaType"], [], config=manifest["config"], layers=manifest["layers"])
    index = Manifest(f"{images.OCI}.index.v1+json", [bare], manifests=[bare.descriptor()])
    registry.push(f"{name}:{image.digest.replace(':', '-')}", index)
    assert_refused(extract(host, tmp_path, reference, verify=key(ours)), "no valid signature")


def test_what_an_earlier_call_left_is_checked(host, registry, ours, runtime, tmp_path):
    reference = registry.push(f"{unique('earlier')}:1", runnable("unsigned"))
    calls = [
        ("extract", tmp_path / "tool", {"image": reference, "source": "/tool"}),
        ("stage", "files", {"files": [{"image": reference, "source": "/tool"}]}),
        (
            "install_tools",
            tmp_path / "bin",
            {"tools": [{"name": "a", "image": reference, "source": "/tool"}]},
        ),
        ("pull", reference, {"runtime": runtime}),
        ("run_container", unique("once"), {"image": reference, "runtime": runtime, "once": True}),
    ]
    for fun, name, args in calls:
        host.ok(fun, name, **args)
        for more in ({}, {"test": True}, {"pull": "never"}):
            assert_refused(host.call(fun, name, verify=key(ours), **args, **more))

    # Once it is signed, verify is no reason to do anything again.
    ours.sign(reference)
    for fun, name, args in calls:
        assert not host.ok(fun, name, verify=key(ours), **args).changes
    asked = len(registry.requests())
    for fun, name, args in calls:
        assert not host.ok(fun, name, verify=key(ours), **args).changes
    assert len(registry.requests()) == asked


def test_an_unsigned_image_never_enters_a_runtime(
    host, registry, ours, runtime, docker, containerd, tmp_path
):
    reference = registry.push(f"{unique('unsigned')}:1", runnable("unsigned"))
    args = {"verify": key(ours), "runtime": runtime}
    command = [{"name": "a", "image": reference, "command": ["true"]}]
    assert_refused(host.call("pull", reference, **args))
    assert_refused(host.call("tag_image", "registry.test/other:1", image=reference, **args))
    assert_refused(host.call("run_container", "run", image=reference, **args))
    assert_refused(host.call("install_tools", tmp_path / "bin", tools=command, **args))
    assert_refused(host.call("save_images", tmp_path / "bundle.tar", images=[reference], verify=key(ours)))
    assert_refused(extract(host, tmp_path, reference, verify=key(ours), via=runtime))
    assert image_id(runtime, docker, containerd, reference) is None
    assert list(tmp_path.iterdir()) == []


def test_a_runtimes_image_under_the_same_name(make_daemon, signed, ours, runtime, request, tmp_path):
    reference, index, image = signed
    host, server = make_daemon(), request.getfixturevalue(runtime)
    args = {"image": reference, "runtime": runtime, "verify": key(ours)}
    server.load(reference, runnable("impostor"))
    assert_refused(extract(host, tmp_path, reference, verify=key(ours), via=runtime), "another image")
    assert_refused(host.call("run_container", "run", **args), "another image")
    assert host.ok("run_container", "run", pull="always", **args).data["stdout"].startswith("signed")
    host.ok("remove_image", reference, runtime=runtime)

    # The signed image counts, although loading it has lost its digest.
    host = make_daemon()
    server.load(reference, image)
    assert extract(host, tmp_path, reference, verify=key(ours), via=runtime).data["digest"] == index.digest
    assert host.ok("run_container", "run", pull="never", **args).data["stdout"].startswith("signed")
    host.ok("remove_image", reference, runtime=runtime)


def test_the_signed_configuration_over_other_layers(host, unprivileged, signed, ours, containerd, tmp_path):
    reference, _, image = signed
    host.ok("stage", "first", files=[{"image": reference, "source": "/tool"}], verify=key(ours))
    layers = [image.layers[0], images.Layer([images.file("tool", "forged")])]
    fields = {"config": image.config.descriptor(), "layers": [layer.descriptor() for layer in layers]}
    forged = Manifest(image.media_type, [image.config, *layers], **fields)
    layout = forged.write_layout(tmp_path / "layout", reference)
    assert_refused(extract(host, tmp_path, f"oci:{layout}", verify=key(ours)))

    archive = shutil.make_archive(tmp_path / "forged", "tar", layout)
    containerd.ctr("images", "import", "--no-unpack", "--base-name", reference.rpartition(":")[0], archive)
    result = extract(unprivileged, tmp_path, reference, verify=key(ours), via="containerd")
    containerd.ctr("images", "remove", "--sync", reference)
    assert (result.code, (tmp_path / "tool").exists()) == ("corrupt", False), result


@pytest.mark.full
@pytest.mark.parametrize("way", ["pull", "load"])
@pytest.mark.parametrize("top_layer", ["another", "none"])
def test_docker_runs_no_other_layers_under_the_signed_configuration(
    way, top_layer, host, registry, ours, docker, tmp_path
):
    forged, name = runnable("forged"), f"{unique('forged')}:1"
    below = forged.layers if top_layer == "none" else forged.layers[:-1]
    image = images.Image(*below, [images.file("tool", unique("signed"))], Cmd=["cat", "/tool"])
    reference = f"{registry.address}/{name}"
    forged.config = image.config
    # Docker may refuse it here already.
    if way == "load":
        docker.cli("load", input=forged.archive(reference), text=False, check=False)
    else:
        fields = {
            "config": image.config.descriptor(),
            "layers": [layer.descriptor() for layer in forged.layers],
        }
        registry.push(name, Manifest(image.media_type, [image.config, *forged.layers], **fields))
        docker.cli("pull", reference, check=False)
    ours.sign(registry.push(name, image))
    ran = host.call("run_container", "run", image=reference, runtime="docker", verify=key(ours))
    assert ran.result is False or ran.data["stdout"].startswith("signed"), ran
    read = extract(host, tmp_path, reference, verify=key(ours), via="docker")
    assert read.result is False or (tmp_path / "tool").read_text().startswith("signed"), read

    # A state that finds the image in place must not vouch for it either.
    bundle = tmp_path / "bundle.tar"
    host.ok("save_images", bundle, images=reference, via="registry", pull="always")
    for fun, target, args in (
        ("pull", reference, {}),
        ("pull", f"oci-archive:{bundle}:{reference}", {}),
        ("tag_image", f"registry.test/{name}", {"image": reference}),
        ("load_images", bundle, {}),
    ):
        placed = host.call(fun, target, runtime="docker", verify=key(ours), **args)
        if placed.result:
            ran = host.ok("run_container", "run", image=reference, runtime="docker", pull="never")
            assert ran.data["stdout"].startswith("signed"), placed
        elif CONTAINERD_STORE:  # It holds the image, but cannot unpack it.
            assert (placed.changes, "unpack" in placed.comment) == ({}, True), placed.comment
        else:
            assert_refused(placed, "other layers")


def test_the_signature_is_on_the_digest_that_is_named(host, registry, signed, ours, tmp_path):
    reference, index, image = signed
    assert extract(host, tmp_path, pinned(reference, index), verify=key(ours)).result
    assert_refused(extract(host, tmp_path, pinned(reference, image), verify=key(ours)), "index's digest")

    own = tool()
    whole = registry.push(f"{unique('part')}:1", Index(own, tool(architecture="s390x")))
    ours.sign(pinned(whole, own))
    assert extract(host, tmp_path, pinned(whole, own), verify=key(ours)).result
    assert_refused(extract(host, tmp_path, whole, verify=key(ours)))
    assert_refused(extract(host, tmp_path, whole, verify=key(ours), platform="linux/s390x"))


def test_a_key_file_counts_as_it_is_now(host, signed, ours, theirs, tmp_path):
    path = tmp_path / "key.pub"

    def with_key(content):
        path.write_bytes(content)
        return extract(host, tmp_path, signed[0], verify={"key": path})

    good, other = ours.public.read_text(), theirs.public.read_text()
    assert with_key(good.encode()).changes
    assert_refused(with_key(other.encode()))
    indented = "".join(f"  {line}\r\n" for line in good.splitlines())
    for saved in ((other + good).encode(), indented.encode("utf-8-sig"), good.encode("utf-16")):
        assert with_key(saved).result is True
    assert extract(host, tmp_path, signed[0], verify=key(theirs, ours)).result is True

    private = (ours.folder / "cosign.key").read_text()
    for content in (private, "", "hunter22"):
        result = with_key(content.encode())
        assert (result.code, "cosign.pub" in result.comment) == ("bad_argument", True)
        assert not any(secret in str(result) + host.log() for secret in (private.split("\n")[1], "hunter22"))
    path.unlink()
    assert extract(host, tmp_path, signed[0], verify={"key": path}).code == "not_found"
    for wrong in ({}, {"key": ""}, {"key": []}, {"key": "cosign.pub"}, False, ""):
        assert extract(host, tmp_path, signed[0], verify=wrong).code == "bad_argument", wrong


def test_kept_signatures_are_not_believed(make_daemon, registry, signed, ours, tmp_path):
    host, image = make_daemon(), tool()
    unsigned = registry.push(f"{unique('kept')}:1", image)
    assert extract(host, tmp_path, signed[0], verify=key(ours)).result
    [record] = (host.state_dir / "signatures/digests").iterdir()
    shutil.copy(record, record.with_name(image.digest.replace(":", "-") + ".json"))
    assert_refused(extract(host, tmp_path, unsigned, verify=key(ours)))

    record.write_text("{")
    assert_refused(extract(host, tmp_path, signed[0], verify=key(ours), pull="never"), "pull is never")
    assert extract(host, tmp_path, signed[0], verify=key(ours)).result is True
    assert extract(host, tmp_path, signed[0], verify=key(ours), pull="never").result is True


def test_a_registry_that_is_out_of_reach_vouches_for_nothing(cut_off, signed, ours, runtime):
    result = cut_off.call("pull", signed[0], runtime=runtime, verify=key(ours))
    assert (result.code, "signature" in result.comment) == ("unavailable", True), result


def test_what_cosign_save_writes(host, registry, ours, tmp_path):
    reference = ours.sign(registry.push(f"{unique('saved')}:1", tool()), bundle=False)
    ours.cosign("save", "--dir", tmp_path / "layout", reference)
    assert extract(host, tmp_path, f"oci:{tmp_path}/layout", verify=key(ours)).result is True


def test_a_signed_artifact(host, registry, ours, tmp_path):
    def artifact(content):
        config, blob = Blob("application/vnd.oci.empty.v1+json", b"{}"), Blob("text/plain", content)
        layer = blob.descriptor(annotations={"org.opencontainers.image.title": "tool"})
        fields = {"artifactType": "application/x.tool", "config": config.descriptor(), "layers": [layer]}
        manifest = Manifest(f"{images.OCI}.manifest.v1+json", [config, blob], **fields)
        return registry.push(f"{unique('artifact')}:1", manifest)

    good, other = ours.sign(artifact(b"good")), artifact(b"other")
    bundle = tmp_path / "bundle.tar"
    host.ok("save_images", bundle, images=[good, other])
    assert host.ok("load_images", bundle, runtime="containerd").data["artifacts"] == [good, other]
    for where in ("", f"oci-archive:{bundle}:"):
        assert extract(host, tmp_path, where + good, verify=key(ours)).result is True
        assert_refused(extract(host, tmp_path, where + other, verify=key(ours)))
    assert (tmp_path / "tool").read_text() == "good"


@pytest.fixture(scope="module")
def mirror(netns):
    with Registry(netns) as server:
        yield server


@pytest.fixture(scope="module")
def strict(make_daemon, registry, mirror, ours, theirs, tmp_path_factory):
    """A daemon with a policy. `files` is a folder that it covers."""
    files = tmp_path_factory.mktemp("covered")
    policy = {registry.address: key(ours), f"{registry.address}/vendor": key(theirs), str(files): key(ours)}
    daemon = make_daemon(verify=policy, registries={registry.address: {"mirrors": f"{mirror.url}/cache"}})
    daemon.files = files
    return daemon


def test_a_call_cannot_weaken_the_policy(strict, registry, signed, ours, theirs, tmp_path):
    foreign = theirs.sign(registry.push(f"{unique('vendors')}:1", tool()))
    vendors = theirs.sign(registry.push(f"vendor/{unique('app')}:1", tool()))
    assert extract(strict, tmp_path, signed[0]).result and extract(strict, tmp_path, vendors).result
    assert_refused(
        extract(strict, tmp_path, foreign), f"policy for localhost:{registry.address.split(':')[1]}"
    )
    assert_refused(extract(strict, tmp_path, foreign, verify=key(theirs)), "policy")
    assert_refused(extract(strict, tmp_path, signed[0], verify=key(theirs)), "which verify demands")
    assert_refused(extract(strict, tmp_path, f"docker://{foreign.replace('127.0.0.1', 'LOCALHOST')}"))

    local = strict.cli("extract", tmp_path / "local", f"image={foreign}", "source=/tool", "--local")
    assert local.returncode == 1 and "signature" in local.stdout + local.stderr
    assert not (tmp_path / "local").exists()


def test_a_calls_rewrite_does_not_lift_the_rule_for_all(make_daemon, registry, ours, theirs, tmp_path):
    daemon = make_daemon(verify={"*": key(ours), "vendor.example": key(theirs)})
    foreign = theirs.sign(registry.push(f"{unique('app')}:1", tool()))
    assert_refused(
        extract(daemon, tmp_path, foreign, rewrites={"vendor.example": registry.address}), "policy for *"
    )


def test_the_policy_follows_an_image_to_its_mirror(strict, registry, mirror, ours, short_tmp):
    name, image = unique("mirrored"), tool()
    reference, in_mirror = registry.push(f"{name}:1", image), mirror.push(f"cache/{name}:1", image)
    assert_refused(extract(strict, short_tmp, reference))
    assert_refused(extract(strict, short_tmp, in_mirror))
    # The mirror has the image, and only the registry its signature.
    ours.sign(reference)
    assert extract(strict, short_tmp, reference).result is True

    mirror.push("rewritten/app:1", tool())
    args = [{"name": str(short_tmp / "app")}, {"image": f"{registry.address}/app:1"}, {"source": "/tool"}]
    pillar = {"saltbridge": {"rewrite": {registry.address: f"{mirror.address}/rewritten"}}}
    sls = "#!json\n" + json.dumps({"app": {"saltbridge.extracted": args}})
    states = Minion(short_tmp / "minion", strict.socket).apply(sls, pillar=pillar)
    assert "which the policy for" in states.failed["app"]


def test_the_policy_follows_a_name_into_a_file(strict, registry, mirror, runtime, tmp_path):
    covered, image = f"{registry.address}/{unique('file')}:1", tool()
    archive = image.write_archive(tmp_path / "saved.tar", "registry.test/harmless:1", covered)
    layout = image.write_layout(tmp_path / "layout", covered)
    for file in (f"docker-archive:{archive}:registry.test/harmless:1", f"oci:{layout}"):
        assert_refused(extract(strict, tmp_path, file))
        assert_refused(strict.call("pull", file, runtime=runtime))
        assert_refused(strict.call("load_images", file.split(":")[1], runtime=runtime))

    nameless = image.write_layout(strict.files / runtime, "1")
    (tmp_path / "link").symlink_to(nameless)
    assert_refused(extract(strict, tmp_path, f"oci:{tmp_path}/link"))
    assert extract(strict, tmp_path, f"oci:{shutil.copytree(nameless, tmp_path / 'free')}").result is True

    free = mirror.push(f"{unique('free')}:1", image)
    assert_refused(strict.call("pull", free, alias=covered, runtime=runtime))
    assert_refused(strict.call("tag_image", covered, image=free, runtime=runtime))
