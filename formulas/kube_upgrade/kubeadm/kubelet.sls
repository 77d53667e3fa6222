{%- set version = salt['kube_node.images']().kubernetes_version.value.lstrip('v') %}

{%- for package in ['kubelet', 'kubectl'] %}

{{ package }} package:
  pkg.installed:
    - name: {{ package }}
    - version: '{{ version }}-*'
    - hold: true
    - update_holds: true
{%- endfor %}
