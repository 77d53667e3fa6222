{%- from 'kube_node/macros.jinja' import install %}
{%- from 'kube_node/map.jinja' import node with context %}

{{ install(node, 'cni') }}

{%- if node.cni_archive and not node.noservices %}

kube_node cni archive:
  archive.extracted:
    - name: /opt/cni/bin
    - source: {{ node.cni_archive.source | json }}
    - source_hash: {{ node.cni_archive.get('hash') | json }}
    - source_hash_update: true
    - archive_format: tar
    - enforce_toplevel: false
{%- endif %}
