{%- set version = salt['kube_node.images']().kubernetes_version.value.lstrip('v') %}

include:
  - .package

kubeadm upgrade apply:
  cmd.run:
    - name: kubeadm upgrade apply --yes v{{ version }}
    - require:
      - pkg: kubeadm package
