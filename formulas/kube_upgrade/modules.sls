{#- The master needs the modules too, and in a dry run no state would sync them. #}
{%- do salt['saltutil.sync_modules'](saltenv=saltenv, refresh=False) %}
{%- do salt['saltutil.sync_states'](saltenv=saltenv, refresh=False) %}

kube_upgrade modules:
  test.nop:
    - force_reload_modules: true
