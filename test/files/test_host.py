"""Installs that could harm a host. Each daemon has a mount namespace of its own."""

import contextlib
import os
from pathlib import Path

import pytest

from files.trees import contents, mode, stamps
from rig.contract import check_contract
from rig.daemon import Daemon
from rig.images import directory, file, symlink
from rig.process import REPOSITORY, needs, needs_root, run


@contextlib.contextmanager
def daemon_after(short_tmp, script, config=None, **variables):
    """The script runs in the daemon's namespace, and ends by starting it with `exec "$@"`."""
    needs_root()
    prefix = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    with Daemon(short_tmp / "daemon", config, prefix=prefix, env=variables) as daemon:
        yield daemon


def seen_by(daemon, path):
    return Path(f"/proc/{daemon.pid}/root{path}")


def refused_alike(daemon, fun, name, cause, code="refused", **args):
    dry, real = (daemon.call(fun, name, test=test, **args) for test in (True, False))
    assert (real.result, real.code, real.changes) == (False, code, {}), real
    assert cause in real.comment
    assert (dry.result, dry.code, dry.comment) == (False, code, real.comment)


LINKS = {
    "bin": "usr/bin",
    "lib": "usr/lib",
    "var/run": "/run",
    "usr/local/man": "share/man",
    "etc/ssl/certs": "../pki",
    "opt/cni": "/usr/lib",
    "var/lib/kubelet": "/run",
    "var/lib/docker": "/not/mounted",
    "boot/efi/EFI": "/run",
    "srv": "/not/mounted",
}


@pytest.fixture
def chrooted(short_tmp, root):
    """A daemon whose / is `root`, laid out as a distribution with a merged /usr is."""
    for name in (
        "usr/bin",
        "usr/lib",
        "usr/local/share/man",
        "run",
        "var/lib",
        "boot/efi",
        "etc/ssl",
        "etc/pki",
        "opt",
        "proc",
    ):
        (root / name).mkdir(parents=True)
    for name, target in LINKS.items():
        (root / name).symlink_to(target)
    (root / "usr/lib/libc.so").write_text("libc")
    (root / "etc/hosts").write_text("hosts")
    script = """
        for path in "$SHARED" "$PROGRAMS" /proc; do
            mkdir -p "$ROOT$path"
            mount --bind "$path" "$ROOT$path"
        done
        # The race detector's build needs a libc, so the static one runs in its place.
        shift
        exec chroot "$ROOT" "$PROGRAMS/saltbridge" "$@"
    """
    config = {"state_dir": "/var/lib/saltbridge"}
    with daemon_after(
        short_tmp, script, config, ROOT=root, SHARED=short_tmp, PROGRAMS=REPOSITORY / "bin"
    ) as daemon:
        assert os.path.samefile(seen_by(daemon, "/"), root)
        yield daemon


def system_of(root):
    return [os.readlink(root / name) for name in LINKS], [contents(root / name) for name in ("usr", "etc")]


def test_a_tree_for_the_root_leaves_the_host_whole(chrooted, root, image):
    before = system_of(root)
    for destination, entries, cause in [
        ("/", [file("t/lib/systemd/system/x.service"), file("t/bin/x")], "/bin is a link to the directory"),
        ("/", [file("t/lib")], "/lib is a link"),
        ("/", [file("t/usr/lib64/x"), symlink("t/lib", "usr/lib64")], "/lib is a link"),
        ("/", [directory("t/var/run")], "/var/run is a link"),
        ("/", [file("t/etc/ssl/certs/ca.pem")], "/etc/ssl/certs is a link"),
        ("/opt", [file("t/cni/bin/x")], "/opt/cni is a link"),
        ("/usr/local", [file("t/man/man1/x.1")], "/usr/local/man is a link"),
        ("/", [file("t/srv/x")], "/srv is a link"),
        ("/bin", [file("t/x")], "/bin is a link"),
        ("/etc/ssl/certs", [file("t/ca.pem")], "/etc/ssl/certs is a link"),
        ("/var/lib/kubelet", [file("t/x")], "/var/lib/kubelet is a link"),
        ("/var/lib/docker", [file("t/x")], "/var/lib/docker is a link"),
        ("/boot/efi", [file("t/EFI/x")], "/boot/efi/EFI is a link"),
        ("/", [file("t/etc/hosts/x")], "/etc/hosts is a file"),
        ("/", [file("t/usr")], "/usr is a directory"),
        ("/", [file("t/var/lib/saltbridge/identity.json")], "state folder"),
        ("/", [file("t/proc/x")], "kernel's own"),
    ]:
        refused_alike(chrooted, "extract", destination, cause, image=image(*entries), source="/t")
    tools = [{"name": "bin", "source": "/x"}]
    refused_alike(chrooted, "install_tools", "/", "/bin is a link", image=image(file("x")), tools=tools)
    assert system_of(root) == before


