# salt-run state.orchestrate kube_upgrade.clean
# Empties the file of saved overrides. Copy them into your own pillar first, or the next highstate downgrades.
include:
  - .modules

kube_upgrade saved overrides:
  kube_upgrade.forgotten:
    - require:
      - test: kube_upgrade modules
