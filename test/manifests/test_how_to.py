"""The manual's example prints what the manual says."""

import shlex

from rig.manual import blocks
from rig.process import REPOSITORY
from rig.workloads import IMAGE


def test_the_example(site, worker, tmp_path):
    page = blocks(REPOSITORY / "docs/how-to/apply-manifests.md")
    manifest, apply, applied, foreseen, delete = (text for _, text in page[:5])
    path = tmp_path / "greeter.yaml"

    def run(command, *more):
        words = shlex.split(command.replace("/etc/kubernetes/addons", str(tmp_path)))
        done = site.daemon.cli(*words[1:], *more)
        assert done.returncode == 0, done.stderr
        return done.stdout

    path.write_text(manifest.replace("busybox:1.37", IMAGE))
    assert run(apply) == applied
    path.write_text(path.read_text().replace("replicas: 1", "replicas: 2"))
    assert run(apply, "--test").startswith(foreseen)
    run(delete)
    assert site.server.api("/api/v1/namespaces/greeter") is None
