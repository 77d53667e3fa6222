#!/bin/sh
# Fetches the Kubernetes programs that the tests run into DIR, from conda-forge.
set -eu

dir=${1:?usage: kubernetes.sh DIR}
mkdir -p "$dir"
dir=$(cd "$dir" && pwd -P)

# fetch FOLDER PACKAGE... does nothing when FOLDER already holds exactly these packages.
fetch() {
	prefix=$dir/$1
	shift
	[ "$(cat "$prefix/.packages" 2>/dev/null)" = "$*" ] && return
	if ! command -v micromamba >/dev/null; then
		echo "cannot fetch Kubernetes, so its suites will be skipped: micromamba is not installed" >&2
		exit 0
	fi
	rm -rf "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
	echo "$*" >"$prefix/.packages"
}

fetch kubernetes-1.34 kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 crane
fetch kubernetes-1.33 kubernetes-server=1.33.4 kubernetes-node=1.33.4
fetch cosign-3 cosign=3.0
fetch coredns coredns=1.8.4
fetch kubectl-1.33 kubernetes-client=1.33.4
fetch oras oras=1.2.3
# It is large, and only the tests marked full use it.
case ${PYTEST_ADDOPTS:-} in *--full*) fetch podman-5 podman=5.8 ;; esac
