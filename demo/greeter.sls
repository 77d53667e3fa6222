{% set home = pillar.demo.home %}

install the greeter:
  saltbridge.extracted:
    - name: {{ home }}/bin/greeter
    - image: {{ pillar.demo.image }}
    - source: [/usr/bin/greeter, /greeter]
    - mode: '0751'

run it when it has changed:
  cmd.run:
    - name: {{ home }}/bin/greeter
    - onchanges:
      - saltbridge: install the greeter
