include:
  - .install

{%- if not grains.get('noservices') %}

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

# A run that ended between the install and the restart leaves nothing for the watch to see.
saltbridge runs the installed binary:
  cmd.run:
    - name: systemctl restart saltbridge.service
    - onlyif: readlink "/proc/$(systemctl show --property MainPID saltbridge.service | cut -d= -f2)/exe" | grep -q ' (deleted)$'
    - require:
      - service: saltbridge service
{%- endif %}
