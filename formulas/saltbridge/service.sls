{%- from 'saltbridge/map.jinja' import services %}

include:
  - .install

{%- if services %}

# Salt reloads by itself when a unit file changes, but not for a new drop-in.
saltbridge socket path is loaded:
  cmd.run:
    - name: systemctl daemon-reload
    - onchanges:
      - file: saltbridge socket path

saltbridge socket:
  service.running:
    - name: saltbridge.socket
    - enable: true
    - watch:
      - file: saltbridge socket unit
      - file: saltbridge socket path
    - require:
      - file: saltbridge binary
      - file: saltbridge configuration
      - file: saltbridge service unit
      - cmd: saltbridge socket path is loaded

# The socket stays open through a restart, and the new daemon takes over the jobs of the old.
saltbridge service:
  service.running:
    - name: saltbridge.service
    - enable: true
    - watch:
      - file: saltbridge binary
      - file: saltbridge configuration
      - file: saltbridge service unit
    - require:
      - service: saltbridge socket
{%- endif %}
