{%- set version = salt['kube_node.images']().kubernetes_version.value.lstrip('v') %}

kubeadm package:
  pkg.installed:
    - name: kubeadm
    - version: '{{ version }}-*'
    - hold: true
    - update_holds: true
