{%- from 'saltbridge/map.jinja' import services %}

include:
  - .install

{%- if services %}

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
