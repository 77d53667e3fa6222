{%- from 'saltbridge/map.jinja' import services, settings %}
{%- set list_callers = "grep -ls '^ExecStart=/usr/bin/saltbridge .* --local' /etc/systemd/system/*.service" %}

# A runtime that requires such a hook would not start after the next boot.
no hook calls saltbridge:
  cmd.run:
    - name: |
        echo 'These hooks call saltbridge at boot. Remove them first, with hook_absent or redirect_absent:'
        {{ list_callers }}
        exit 1
    - onlyif: {{ (list_callers ~ ' | grep -q .') | yaml_dquote }}
    - require_in:
      - file: saltbridge is removed

# The state folder stays: it holds the receipts and the copies that a rollback needs.
{%- if services %}
{%-   for unit in ['socket', 'service'] %}

saltbridge {{ unit }} is stopped:
  service.dead:
    - name: saltbridge.{{ unit }}
    - enable: false
    - require:
      - cmd: no hook calls saltbridge
    - require_in:
      - file: saltbridge is removed
{%-   endfor %}
{%- endif %}

saltbridge is removed:
  file.absent:
    - names:
      - /etc/systemd/system/saltbridge.service
      - /etc/systemd/system/saltbridge.socket
      - /etc/systemd/system/saltbridge.socket.d/path.conf
      - /etc/saltbridge/config.yaml
      - /usr/bin/saltbridge
      - {{ (settings.get('config') or {}).get('state_dir', '/var/lib/saltbridge') }}/grains.json

{%- if services %}

saltbridge units are forgotten:
  cmd.run:
    - name: systemctl daemon-reload
    - onchanges:
      - file: saltbridge is removed
{%- endif %}
