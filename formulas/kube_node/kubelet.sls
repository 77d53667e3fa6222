{%- from 'kube_node/macros.jinja' import checked, state %}
{%- from 'kube_node/map.jinja' import node with context %}
{%- set programs = ['hyperkube', 'kubelet'] | select('in', node.files) | list %}

include:
  - .binaries

{%- if node.kubelet %}
{{ checked(node, 'kubelet', 'kubelet service', 'saltbridge.kubelet_ready') }}
{%- endif %}
{%- if node.kubelet and 'kubelet' not in node.deferred %}
{%-   if programs %}
    - require:
{%-     for label in programs %}
      - saltbridge: kube_node {{ label }}
{%-     endfor %}
{%-   endif %}

{#- A rollback takes back only what this run installed. A first install has nothing to go back to. #}
{%-   set replaced = [] %}
{%-   for label in programs if salt['file.file_exists'](node.files[label].args.name) %}
{%-     do replaced.append(label) %}
{{ state('old ' ~ label, 'saltbridge.rolled_back', {'name': node.files[label].args.name}) }}
    - onfail:
      - saltbridge: kube_node kubelet service
{%-   endfor %}

{%-   if replaced %}
{{ state('old kubelet service', 'saltbridge.kubelet_ready', dict(node.kubelet, version=None)) }}
    - onchanges:
{%-     for label in replaced %}
      - saltbridge: kube_node old {{ label }}
{%-     endfor %}
{%-   endif %}
{%- endif %}
