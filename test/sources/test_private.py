"""A registry with a private CA and a password."""

import base64
import json
import shutil

import pytest
from sources.runtimes import image_id, tool

from rig.process import Process, unique, wait_until
from rig.registry import PASSWORD, USERNAME, Registry
from rig.salt import Minion

LOGIN = {"username": USERNAME, "password": PASSWORD}
BASIC = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
WRONG = "a-wrong-password"


@pytest.fixture(scope="module")
def trusting(make_daemon, private_registry):
    return make_daemon(registries={private_registry.address: {"ca_file": private_registry.ca}})


@pytest.fixture
def image(private_registry):
    return private_registry.push(f"{unique('private')}:1", tool())


@pytest.fixture
def extract(image, tmp_path):
    def call(daemon, **args):
        result = daemon.call(
            "extract", tmp_path / "tool", image=image, source="/tool", via="registry", **args
        )
        return without_secrets(daemon, result)

    return call


def without_secrets(daemon, result):
    stored = b"".join(path.read_bytes() for path in daemon.state_dir.rglob("*") if path.is_file())
    said = f"{result} {result.progress} {daemon.log()}".encode()
    for secret in PASSWORD, BASIC, WRONG:
        assert secret.encode() not in stored + said
    return result


def test_the_auth_argument(trusting, extract, private_registry):
    assert "wants a login" in extract(trusting).comment
    refused = extract(trusting, auth={**LOGIN, "password": WRONG})
    assert refused.code == "denied" and "the argument auth" in refused.comment
    assert extract(trusting, auth={**LOGIN, "registry": "other.test"}).code == "denied"
    assert extract(trusting, auth={"password": WRONG}).code == "bad_argument"
    wrong_pillar = {private_registry.address: {**LOGIN, "password": WRONG}}
    assert extract(trusting, auth=LOGIN, registries=wrong_pillar).result


def test_the_pillar(trusting, image, private_registry, short_tmp):
    minion = Minion(short_tmp / "minion", trusting.socket)
    minion.set_pillar(
        {
            "docker-registries": {"hub": {"username": "other", "password": 1234}, "odd.test": None},
            "site-docker-registries": {f"{private_registry.url}/v1/": {**LOGIN, "email": "", "reauth": True}},
        }
    )
    states = minion.apply(f"""
        {short_tmp}/tool:
          saltbridge.extracted:
            - image: {image}
            - source: /tool
        {image}:
          saltbridge.image_present:
            - runtime: containerd
    """)
    assert (states.failed, len(states.changed)) == ({}, 2)
    assert PASSWORD not in f"{states} {states.stderr} {trusting.log()}"


def test_what_the_host_already_has(make_daemon, extract, private_registry, short_tmp):
    """Each file counts from the next call on, with no restart."""
    daemon = make_daemon(env={"PATH": f"{short_tmp}:/usr/bin:/bin"})
    untrusted = extract(daemon, auth=LOGIN)
    assert untrusted.code == "unavailable" and "certs.d" in untrusted.comment

    certs = daemon.folder / "certs.d" / private_registry.address
    certs.mkdir(parents=True)
    shutil.copy(private_registry.ca, certs / "ca.crt")
    assert extract(daemon).code == "denied"

    helper = short_tmp / "docker-credential-site"
    helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': USERNAME, 'Secret': PASSWORD})}'\n")
    helper.chmod(0o700)
    config = daemon.folder / "docker-config/config.json"
    config.parent.mkdir()
    for stored in {"auths": {private_registry.address: {"auth": BASIC}}}, {"credsStore": "site"}:
        config.write_text(json.dumps(stored))
        assert extract(daemon, pull="always").result


def test_a_mirror_from_hosts_toml(make_daemon, private_registry, image, tmp_path):
    daemon = make_daemon()
    folder = daemon.folder / "certs.d/127.0.0.1:1"
    folder.mkdir(parents=True)
    mirrored = image.replace(private_registry.address, "127.0.0.1:1")
    logins = {private_registry.address: LOGIN}
    args = {"image": mirrored, "source": "/tool", "via": "registry", "pull": "always", "registries": logins}
    host, ca = f'"{private_registry.url}"', f'ca = "{private_registry.ca}"'
    for text in f"[host.{host}]\n{ca}", f"[host]\n{host} = {{ {ca} }}", f"host.{host}.{ca}":
        (folder / "hosts.toml").write_text(text)
        daemon.ok("extract", tmp_path / "tool", **args)


