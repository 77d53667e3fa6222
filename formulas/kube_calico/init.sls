# Upgrades Calico 3, by manifest or by operator. Apply it to one minion that has an administrator's kubeconfig.
{%- set settings = pillar.get('kube_calico') or {} %}
{%- if not settings.get('version') or not settings.get('source') %}
{{- raise('set kube_calico:version, as in v3.30.2, and kube_calico:source, which names its manifests') }}
{%- endif %}
{%- set timeout = settings.get('timeout', '30m') %}

{%- macro given(keys) %}
{%- for key in keys if key in settings %}
    - {{ key }}: {{ settings[key] | json }}
{%- endfor %}
{%- endmacro %}

Calico may be upgraded:
  saltbridge.calico_upgradable:
    - name: {{ settings.version | json }}
    {{- given(['source', 'template', 'allow_unhealthy', 'kubeconfig']) }}

{#- Nothing is pruned, just as Calico's own procedure deletes nothing. #}

Calico's manifests are applied:
  saltbridge.manifests_applied:
    - name: calico
    - timeout: {{ timeout | json }}
    {{- given(['source', 'template', 'kubeconfig']) }}
    - require:
      - saltbridge: Calico may be upgraded

Calico runs the version:
  saltbridge.calico_upgraded:
    - name: {{ settings.version | json }}
    - timeout: {{ timeout | json }}
    {{- given(['kubeconfig']) }}
    - require:
      - saltbridge: Calico's manifests are applied

the cluster is healthy with this Calico:
  saltbridge.cluster_healthy:
    - stable_for: {{ settings.get('stable_for', '10s') | json }}
    {{- given(['kubeconfig']) }}
    - require:
      - saltbridge: Calico runs the version
