import gzip
import json
import sys
from pathlib import Path

from rig import images
from rig.daemon import Client, Daemon
from rig.process import REPOSITORY, missing, needs, run
from rig.salt import Minion

BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")


def only(folder, pattern):
    [path] = folder.glob(pattern)
    return path


def test_the_files_of_a_release(downloads):
    dist = downloads / "dist"
    assert len(run(["sha256sum", "--check", "SHA256SUMS"], cwd=dist).stdout.splitlines()) == 3
    binary = only(dist, "saltbridge-linux-*")
    assert run(["ldd", binary], check=False).returncode != 0, "it must be static"
    version = run([binary, "version"]).stdout.split()[1]
    assert run(["dpkg-deb", "--field", only(dist, "*.deb"), "Version"]).stdout.strip() == version

    query = [needs("rpm", "apt-get install rpm"), "--query", "--package", only(dist, "*.rpm")]
    listed = run([*query, "--list"]).stdout.split()
    assert {"/usr/bin/saltbridge", "/usr/lib/systemd/system/saltbridge.socket"} <= set(listed)


def test_man_pages_and_completions(downloads, short_tmp):
    run(["dpkg-deb", "--extract", only(downloads, "dist/*.deb"), short_tmp])
    share, path = short_tmp / "usr/share", f"PATH={short_tmp}/usr/bin:/usr/bin:/bin"

    def page(name):
        roff = short_tmp / "page"
        roff.write_bytes(gzip.decompress((share / f"man/man1/{name}.1.gz").read_bytes()))
        return run(
            [needs("groff", "apt-get install groff-base"), "-t", "-man", "-Tutf8", "-P-cbou", roff]
        ).stdout

    assert "saltbridge-drain(1)" in page("saltbridge")
    assert all(
        text in page("saltbridge-extract") for text in ("source_hash", "saltbridge.extracted", "--json")
    )

    if not BASH_COMPLETION.exists():
        missing(BASH_COMPLETION, "apt-get install bash-completion")
    scripts = {
        "bash": f"""
            . {BASH_COMPLETION}
            . {share}/bash-completion/completions/saltbridge
            COMP_WORDS=(saltbridge extr) COMP_CWORD=1 COMP_LINE='saltbridge extr' COMP_POINT=15
            __start_saltbridge; echo $COMPREPLY
        """,
        "fish": f"source {share}/fish/vendor_completions.d/saltbridge.fish; complete -C 'saltbridge extr'",
        # Outside its line editor, zsh can only be asked what it would offer.
        "zsh": f"""
            fpath+={share}/zsh/vendor-completions; autoload compinit; compinit -u -D
            _describe() {{ print -l $completions }}
            words=(saltbridge extr) CURRENT=2; $_comps[saltbridge]
        """,
    }
    for shell, script in scripts.items():
        command = ["env", path, f"HOME={short_tmp}", needs(shell, f"apt-get install {shell}"), "-c", script]
        assert run(command).stdout.startswith("extract"), shell


def test_the_life_of_the_deb(host, downloads):
    deb, client = only(downloads, "dist/*.deb"), Client(host.socket)
    host.run(["dpkg", "--install", deb])
    assert host.unit("saltbridge", "UnitFileState") == "enabled"
    first = client.ok("ping").data

    # Like a restart, this leaves a call with nothing but the socket to wait on.
    host.run(["systemctl", "stop", "saltbridge.service"])
    second = json.loads(host.sh("saltbridge ping --json"))["data"]
    assert second["pid"] != first["pid"]

    host.sh(f"""
        dpkg --install {deb} &
        while kill -0 $!; do saltbridge ping; done
        wait $!
    """)
    upgraded = client.ok("ping").data
    assert upgraded["pid"] != second["pid"] and upgraded["instance"] == first["instance"]

    host.write("/etc/saltbridge/config.yaml", "mistyped: true")
    assert "did not start" in host.run(["dpkg", "--install", deb]).stderr
    assert "mistyped" in host.run(["saltbridge", "doctor"], check=False).stderr

    host.sh("rm /etc/saltbridge/config.yaml")
    host.sh("saltbridge add_redirect proxy destination=198.51.100.254 --local")
    refused = host.run(["dpkg", "--remove", "saltbridge"], check=False)
    assert refused.returncode and "saltbridge-redirect-proxy.service" in refused.stderr
    host.sh("saltbridge remove_redirect proxy --local")

    host.run(["dpkg", "--remove", "saltbridge"])
    assert host.unit("saltbridge.socket", "ActiveState") == "inactive"
    assert host.path("/var/lib/saltbridge").is_dir()


def test_a_build_and_the_salt_extension_from_a_git_url(short_tmp, monkeypatch):
    url = REPOSITORY.as_uri()
    run(["git", "clone", "--quiet", url, short_tmp / "clone"])
    run(
        ["make", "-C", short_tmp / "clone", "install", f"DESTDIR={short_tmp}/root", "PREFIX=/opt/sb"],
        timeout=900,
    )
    prefix = short_tmp / "root/opt/sb"
    assert (
        "ExecStart=/opt/sb/bin/saltbridge serve"
        in (prefix / "lib/systemd/system/saltbridge.service").read_text()
    )

    offline = ["--no-index", "--no-build-isolation", "--target", short_tmp / "site"]
    run([sys.executable, "-m", "pip", "install", *offline, f"git+{url}#subdirectory=states"])
    monkeypatch.setenv("PYTHONPATH", str(short_tmp / "site"))
    monkeypatch.setenv("SALTBRIDGE", str(prefix / "bin/saltbridge"))

    layout = images.Image([images.file("tool", "one")]).write_layout(short_tmp / "layout")
    with Daemon(short_tmp / "daemon") as daemon:
        minion = Minion(short_tmp / "minion", daemon.socket, roots=[])
        state = f"{short_tmp}/tool: {{saltbridge.extracted: [image: 'oci:{layout}', source: /tool]}}"
        assert minion.apply(state).changed == {f"{short_tmp}/tool"}
        assert "control is not set" in minion.apply("upgrade: kube_upgrade.finished").failed["upgrade"]
    assert (short_tmp / "tool").read_text() == "one"
