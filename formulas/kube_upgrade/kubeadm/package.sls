{%- from 'kube_upgrade/kubeadm/map.jinja' import version with context %}

kubeadm package:
  pkg.installed:
    - name: kubeadm
    - version: '{{ version }}-*'
    - hold: true
    - update_holds: true
