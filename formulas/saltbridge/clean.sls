{%- from 'saltbridge/map.jinja' import services %}

# The state folder stays: it holds the receipts and the copies that a rollback needs.
{%- if services %}
{%-   for unit in ['socket', 'service'] %}

saltbridge {{ unit }} is stopped:
  service.dead:
    - name: saltbridge.{{ unit }}
    - enable: false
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

{%- if services %}

saltbridge units are forgotten:
  cmd.run:
    - name: systemctl daemon-reload
    - onchanges:
      - file: saltbridge is removed
{%- endif %}
