{%- from 'kube_upgrade/kubeadm/map.jinja' import record, version with context %}

include:
  - .package

kubeadm upgrade apply:
  cmd.run:
    - name: kubeadm upgrade apply --yes v{{ version }} && echo {{ version }} > {{ record }}
    - unless: grep -qxF {{ version }} {{ record }}
    - require:
      - pkg: kubeadm package
