{%- from 'kube_upgrade/kubeadm/map.jinja' import version with context %}

{%- for package in ['kubelet', 'kubectl'] %}

{{ package }} package:
  pkg.installed:
    - name: {{ package }}
    - version: '{{ version }}-*'
    - hold: true
    - update_holds: true
{%- endfor %}
