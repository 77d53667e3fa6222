# Renews one control node's certificates. Apply it to one node at a time, as kube_certificates does.
{%- from 'kube_certificates/map.jinja' import settings, min_days, read_by, renewable, flags, ports with context %}

{%- set survey = salt['saltbridge.check_certificates'](also=renewable, min_days=min_days) %}
{%- if not survey.data.get('certificates') %}
{{- raise('cannot check the certificates: ' ~ survey.comment) }}
{%- endif %}
{#- kubeadm renews whenever it is asked, and never renews a CA. #}
{%- set expiring = survey.data.certificates | rejectattr('is_ca') | selectattr('days_left', 'lt', min_days | int) | list %}
{%- set renews = expiring or settings.get('force') | to_bool %}

{%- if renews %}

kubeadm certs renew all:
  cmd.run: []
{%- endif %}

{#- With restart_on, a run that was cut short after the renewal is finished by the next. #}
{%- set last = namespace(state=none) %}
{%- for component, files in read_by if component in flags %}

{{ component }} runs with its certificates:
  saltbridge.static_pod_running:
    - name: {{ component }}
    - restart_on: {{ files | select('in', renewable) | list | json }}
    - allow_downtime: {{ settings.get('allow_downtime', false) | json }}
    {%- if renews %}
    - watch:
      - cmd: kubeadm certs renew all
    {%- endif %}
    {%- if last.state %}
    - require:
      - saltbridge: {{ last.state }}
    {%- endif %}
{%- set last.state = component ~ ' runs with its certificates' %}

{%- if component in ports %}

{{ component }} serves its certificates:
  saltbridge.certificates_valid:
    - name: {{ ports[component][0].file | json }}
    - ports: {{ ports[component] | json }}
    - min_days: 0
    - wait_for: 1m
    - require:
      - saltbridge: {{ last.state }}
{%- set last.state = component ~ ' serves its certificates' %}
{%- endif %}
{%- endfor %}

the certificates last:
  saltbridge.certificates_valid:
    - name: {{ renewable[0] | json }}
    - also: {{ renewable[1:] | json }}
    - min_days: {{ min_days | json }}
    - require:
      - saltbridge: {{ last.state }}
