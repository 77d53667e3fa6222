{%- from 'kube_node/macros.jinja' import install %}
{%- set node = salt['kube_node.plan']() %}

{{ install(node, 'binaries') }}

{%- if node.kubectl_link and not node.noservices %}

kube_node kubectl link:
  file.symlink:
    - name: {{ (salt['file.dirname'](node.kubectl_link) ~ '/kubectl') | json }}
    - target: {{ node.kubectl_link | json }}
    - force: true
    - require:
      - saltbridge: kube_node hyperkube
{%- endif %}
