{%- from 'kube_node/macros.jinja' import state %}
{%- set node = salt['kube_node.plan']() %}
{%- set programs = ['hyperkube', 'kubelet'] | select('in', node.files) | list %}

include:
  - .binaries

{%- if node.kubelet %}
{{ state('kubelet service', 'saltbridge.kubelet_ready', node.kubelet) }}
{%-   if programs %}
    - require:
{%-     for label in programs %}
      - saltbridge: kube_node {{ label }}
{%-     endfor %}

{#- A rollback takes back only what this run installed. #}
{%-     for label in programs %}
{{ state('old ' ~ label, 'saltbridge.rolled_back', {'name': node.files[label].args.name}) }}
    - onfail:
      - saltbridge: kube_node kubelet service
{%-     endfor %}

{{ state('old kubelet service', 'saltbridge.kubelet_ready', dict(node.kubelet, version=None)) }}
    - onchanges:
{%-     for label in programs %}
      - saltbridge: kube_node old {{ label }}
{%-     endfor %}
{%-   endif %}
{%- endif %}