def test_the_longest_path_wins(trusting, extract, image, private_registry):
    logins = {
        private_registry.address: {**LOGIN, "password": WRONG},
        f"{private_registry.address}/apps/tool": {**LOGIN, "password": WRONG},
        image.rpartition(":")[0]: LOGIN,
    }
    from_pillar = extract(trusting, registries=logins)
    config = trusting.folder / "docker-config/config.json"
    config.parent.mkdir()
    config.write_text(json.dumps({"auths": logins}))
    from_file = extract(trusting, pull="always")
    config.unlink()
    # A login that was tried and refused would be a warning.
    assert [(result.result, result.warnings or []) for result in (from_pillar, from_file)] == [(True, [])] * 2


def test_the_kubelets_logins(make_daemon, extract, private_registry, netns, short_tmp):
    """The kubelet is a stand-in: a shell of that name, with the flags that count."""
    daemon = make_daemon(registries={private_registry.address: {"ca_file": private_registry.ca}})
    api, pattern = "credentialprovider.kubelet.k8s.io/v1", private_registry.address.replace("127", "*")
    answer = {"apiVersion": api, "kind": "CredentialProviderResponse", "auth": {pattern: LOGIN}}
    (short_tmp / "site").write_text(f"#!/bin/sh\necho '{json.dumps(answer)}'\n")
    (short_tmp / "site").chmod(0o700)
    providers, stored = short_tmp / "providers.yaml", short_tmp / "config.json"
    providers.write_text("providers: []")
    flags = [
        f"--root-dir={short_tmp}",
        f"--image-credential-provider-config={providers}",
        f"--image-credential-provider-bin-dir={short_tmp}",
    ]
    program = shutil.copy("/bin/sh", short_tmp / "kubelet")
    kubelet = Process(
        netns.command([program, "-c", f"touch {short_tmp}/up; sleep 600; :", *flags]), short_tmp / "log"
    )
    kubelet.start()
    try:
        wait_until((short_tmp / "up").exists, "the kubelet")
        assert extract(daemon).code == "denied"
        stored.write_text(json.dumps({"auths": {pattern: {"auth": BASIC}}}))
        assert extract(daemon).result

        stored.write_text(json.dumps({"auths": {pattern: {**LOGIN, "password": WRONG}}}))
        assert str(stored) in extract(daemon, pull="always").comment
        providers.write_text(
            json.dumps({"providers": [{"name": "site", "apiVersion": api, "matchImages": [pattern]}]})
        )
        provided = extract(daemon, pull="always")
        assert provided.result and "credential provider site" in provided.warnings[0]
    finally:
        kubelet.stop()


@pytest.mark.parametrize("reach", ["directly", "through the runtime"])
def test_pulling_with_a_login(reach, runtime, trusting, cut_off, netns, docker, containerd):
    daemon = trusting if reach == "directly" else cut_off
    with Registry(netns, password=True) as guarded:
        content = tool()
        image = guarded.push("tools:1", content)
        for auth in None, {**LOGIN, "password": WRONG}:
            refused = without_secrets(daemon, daemon.call("pull", image, runtime=runtime, auth=auth))
            assert refused.code == "denied", refused
        assert without_secrets(daemon, daemon.call("pull", image, runtime=runtime, auth=LOGIN)).result
        assert image_id(runtime, docker, containerd, image) == content.config.digest


def test_plain_http_beyond_loopback(make_daemon, netns, tmp_path):
    netns.add_address("198.51.100.77/32")
    with Registry(netns, host="198.51.100.77") as plain:
        args = {"image": plain.push("tools:1", tool()), "source": "/tool", "via": "registry"}
        assert "set plain_http" in make_daemon().call("extract", tmp_path / "tool", **args).comment
        make_daemon(registries={plain.address: {"plain_http": True}}).ok("extract", tmp_path / "tool", **args)


def test_the_proxy_settings(make_daemon, netns, tmp_path):
    """Nothing listens at either address, so the error tells which was dialled."""
    netns.add_address("198.51.100.78/32")
    proxy, args = f"http://user:{WRONG}@127.0.0.1:2", {"image": "198.51.100.78/tools", "source": "/tool"}
    for settings, dialled in (
        ({"registry_proxy": proxy}, "127.0.0.1:2"),
        ({"env": {"HTTPS_PROXY": proxy, "NO_PROXY": "", "no_proxy": ""}}, "127.0.0.1:2"),
        ({"registry_proxy": proxy, "registry_no_proxy": ["198.51.100.0/24"]}, "198.51.100.78:443"),
    ):
        daemon = make_daemon(**settings)
        result = without_secrets(daemon, daemon.call("extract", tmp_path / "tool", via="registry", **args))
        assert f"dial tcp {dialled}" in result.comment
