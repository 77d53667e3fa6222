"""The overrides that a rollout saved on the master."""

import json
import sys

from rig import release
from rig.process import REPOSITORY, run
from rig.salt import Minion

# The package's own __init__ needs Salt's loader, and the file's reader does not.
SAVE = """
import json, sys, types
source, opts, minion, image = sys.argv[1:]
sys.modules["upgrade"] = package = types.ModuleType("upgrade")
package.__path__ = [source + "/states/_runners/rollout", source + "/states/_states/kube_upgrade"]
from upgrade.saved import SavedOverrides
with SavedOverrides(None, json.loads(opts)) as saved:
    if not saved.fleet:
        saved.save_for_fleet({"cni": "cni:1"})
        saved.mark(unfinished=True)
    saved.save([minion], {"kubelet": image})
    print(json.dumps([saved.fleet, saved.nodes, saved.unfinished]))
"""


def test_they_are_kept_when_more_are_saved(short_tmp):
    release.binary()
    minion = Minion(short_tmp, short_tmp / "no-socket", roots=[])
    pillar = short_tmp / "pillar"
    pillar.mkdir()
    (pillar / "top.sls").write_text("base: {'*': [kube_upgrade_saved]}")
    (pillar / "kube_upgrade_saved.sls").touch()
    opts = json.dumps({"pillar_roots": {"base": [str(pillar)]}, "cachedir": str(short_tmp)})

    def save(source, *words):
        return json.loads(run([sys.executable, "-B", "-c", SAVE, source, opts, *words]).stdout)

    save(release.SOURCE, "minion", "node:1")
    nodes = {"minion": {"kubelet": "node:1"}, "other": {"kubelet": "node:2"}}
    assert save(REPOSITORY, "other", "node:2") == [{"cni": "cni:1"}, nodes, True]
    assert minion.call("pillar.get", "saltbridge:overrides", "unmask=True") == {
        "cni": "cni:1",
        "kubelet": "node:1",
    }
