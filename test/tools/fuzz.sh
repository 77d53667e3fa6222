#!/bin/sh
# Usage: fuzz.sh TIME
# Go fuzzes one target at a time.
set -eu
grep -rEo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]+' saltbridge | while IFS=': ' read -r file _ target; do
	echo "== $target in ${file%/*}"
	go test -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 1x "./${file%/*}"
done
