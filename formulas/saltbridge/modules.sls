include:
  - .service

{#- A dry run syncs nothing, and would report these as pending every time. #}
{%- if not opts.get('test') %}
{%-   for kind in ['modules', 'states'] %}

saltbridge {{ kind }}:
  saltutil.sync_{{ kind }}:
    - reload_modules: true
{%-   endfor %}
{%- endif %}

{%- if not grains.get('noservices') and (not opts.get('test') or 'saltbridge.ping' in salt) %}

saltbridge answers:
  saltbridge_daemon.answering:
    - require:
      - cmd: saltbridge runs the installed binary
{%- endif %}
