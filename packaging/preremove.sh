#!/bin/sh
set -e
# Not on an upgrade, during which the socket holds callers. The state folder
# stays: it has the receipts, and the copies that a rollback needs.
case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac
command -v systemctl >/dev/null || exit 0

if [ -d /run/systemd/system ]; then
	systemctl stop saltbridge.socket saltbridge.service
fi
systemctl disable saltbridge.service
