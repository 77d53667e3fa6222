{#- The master needs the states too, and in a dry run no state would sync them. They sync the runner. #}
{%- do salt['saltutil.sync_states'](saltenv=saltenv, refresh=False) %}

kube_upgrade modules:
  test.nop:
    - force_reload_modules: true
