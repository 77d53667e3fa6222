{%- from 'saltbridge/map.jinja' import services %}

include:
  - .service

{#- A dry run syncs nothing, and would report these as pending every time. #}
{%- if not opts.get('test') %}
{%-   for kind in ['modules', 'states', 'beacons', 'grains'] %}

saltbridge {{ kind }}:
  saltutil.sync_{{ kind }}:
    - refresh: false
    - reload_modules: true
{%-   endfor %}
{%- endif %}

{%- if services and (not opts.get('test') or 'saltbridge.ping' in salt) %}

saltbridge answers:
  saltbridge_daemon.answering:
    - name: saltbridge.service
    - restart_on: [/etc/saltbridge/config.yaml, /etc/systemd/system/saltbridge.service]
    - require:
      - service: saltbridge service
{%- endif %}
