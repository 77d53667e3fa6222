# salt-run state.orchestrate kube_certificates
{%- set settings = pillar.get('kube_certificates') or {} %}
{%- set control = settings.get('control') or [] %}
{%- set minions = control.replace(',', ' ').split() if control is string else control %}
{%- if not minions or minions | map('string') | join | regex_search('([*?[])') %}
{{- raise('kube_certificates:control must list the minion ids of the control nodes, without globs') }}
{%- endif %}

every control node answers:
  salt.function:
    - name: saltbridge.ping
    - tgt: {{ minions | json }}
    - tgt_type: list
    - expect_minions: true
    - timeout: 120

{#- Each requires the one before, so the first failure stops the rest. #}
{%- for minion in minions %}

{{ ('certificates of ' ~ minion) | json }}:
  salt.state:
    - tgt: {{ [minion] | json }}
    - tgt_type: list
    - expect_minions: true
    - sls: kube_certificates.node
    - saltenv: {{ saltenv | json }}
    - queue: true
    {#- Without it, Salt gives up on a busy minion that is slow to say that the job still runs. #}
    - timeout: {{ settings.get('timeout', 1800) | json }}
    - pillar: {{ {'kube_certificates': settings} | json }}
    - require:
      - salt: {{ ('every control node answers' if loop.first else 'certificates of ' ~ loop.previtem) | json }}
{%- endfor %}
