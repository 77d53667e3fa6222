{%- from 'kube_node/macros.jinja' import state %}
{%- from 'kube_node/map.jinja' import node with context %}

# A hook may run one of the tools.
include:
  - .binaries

{%- for name, args in node.hooks.items() %}
{{ state('hook ' ~ name, 'saltbridge.hook_installed', dict(args, name=name)) }}
{%- endfor %}

{%- for name, args in node.redirects.items() %}
{{ state('redirect ' ~ name, 'saltbridge.redirect_present', dict(args, name=name)) }}
{%- endfor %}
