{%- from 'kube_node/macros.jinja' import install, state %}
{%- set node = salt['kube_node.plan']() %}

{{ install(node, 'calico') }}

{%- if node.calico_node %}
{{ state('calico-node', 'saltbridge.service_ready', node.calico_node) }}
    - require:
{%-   for label, file in node.files.items() if file.part == 'calico' %}
      - saltbridge: kube_node {{ label }}
{%-   else %} []
{%-   endfor %}
{%- endif %}

{%- if node.calico_health %}
{{ state('calico health', 'saltbridge.calico_healthy', node.calico_health) }}
    # Where Calico is a DaemonSet, it needs the kubelet first.
    - order: last
{%-   if node.calico_node %}
    - require:
      - saltbridge: kube_node calico-node
{%-   endif %}
{%- endif %}