def test_system_folders_and_links_are_kept_through_an_install_and_clean(chrooted, root, image):
    before, args = system_of(root), {"source": "/t", "user": 1234, "clean": True}
    tree = [
        directory("t/usr", mode=0o700),
        file("t/usr/bin/x", "x"),
        symlink("t/bin", "usr/bin"),
        file("t/run/x"),
    ]
    made = chrooted.ok("extract", "/", image=image(*tree, symlink("t/var/run", "/t/run")), **args)
    assert set(made.changes) == {"/usr/bin/x", "/run/x"}
    assert (mode(root / "usr"), (root / "usr").stat().st_uid, (root / "bin").lstat().st_uid) == (0o755, 0, 0)

    cleaned = chrooted.ok("extract", "/", image=image(file("t/other")), **args)
    assert set(cleaned.changes) == {"/usr/bin/x", "/run/x", "/other"}
    assert system_of(root) == before


def test_a_file_that_a_package_owns_is_not_removed(chrooted, root, image):
    """Nothing else tells of a file that was replaced before receipts named what they replaced."""
    args = {"source": "/t", "clean": True}
    chrooted.ok("extract", "/usr/bin", image=image(file("t/a"), file("t/b"), file("t/c")), **args)
    (root / "var/lib/dpkg/info").mkdir(parents=True)
    (root / "var/lib/dpkg/info/tools.list").write_text("/bin/a\n/usr/bin/b\n")
    cleaned = chrooted.ok("extract", "/usr/bin", image=image(file("t/b"), file("t/c")), **args)
    assert cleaned.changes == {} and "/usr/bin/a" in cleaned.warnings[0]
    removed = chrooted.ok("uninstall", "/usr/bin")
    assert (set(removed.changes), removed.data["left"]) == ({"/usr/bin/c"}, {"/usr/bin/b": "system"})


def test_a_link_that_programs_start_through_stays_even_if_an_install_made_it(chrooted, root, image):
    args = {"source": "/t", "clean": True}
    chrooted.ok("extract", "/", image=image(directory("t/usr/lib"), symlink("t/lib64", "usr/lib")), **args)
    refused_alike(chrooted, "extract", "/", "/lib64 is a link", image=image(file("t/lib64/x")), **args)
    cleaned = chrooted.ok("extract", "/", image=image(file("t/other")), **args)
    assert os.readlink(root / "lib64") == "usr/lib"
    assert "/lib64" in cleaned.warnings[0]


def test_clean_leaves_a_system_file_that_an_install_replaced(chrooted, root, image):
    args = {"source": "/t", "clean": True}
    for version in "12":
        chrooted.ok("extract", "/", image=image(file("t/usr/lib/libc.so", version)), **args)
    chrooted.ok("rollback", "/")
    cleaned = chrooted.ok("extract", "/", image=image(file("t/other")), **args)
    assert (list(cleaned.changes), (root / "usr/lib/libc.so").read_text()) == (["/other"], "1")
    assert "/usr/lib/libc.so" in cleaned.warnings[0]


def test_a_slash_installs_where_a_system_link_leads(chrooted, root, image):
    before = system_of(root)
    assert set(chrooted.ok("extract", "/bin/", image=image(file("x", "x")), source="/x").changes) == {
        "/bin/x"
    }
    assert (root / "usr/bin/x").read_text() == "x" and (root / "bin").is_symlink()
    assert list(chrooted.ok("inventory", "/bin/").data["files"]) == ["/usr/bin/x"]
    chrooted.ok("rollback", "/bin/")
    assert system_of(root) == before


