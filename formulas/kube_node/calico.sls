{%- from 'kube_node/macros.jinja' import checked, install %}
{%- from 'kube_node/map.jinja' import node with context %}

{{ install(node, 'calico') }}

{%- if node.calico_node %}
{{ checked(node, 'calico_node', 'calico-node', 'saltbridge.service_ready') }}
{%- endif %}
{%- if node.calico_node and 'calico_node' not in node.deferred %}
    - require:
{%-   for label, file in node.files.items() if file.part == 'calico' %}
      - saltbridge: kube_node {{ label }}
{%-   else %} []
{%-   endfor %}
{%- endif %}

{%- if node.calico_health %}
{{ checked(node, 'calico_health', 'calico health', 'saltbridge.calico_healthy') }}
    # Where Calico is a DaemonSet, it needs the kubelet first.
    - order: last
{%-   if node.calico_node and 'calico_health' not in node.deferred %}
    - require:
      - saltbridge: kube_node calico-node
{%-   endif %}
{%- endif %}
