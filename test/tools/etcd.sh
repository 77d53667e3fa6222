#!/bin/sh
# Usage: etcd.sh VERSION DIR
# Builds etcd, etcdctl and etcdutl of one release, such as 3.5.21, into DIR.
set -eu
version=$1
mkdir -p "$2"
dir=$(cd "$2" && pwd -P)

# `go install` refuses etcd's modules for their replace lines, so they are built as dependencies.
module=$(mktemp -d)
trap 'rm -rf "$module"' EXIT
cd "$module"
go mod init etcd 2>/dev/null
for part in server etcdctl etcdutl; do
	go mod edit -require "go.etcd.io/etcd/$part/v3@v$version"
done

build() {
	CGO_ENABLED=0 go build -mod=mod -ldflags '-s -w' -o "$dir/$1" "go.etcd.io/etcd/$2/v3"
}

build etcdctl etcdctl
build etcdutl etcdutl
# This comes last, since make takes it as the sign that all is there.
build etcd server
