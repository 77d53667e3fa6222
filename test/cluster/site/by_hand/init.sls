# The benchmark's peer: the same upgrade without saltbridge. It waits for evidence too, and never sleeps.
{%- set settings = pillar.by_hand %}
{%- set kubectl = 'kubectl --kubeconfig ' ~ settings.kubeconfig %}

{%- macro shell(id, minions, command) %}
{{ id }}:
  salt.function:
    - name: cmd.run
    - tgt: {{ minions | json }}
    - tgt_type: list
    - arg: [{{ command | json }}]
    - expect_minions: true
    - failhard: true
{%- endmacro %}

{{ shell('pull', settings.nodes, 'docker pull ' ~ settings.image) }}

{%- for node in settings.nodes %}
{{ shell('drain ' ~ node, ['ctl'], kubectl ~ ' drain --ignore-daemonsets ' ~ node) }}

install on {{ node }}:
  salt.state:
    - tgt: {{ node }}
    - sls: by_hand.kubelet
    - pillar: {{ {'image': settings.image} | json }}
    - expect_minions: true
    - failhard: true

{{ shell('uncordon ' ~ node, ['ctl'], [
  kubectl ~ ' wait --timeout 5m --for "jsonpath={.status.nodeInfo.kubeletVersion}=' ~ settings.version ~ '" node/' ~ node,
  kubectl ~ ' wait --timeout 5m --for condition=Ready node/' ~ node,
  kubectl ~ ' uncordon ' ~ node,
] | join(' && ')) }}
{%- endfor %}
