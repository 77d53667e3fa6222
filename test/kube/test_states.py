from rig.salt import Minion
from rig.workloads import IMAGE, cordoned

MAINTENANCE = """
check:
  saltbridge.pod_completed:
    - image: {{ pillar.image }}
    - namespace: {{ pillar.namespace }}
    - args: [sh, -c, 'hostname >/gate/checked']
    - host_paths: {{ pillar.host_path }}
    - pod_spec_override: {{ pillar.override | json }}

deployment/web:
  saltbridge.rollout_finished:
    - namespace: {{ pillar.namespace }}

drain:
  saltbridge.node_drained:
    - node: {{ pillar.node }}
    - require: [check, deployment/web]

{{ pillar.node }}:
  saltbridge.node_uncordoned:
    - require: [drain]
"""


def test_a_formula_runs_a_pod_and_drains_its_node(live, worker, gate, short_tmp):
    live.workload("Deployment", "web")
    minion = Minion(short_tmp / "minion", live.daemon.socket)
    pillar = {"image": IMAGE, "namespace": live.name, "node": worker.name, "host_path": gate.host_path}
    pillar["override"] = {"spec": {"hostname": "from-pillar"}}

    run = minion.apply(MAINTENANCE, pillar=pillar)
    assert (run.failed, run.changed) == ({}, {"check", "drain", worker.name})
    assert (gate.path / "checked").read_text() == "from-pillar\n"
    assert len(run["drain"]["changes"]["evicted"]) == 1
    assert not cordoned(live.server, worker.name)
