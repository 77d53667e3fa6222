#!/bin/sh
# Usage: containerd.sh VERSION DIR
# Builds containerd, its shim and ctr of one release, such as 2.4.2, into DIR.
set -eu
version=$1
mkdir -p "$2"
dir=$(cd "$2" && pwd -P)

# containerd comes last, since make takes it as the sign that all is there.
for program in ctr containerd-shim-runc-v2 containerd; do
	CGO_ENABLED=0 GOBIN=$dir go install -tags no_btrfs,no_devmapper,no_zfs -ldflags '-s -w' \
		"github.com/containerd/containerd/v2/cmd/$program@v$version"
done
