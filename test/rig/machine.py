"""A Debian machine with systemd as PID 1, in a runc container."""

import contextlib
import json
import shutil
import subprocess
import threading
import time
import uuid
from pathlib import Path

from rig import debian
from rig.process import Process, Server, needs, remove_cgroup, run, unique, wait_until

# A container's usual capabilities, and what systemd, a runtime and a kubelet need beyond them.
CAPABILITIES = (
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP "
    "SETUID SYS_CHROOT SYS_ADMIN NET_ADMIN SYS_PTRACE SYSLOG DAC_READ_SEARCH"
)
# These would change the real machine, or only cost time.
MASKED_UNITS = (
    "systemd-sysctl.service systemd-binfmt.service systemd-modules-load.service systemd-remount-fs.service "
    "systemd-random-seed.service systemd-pstore.service proc-sys-fs-binfmt_misc.automount getty.target "
    "sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount sys-fs-fuse-connections.mount "
    "dev-hugepages.mount systemd-logind.service apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer "
    "e2scrub_reap.service fstrim.timer dpkg-db-backup.timer systemd-tmpfiles-clean.timer"
)
# The kubelet insists on these machine-wide settings, so it is shown plain files that hold them.
INIT = """
set -e
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
echo "$1" >/run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mount --make-rshared /
exec /sbin/init
"""
# PID 1 exits alike for a reboot and a power-off. This unit tells them apart, once all others have stopped.
REBOOT_NOTE = "rebooting"
REBOOT_UNIT = f"""[Unit]
DefaultDependencies=no
After=final.target
Before=systemd-reboot.service
[Service]
Type=oneshot
ExecStart=/usr/bin/touch /{REBOOT_NOTE}"""
# Seconds for processes that outlive their units, such as containers. systemd would give them 90.
LAST_GRACE = 3


