# A site's own unit and configuration for Calico. The unit stands in for the calico/node container.
{%- set image = salt['kube_node.images']().kubernetes_calico_image.value %}
{%- set v3 = ':v3' in image %}

/etc/systemd/system/calico-node.service:
  file.managed:
    - contents: |
        [Service]
        Environment=IMAGE={{ image }}
        ExecStart=/bin/sleep infinity
        [Install]
        WantedBy=multi-user.target

/etc/calico/calicoctl.cfg:
  file.managed:
    - makedirs: true
    - contents: |
        apiVersion: {{ 'projectcalico.org/v3' if v3 else 'v1' }}
        kind: {{ 'CalicoAPIConfig' if v3 else 'calicoApiConfig' }}
        spec:
          etcdEndpoints: {{ pillar.etcd }}

{%- if v3 and salt['file.file_exists']('/run/refuse-calico-3') %}

this node refuses Calico 3:
  test.fail_without_changes
{%- endif %}
