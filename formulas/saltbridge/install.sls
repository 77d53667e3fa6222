{%- from 'saltbridge/map.jinja' import services, settings %}
{%- set binary = settings.get('binary') or {} %}
{%- set source = binary.get('source') or 'salt://saltbridge/files/saltbridge' %}
{%- set hash = (binary.get('source_hash') or '') | string | trim %}
{%- set socket = (settings.get('socket') or '') | trim %}
{%- set config = dict(settings.get('config') or {}, **({'socket': socket} if socket else {})) %}

saltbridge binary:
  file.managed:
    - name: /usr/bin/saltbridge
    - source: {{ source | json }}
    - source_hash: {{ hash | json }}
    - user: root
    - group: root
    - mode: '0755'
    - show_changes: false

{#- Salt ignores source_hash for its own file server. #}
{%- if hash and source.startswith('salt://') %}
{%-   set actual = (salt['cp.hash_file'](source, saltenv) or {}).get('hsum', 'no file') %}
{%-   if actual != hash.lower().replace(':', '=').split('=') | last %}

saltbridge binary has its hash:
  test.fail_without_changes:
    - comment: {{ ('cannot install %s: want the hash %s, found %s' % (source, hash, actual)) | json }}
    - require_in:
      - file: saltbridge binary
{%-   endif %}
{%- endif %}

saltbridge configuration:
  file.managed:
    - name: /etc/saltbridge/config.yaml
    - contents: {{ config | json(indent=2) | json }}
    - user: root
    - group: root
    - mode: '0600'
    - makedirs: true
    - dir_mode: '0755'
    # A proxy's address may hold a password.
    - show_changes: false
{%- if services %}
    # A mistake must not cost the minion its working daemon.
    - check_cmd: /usr/bin/saltbridge ping --local --config
    - require:
      - file: saltbridge binary
{%- endif %}

{%- for unit in ['service', 'socket'] %}

saltbridge {{ unit }} unit:
  file.managed:
    - name: /etc/systemd/system/saltbridge.{{ unit }}
    - source: salt://saltbridge/files/saltbridge.{{ unit }}
    - mode: '0644'
    - makedirs: true
{%- endfor %}

saltbridge socket path:
{%- if socket %}
  file.managed:
    - contents: {{ ['[Socket]', 'ListenStream=', 'ListenStream=' ~ socket | replace('%', '%%')] | json }}
    - mode: '0644'
    - makedirs: true
{%- else %}
  file.absent:
{%- endif %}
    - name: /etc/systemd/system/saltbridge.socket.d/path.conf
