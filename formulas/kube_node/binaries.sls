{%- from 'kube_node/macros.jinja' import install %}
{%- from 'kube_node/map.jinja' import node with context %}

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
