#!/bin/sh
# Usage: release.sh COMMIT DIR
# Builds an earlier release from this repository's history, for the upgrade test.
set -eu
commit=$1 dir=$2

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
	echo "cannot build the release $commit, so the upgrade test will be skipped: this is not a full clone" >&2
	exit 0
fi
rm -rf "$dir"
mkdir -p "$dir"
git archive --prefix source/ "$commit" | tar -x -C "$dir"
go build -C "$dir/source" -ldflags "-s -w -X main.version=$commit" -o ../saltbridge ./cmd/saltbridge
