{%- from 'kube_upgrade/kubeadm/map.jinja' import version with context %}

include:
  - .package

kubeadm upgrade apply:
  cmd.run:
    - name: kubeadm upgrade apply --yes v{{ version }}
    - require:
      - pkg: kubeadm package
