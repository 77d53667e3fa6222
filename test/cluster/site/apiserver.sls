{%- set version = salt['kube_node.images']().kubernetes_version.value %}

/usr/bin/kube-apiserver:
  saltbridge.extracted:
    - image: {{ pillar.registry }}/kube-apiserver:{{ version }}
    - source: /usr/local/bin/kube-apiserver

kube-apiserver:
  saltbridge.service_ready:
    - probe: tcp://{{ pillar.apiserver }}
    - require:
      - saltbridge: /usr/bin/kube-apiserver
