include:
  - .package

{%- if not pillar.kube_upgrade.first_control %}

kubeadm upgrade node:
  cmd.run:
    - require:
      - pkg: kubeadm package
{%- endif %}
