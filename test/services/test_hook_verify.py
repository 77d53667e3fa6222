from rig import images
from rig.cosign import Signer
from rig.registry import Registry


def test_a_hook_checks_its_signature_at_every_run(host, client, lan, tmp_path):
    name, log, key = "signed-hook", "/srv/signed-hook.log", "/etc/signed-hook.pub"
    signer = Signer(lan, tmp_path / "ours")
    host.write(key, signer.public)
    host.start_containerd()
    with Registry(lan, tls=True, host=lan.address) as registry:
        host.trust(registry.ca)
        host.sh("systemctl restart saltbridge")
        image = registry.push("hook:1", images.busybox([images.file("signed", "hook")]))
        command = ["sh", "-c", f"echo ran >>{log}"]
        container = {"image": image, "runtime": "containerd", "command": command, "binds": "/srv"}
        verify = {"key": key}
        for args in (
            {"container": container, "verify": verify},
            {"container": {**container, "verify": verify}},
        ):
            refused = client.call("install_hook", name, **args)
            assert (refused.code, "signature" in refused.comment) == ("refused", True), refused
        assert not host.path(f"/etc/systemd/system/{name}.service").exists()
        signer.sign(image)
        client.ok("install_hook", name, container=container, verify=verify)
    try:
        # As at a boot: the registry is not there.
        host.sh(f"systemctl restart {name}")
        host.write(key, Signer(lan, tmp_path / "theirs").public)
        assert client.call("install_hook", name, container=container, verify=verify).result is False
        assert host.run(["systemctl", "restart", name], check=False).returncode != 0
        assert host.path(log).read_text() == "ran\n" * 2
    finally:
        client.ok("remove_hook", name)
