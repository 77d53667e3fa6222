{%- from 'kube_upgrade/kubeadm/map.jinja' import record, version with context %}

include:
  - .package

{%- if not pillar.kube_upgrade.first_control %}

kubeadm upgrade node:
  cmd.run:
    - name: kubeadm upgrade node && echo {{ version }} > {{ record }}
    - unless: grep -qxF {{ version }} {{ record }}
    - require:
      - pkg: kubeadm package
{%- endif %}
