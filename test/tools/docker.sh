#!/bin/sh
# Usage: docker.sh VERSION DIR
# Builds dockerd into DIR. VERSION is that of Moby's Go module, such as 2.0.0-beta.15 for Docker 29.5.
set -eu
mkdir -p "$2"
dir=$(cd "$2" && pwd -P)

CGO_ENABLED=0 GOBIN=$dir go install -tags exclude_graphdriver_btrfs,exclude_graphdriver_zfs -ldflags '-s -w' \
	"github.com/moby/moby/v2/cmd/dockerd@v$1"
