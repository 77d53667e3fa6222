the minion dies:
  cmd.run:
    - name: systemctl kill --signal=KILL salt-minion
