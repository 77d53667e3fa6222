/etc/kubernetes/watched.conf:
  file.managed:
    - contents: a setting
    - watch_in:
      - saltbridge: kube_node kubelet service
