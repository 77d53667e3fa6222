# Stops the units that the formula runs, and removes what it installed. Drain the node first.
{%- from 'kube_node/macros.jinja' import remove, state %}
{%- from 'kube_node/map.jinja' import ask, node with context %}

{%- if not node.noservices %}
{%-   for unit in [node.kubelet, node.calico_node] if unit %}
{{ state(unit.name ~ ' is stopped', 'service.dead', {'name': unit.name, 'enable': false, 'failhard': true}) }}
{%-   endfor %}
{%- endif %}

{%- for name in node.redirects %}
{{ state('redirect ' ~ name ~ ' is removed', 'saltbridge.redirect_absent', {'name': name}) }}
{%- endfor %}

{%- for name in node.hooks %}
{{ state('hook ' ~ name ~ ' is removed', 'saltbridge.hook_absent', {'name': name}) }}
{%- endfor %}

{%- if node.kubectl_link %}
{%-   set link = salt['file.dirname'](node.kubectl_link) ~ '/kubectl' %}
{{ remove([link] if salt['file.is_link'](link) else []) }}
{%- endif %}

{%- set installed = [] %}
{%- do ask('kube_node.installed', installed) %}
{%- set files = salt['saltbridge.inventory']().data.files if installed[0] else {} %}
{%- set owners = [] %}
{%- for path in installed[0] %}
{%-   do owners.extend(files[path].owners) %}
{%- endfor %}
{%- for owner in owners | unique | sort %}
{{ state('uninstall ' ~ owner, 'saltbridge.uninstalled', {'owner': owner}) }}
{%- endfor %}
