from rig import images
from rig.salt import Minion
from rig.workloads import IMAGE, cordoned, set_cordon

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

BEFORE_AN_UPGRADE = """
drain:
  saltbridge.node_drained:
    - node: {{ pillar.node }}
    - grace_period: 0
    - prereq: [saltbridge: tool]

tool:
  saltbridge.extracted:
    - name: {{ pillar.tool }}
    - image: {{ pillar.image }}
    - source: /tool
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


def test_a_drain_with_a_prereq_runs_only_before_new_bytes(bare, short_tmp):
    node, tool = bare.bare_node(), short_tmp / "tool"
    minion = Minion(short_tmp / "minion", bare.daemon.socket)
    bare.place_pod("web", node)

    def apply(label):
        layout = short_tmp / label
        images.Image([images.file("tool", "same bytes"), images.file(label)]).write_layout(layout, "1")
        return minion.apply(
            BEFORE_AN_UPGRADE, pillar={"node": node, "tool": tool, "image": f"oci:{layout}:1"}
        )

    run = apply("first")
    assert (run.failed, run.changed) == ({}, {"drain", "tool"})
    assert run["drain"]["__run_num__"] < run["tool"]["__run_num__"]
    assert not bare.list("Pod")

    set_cordon(bare.server, node, False)
    run = apply("rebuilt")
    assert (run.failed, run.changed, cordoned(bare.server, node)) == ({}, set(), False)
