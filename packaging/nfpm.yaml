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
  - {src: "bin/share/man/man1/*", dst: /usr/share/man/man1/, file_info: {mode: 0644}}
  - {src: "bin/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/, file_info: {mode: 0644}}
  - {src: "bin/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/, file_info: {mode: 0644}}
  # Debian's zsh and Fedora's look in different folders.
  - {src: "bin/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, packager: deb, file_info: {mode: 0644}}
  - {src: "bin/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, packager: rpm, file_info: {mode: 0644}}
  - {src: packaging/alerts.yml, dst: /usr/share/doc/saltbridge/alerts.yml, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/doc/saltbridge/LICENSE, file_info: {mode: 0644}}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
