"""The application that the manual's how-to releases, on a node with the how-to's own formula."""

import contextlib
import itertools
import subprocess
from typing import NamedTuple

import yaml

from rig import images
from rig.daemon import Client
from rig.manual import blocks
from rig.process import REPOSITORY, Process, unique, wait_until
from rig.salt import Run

PAGE = REPOSITORY / "docs/how-to/release-an-application.md"
# Salt keeps the last states that it rendered here, with whatever they took from the pillar.
RENDERED_STATES = "/var/cache/salt/minion/highstate.cache.p"
# Both programs report to the site, which can hold them there.
SERVE = """#!/bin/sh
report() {{ busybox wget -q -O /dev/null --post-data . http://{site}/$1/{build}; }}
report start
{failure}
# systemd signals each process that appears while it stops the unit, which would end the report.
trap 'trap "" TERM; report stop; exit 0' TERM
busybox httpd -f -p 127.0.0.1:8080 -h /opt/app/www &
wait
"""
MIGRATE = """#!/bin/sh -e
echo "Connecting as app:$DATABASE_PASSWORD"
wget -q -O /dev/null --post-data "$DATABASE_PASSWORD" http://$DATABASE_HOST/migrate/{build}
{failure}
echo "Migrated to {version}"
"""
_versions = (f"{number}.0" for number in itertools.count(3))


class Release(NamedTuple):
    """One image. `build` tells it from another under the same tag."""

    version: str
    build: str
    layer: str


def new_password():
    """It has what YAML, a shell and a URL treat specially, and a last word that every spelling keeps."""
    return f"\"a': #$b {unique('planted')}"


class Application:
    """Sets a node up as the page asks, and releases a first version. `good` is the last one that worked."""

    def __init__(self, node, site, runtime):
        self.node, self.site, self.runtime = node, site, runtime
        self.page = dict(reversed(blocks(PAGE)))
        self.outputs = []
        node.start_docker() if runtime == "docker" else node.start_containerd()
        mirror = {"registry.example.com": {"mirrors": f"http://{site.address}"}}
        node.start_saltbridge({"log_level": "debug", "registries": mirror})
        self.daemon = Client(node.socket)
        node.write("/etc/salt/minion", "enable_fqdns_grains: false\nlog_level_logfile: info\n")
        node.write("/srv/pillar/top.sls", "base: {'*': [app]}")
        node.write("/srv/salt/app.sls", self.page["sls"])
        node.sh("saltbridge export-salt /srv/salt; salt-call --local saltutil.sync_all")
        site.password = new_password()
        self.good = self.publish()
        self.choose(self.good.version)
        assert not self.apply().failed

    def publish(self, version=None, *, broken=None):
        """Pushes an image. `broken` names the program that fails in it."""
        version, build = version or next(_versions), unique("build")
        files = [
            images.file("opt/app/www/health", build),
            images.file(f"opt/app/{build}", "No other release has this file."),
        ]
        for name, script in ("serve", SERVE), ("migrate", MIGRATE):
            failure = "exit 3" if name == broken else ""
            text = script.format(site=self.site.address, build=build, version=version, failure=failure)
            files.append(images.file(f"opt/app/{name}", text))
        image = images.busybox(files)
        self.site.registry.push(f"app:{version}", image)
        return Release(version, build, image.layers[-1].digest)

    def choose(self, version):
        pillar = yaml.safe_load(self.page["yaml"])
        values = {"version": version, "database_host": self.site.address}
        values["database_password"] = self.site.password
        assert values.keys() == pillar["app"].keys()
        self.node.write("/srv/pillar/app.sls", yaml.safe_dump({"app": values}))

    def apply(self, *words):
        with self.salt_call(*words) as call:
            return self.finish(call)

    @contextlib.contextmanager
    def salt_call(self, *words):
        """Runs the page's command in the background."""
        script = f"echo $$ >/run/salt-call.pid; exec {self.page['sh'].strip()} {' '.join(words)}"
        script += " --out=json 2>>/var/log/salt-call.stderr"
        with Process(self.node.command(["sh", "-c", script]), self.node.folder / unique("salt")) as call:
            try:
                yield call
            finally:
                if call.running:
                    self.kill_salt(call)

    def finish(self, call):
        status = call.wait(300)
        self.outputs.append(call.output())
        return Run(subprocess.CompletedProcess(call.command, status, call.output(), ""))

    def kill_salt(self, call):
        self.node.sh("kill -KILL $(cat /run/salt-call.pid)")
        call.wait()

    def kill_daemon(self):
        """Returns when systemd has started the next."""
        pid = self.node.unit("saltbridge", "MainPID")
        # systemd gives a unit up after five starts in ten seconds, unless the count is reset.
        self.node.sh(f"systemctl reset-failed saltbridge; kill -KILL {pid}")
        wait_until(lambda: self.node.unit("saltbridge", "MainPID") not in (pid, "0"), "the next daemon")

    def unfinished_jobs(self):
        return [job for job in self.daemon.ok("jobs").data["jobs"] if job["status"] in ("queued", "running")]

    def count(self, event, release):
        return self.site.events.count(f"{event}/{release.build}")

    def assert_serves(self, release):
        """The files, the process and the formula's record are all of this release."""
        assert set(self.node.sh("ls /opt/app").split()) == {release.build, "migrate", "serve", "www"}
        assert self.node.sh("busybox wget -qO- http://127.0.0.1:8080/health") == release.build
        starts = [event for event in self.site.events if event.startswith("start/")]
        assert starts[-1] == f"start/{release.build}"
        assert self.node.sh("cat /var/lib/app/good-version") == release.version

    def containers(self):
        listing = "docker ps -aq" if self.runtime == "docker" else "ctr -n k8s.io containers list -q"
        return self.node.sh(listing).split()

    def assert_password_is_hidden(self):
        """Searches the results, the journal, the logs and the state folder."""
        needle = self.site.password.split()[-1]
        assert needle in self.node.sh("cat /srv/pillar/app.sls")
        texts = {"Salt's results": "".join(self.outputs), "the journal": self.node.sh("journalctl --all")}
        folders = ["/var/log", "/var/lib/saltbridge", "/var/lib/app", "/opt/app", "/etc", "/var/cache/salt"]
        found = self.node.run(["grep", "-rlF", needle, *folders], check=False)
        assert found.returncode in (0, 1), found.stderr
        places = [place for place, text in texts.items() if needle in text] + found.stdout.split()
        assert set(places) <= {RENDERED_STATES}, places
        assert self.node.sh(f"stat -c %a {RENDERED_STATES}") == "600"