class Machine(Server):
    """Has `name`, and `address` on `lan`. It can read our paths in `binds`, at the same place.

    When something inside reboots it, it boots again by itself, and then has another `boot_id`.
    """

    def __init__(self, lan, name=None, *, binds=()):
        self.lan, self.name, self.address = lan, name or unique("node"), lan.lease()
        self._binds = binds
        self.id = unique("sb")

    def _start(self):
        self._runc = [needs("runc", "apt-get install runc"), "--root", str(self.folder / "runc")]
        self.root = self.folder / "root"
        for name in "root", "upper", "work", "sockets":
            (self.folder / name).mkdir()
        lower = ":".join(map(str, self._layers()))
        layers = f"lowerdir={lower},upperdir={self.folder}/upper,workdir={self.folder}/work"
        run(["mount", "-t", "overlay", "overlay", "-o", layers, self.root])
        # The runtimes' own overlays cannot sit on this one.
        run(["cp", "-a", self.root / "var/lib", self.folder / "lib"])
        self._configure()
        self._power = contextlib.ExitStack()
        self._switch = threading.RLock()
        self._boot_failure = None
        self.cleanup.callback(self.power_off)
        self.boot()
        self.cleanup.enter_context(self._answering_reboots())

    def _layers(self):
        """Returns the folders that make up the root file system, top first."""
        return [debian.tree()]

    def boot(self):
        """Boots with an empty /run and /tmp and a new network namespace, so without firewall rules."""
        with self._switch:
            self._boot()

    def _boot(self):
        boot_id, self.booted_at = str(uuid.uuid4()), time.time()
        self.netns = self._power.enter_context(self.lan.host(self.address))
        (self.folder / "config.json").write_text(json.dumps(self._specification(boot_id)))
        command = [*self._runc, "run", "--bundle", self.folder, self.id]
        console = self._power.enter_context(Process(command, self.folder / "console.log"))
        self._power.callback(remove_cgroup, self.id)
        self._power.callback(console.wait)
        self._power.callback(run, [*self._runc, "kill", self.id, "KILL"], check=False)
        state = ["systemctl", "is-system-running", "--wait"]
        console.wait_for(
            lambda: self.run(state, check=False).stdout.strip() in ("running", "degraded"), "boot"
        )
        self._pid = json.loads(run([*self._runc, "state", self.id]).stdout)["pid"]
        self._console, self.powered, self.boot_id = console, True, boot_id

    def power_off(self):
        """Ends every process at once, as a power cut would."""
        with self._switch:
            self.powered = False
            self._power.close()
            (self.root / REBOOT_NOTE).unlink(missing_ok=True)
            for socket in (self.folder / "sockets").iterdir():
                socket.unlink()

    def power_cycle(self):
        """A power cut, and then a boot."""
        with self._switch:
            self.power_off()
            self.boot()

    def reboot(self):
        """Stops the units in order, and returns when the machine is up again."""
        before = self.boot_id
        # The shutdown may end this command before it exits.
        self.run(["systemctl", "reboot"], check=False)
        self.wait_for_reboot(before)

    def wait_for_reboot(self, boot_id):
        """Waits until the machine is up in a later boot than `boot_id`."""

        def booted():
            if self._boot_failure:
                raise self._boot_failure
            return self.boot_id != boot_id

        wait_until(booted, f"{self.name} to reboot", timeout=300)

    @contextlib.contextmanager
    def _answering_reboots(self):
        done = threading.Event()

        def watch():
            try:
                while not done.wait(0.2):
                    self._finish_reboot()
            except Exception as error:
                self._boot_failure = error

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _finish_reboot(self):
        with self._switch:
            if (self.root / REBOOT_NOTE).exists():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._console.wait(LAST_GRACE)
                self.power_cycle()

    def command(self, words):
        return [*self._runc, "exec", self.id, *map(str, words)]

    def run(self, words, **options):
        """Runs a command inside, and returns the finished process."""
        return run(self.command(words), **options)

    def sh(self, script, **options):
        """Runs a shell script inside, and returns its output without the last newline."""
        return self.run(["sh", "-ec", script], **options).stdout.removesuffix("\n")

    def path(self, inside):
        """Returns our path to a file of the running machine. Absolute links in it lead to our own files."""
        return Path(f"/proc/{self._pid}/root") / str(inside).lstrip("/")

    def write(self, inside, content, mode=0o644):
        """Replaces a file by rename. `content` is text, bytes, or the Path of a file to copy."""
        _write(self.path(inside), content, mode)

    def add_unit(self, name, text):
        self.write(f"/etc/systemd/system/{name}", text)
        self.run(["systemctl", "daemon-reload"])

    def unit(self, name, key):
        """Returns a property of a unit, such as InvocationID."""
        return self.run(["systemctl", "show", "--value", "--property", key, name]).stdout.strip()

    def journal(self, unit, lines=100):
        return self.run(
            ["journalctl", "--no-pager", "--output=cat", f"--lines={lines}", "--unit", unit]
        ).stdout

    def _configure(self):
        units = self.root / "etc/systemd/system"
        for unit in MASKED_UNITS.split():
            (units / unit).symlink_to("/dev/null")
        for unit in "containerd.service", "docker.service", "docker.socket":
            for link in units.glob(f"*.wants/{unit}"):
                link.unlink()
        (units / "reboot.target.wants").mkdir()
        (units / "reboot.target.wants/note-reboot.service").symlink_to("../note-reboot.service")
        files = {
            "etc/systemd/system/note-reboot.service": REBOOT_UNIT,
            "etc/hostname": self.name,
            "etc/hosts": f"127.0.0.1 localhost\n{self.address} {self.name}",
            "etc/resolv.conf": "nameserver 127.0.0.1",
            "etc/machine-id": unique("0" * 24).replace("-", ""),
            # Binds may lie under /tmp, which must therefore not be emptied at boot.
            "etc/tmpfiles.d/tmp.conf": "",
            "etc/systemd/journald.conf": "[Journal]\nReadKMsg=no\nAudit=",
        }
        for name, text in files.items():
            _write(self.root / name, text + "\n", 0o644)

    def _specification(self, boot_id):
        def mount(kind, destination, *options, source=None):
            return {
                "type": kind,
                "destination": str(destination),
                "source": str(source or kind),
                "options": options,
            }

        capabilities = [f"CAP_{name}" for name in CAPABILITIES.split()]
        kernel_log = {"type": "c", "major": 1, "minor": 11}
        # Docker grants this to every container, and cannot grant what its own machine lacks.
        console = {"type": "c", "major": 5, "minor": 1}
        devices = [{"allow": True, "access": "r", **kernel_log}, {"allow": True, "access": "rwm", **console}]
        return {
            "ociVersion": "1.0.2",
            "hostname": self.name,
            "root": {"path": str(self.root)},
            "process": {
                "args": ["/bin/sh", "-c", INIT, "init", boot_id],
                "cwd": "/",
                "env": [
                    "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
                    "container=runc",
                    "HOME=/root",
                    "LANG=C.UTF-8",
                ],
                "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], capabilities),
            },
            "mounts": [
                mount("proc", "/proc"),
                mount("tmpfs", "/dev", "mode=755"),
                mount("devpts", "/dev/pts", "newinstance", "ptmxmode=0666"),
                mount("sysfs", "/sys", "ro"),
                mount("cgroup", "/sys/fs/cgroup", "rw"),
                mount("tmpfs", "/run", "mode=755"),
                mount("tmpfs", "/tmp", "mode=1777"),
                mount("bind", "/var/lib", "bind", source=self.folder / "lib"),
                mount("bind", "/run/saltbridge", "bind", source=self.folder / "sockets"),
                *(mount("bind", path, "bind", "ro", source=path) for path in self._binds),
            ],
            "linux": {
                "cgroupsPath": f"/{self.id}",
                "namespaces": [
                    *({"type": kind} for kind in ("pid", "ipc", "uts", "mount", "cgroup")),
                    {"type": "network", "path": self.netns.path},
                ],
                "devices": [{"path": "/dev/kmsg", **kernel_log}],
                "resources": {"devices": devices},
                "readonlyPaths": ["/proc/sys", "/proc/sysrq-trigger"],
            },
        }


def _write(path, content, mode):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(unique(".draft"))
    if isinstance(content, Path):
        shutil.copyfile(content, draft)
    else:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.chmod(mode)
    draft.rename(path)
