#!/bin/sh
# Prints a version that dpkg and rpm order correctly: a tag, or the last tag
# followed by the number of commits since and the commit.
if described=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
	echo "$described" | sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/'
elif count=$(git rev-list --count HEAD 2>/dev/null); then
	echo "0.0.0+$count.g$(git rev-parse --short HEAD)"
else
	echo 0.0.0
fi
