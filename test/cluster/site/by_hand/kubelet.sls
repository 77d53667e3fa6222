copy the kubelet:
  cmd.run:
    - name: docker run --rm --network none -v /var/tmp/out:/out --entrypoint cp {{ pillar.image }} /usr/local/bin/kubelet /out/

/usr/bin/kubelet:
  file.managed:
    - source: /var/tmp/out/kubelet
    - mode: '0755'
    - show_changes: false
    - require:
      - cmd: copy the kubelet

kubelet:
  service.running:
    - watch:
      - file: /usr/bin/kubelet