def test_a_dry_run_predicts_what_the_kernel_refuses(short_tmp, root, image):
    needs("chattr", "apt-get install e2fsprogs")
    script = """
        mount -t tmpfs -o size=1m tmpfs "$ROOT"
        cd "$ROOT"
        mkdir ro bound frozen locked appended
        for folder in *; do printf old > "$folder/tool"; chmod 755 "$folder/tool"; done
        mount --bind bound/tool bound/tool
        mount --bind -o ro ro ro
        chattr +i frozen/tool locked
        chattr +a appended
        exec "$@"
    """
    args = {"image": image(file("d/tool", "new"), file("large", "x" * (2 << 20)), file("old", "old"))}
    with daemon_after(short_tmp, script, ROOT=root) as daemon:
        before = stamps(seen_by(daemon, root))
        for folder, cause in {
            "ro": "read-only",
            "ro/new/parents": "read-only",
            "bound": "mount point",
            "frozen": "immutable",
            "locked": "immutable",
            "appended": "append-only",
            "n" * 256: "too long",
        }.items():
            refused_alike(daemon, "extract", root / folder / "tool", cause, source="/d/tool", **args)
            refused_alike(daemon, "extract", root / folder, cause, source="/d", **args)
            tools = [{"name": "tool", "source": "/d/tool"}]
            refused_alike(daemon, "install_tools", root / folder, cause, tools=tools, **args)
        refused_alike(
            daemon, "extract", root / "large", "no space left", "disk_full", source="/large", **args
        )
        # What needs no write is not refused.
        for folder in ("ro", "bound", "frozen"):
            assert daemon.ok("extract", root / folder / "tool", source="/old", **args).changes == {}
        assert stamps(seen_by(daemon, root)) == before


def test_a_folder_that_became_a_mount_point_is_left_alone(short_tmp, root, image):
    args = {"image": image(directory("d/data"), file("d/tool")), "source": "/d", "clean": True}
    with daemon_after(short_tmp, 'exec "$@"') as daemon:
        daemon.ok("extract", root, **args)
        inside = ["nsenter", "--mount", "--target", str(daemon.pid)]
        run([*inside, "mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", root / "data"])
        assert daemon.ok("extract", root, **args).changes == {}
        cleaned = daemon.ok("extract", root, exclude="data", **args)
        assert (cleaned.changes, mode(seen_by(daemon, root / "data"))) == ({}, 0o700)
        assert "mount point" in cleaned.warnings[0]


def test_clean_drops_a_folder_of_a_lower_layer(short_tmp, root, image):
    """As in a container whose image was built with the first version, state folder and all."""
    old = image(file("d/tool", "1"), file("d/gone/deep/x", "x"), file("d/flat/y", "y"), directory("d/empty"))
    new = image(file("d/tool", "2"), file("d/flat", "flat"))
    args, config = {"source": "/d", "clean": True}, {"state_dir": root / "state"}
    with Daemon(short_tmp / "daemon", config) as daemon:
        daemon.ok("extract", root / "app", image=old, **args)
    before = contents(root / "app")
    script = """
        mkdir "$LAYERS"
        mount -t tmpfs tmpfs "$LAYERS"
        mkdir "$LAYERS/upper" "$LAYERS/work"
        mount -t overlay overlay "$ROOT" -o redirect_dir=off \
            -o "lowerdir=$ROOT,upperdir=$LAYERS/upper,workdir=$LAYERS/work"
        exec "$@"
    """
    with daemon_after(short_tmp, script, config, ROOT=root, LAYERS=short_tmp / "layers") as daemon:
        app = seen_by(daemon, root / "app")
        made = check_contract(daemon, "extract", root / "app", lambda: contents(app), image=new, **args)
        assert (contents(app), made.warnings or []) == ({"tool": "2", "flat": "flat"}, [])
        daemon.ok("rollback", root / "app")
        assert contents(app) == before


def test_a_path_that_is_too_long_only_below_the_destination(daemon, root, image):
    deep = "/".join(["d" * 200] * 20)
    destination = root / ("x" * 100)
    refused_alike(daemon, "extract", destination, "too long", image=image(file(f"t/{deep}/f")), source="/t")
    assert contents(root) == {}
    assert daemon.ok("extract", destination, image=image(file("t/f")), source="/t").changes
