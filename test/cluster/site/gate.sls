# Holds a state run for as long as a test keeps /run/gate on the node.
gate:
  cmd.run:
    - name: touch /run/gate/reached; while test -e /run/gate; do sleep 0.1; done
    - onlyif: test -e /run/gate
    - order: last
