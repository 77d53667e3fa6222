# salt-run state.orchestrate kube_upgrade
include:
  - .modules

kube_upgrade:
  kube_upgrade.finished:
    - require:
      - test: kube_upgrade modules
