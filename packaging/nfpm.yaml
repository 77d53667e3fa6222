# `make dist` sets the variables.
name: saltbridge
version: ${VERSION}
arch: ${GOARCH}
section: admin
maintainer: The saltbridge project
license: Apache-2.0
description: |
  Salt's helper daemon for container hosts
  Copies files out of images, runs containers and pods to completion, restarts
  the kubelet, drains nodes, and checks and migrates Calico.
contents:
  - {src: "${BINARY}", dst: /usr/bin/saltbridge, expand: true, file_info: {mode: 0755}}
  - {src: formulas/saltbridge/files/saltbridge.service, dst: /usr/lib/systemd/system/saltbridge.service, file_info: {mode: 0644}}
  - {src: formulas/saltbridge/files/saltbridge.socket, dst: /usr/lib/systemd/system/saltbridge.socket, file_info: {mode: 0644}}
  - {src: packaging/completion.bash, dst: /usr/share/bash-completion/completions/saltbridge, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/doc/saltbridge/LICENSE, file_info: {mode: 0644}}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
