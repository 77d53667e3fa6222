#!/bin/sh
set -e
# Not on an upgrade, during which the socket holds callers. The state folder
# stays: it has the receipts, and the copies that a rollback needs.
case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

# A runtime that requires such a hook would not start after the next boot.
callers=$(grep -ls '^ExecStart=/usr/bin/saltbridge .* --local' /etc/systemd/system/*.service) || true
if [ -n "$callers" ]; then
	printf 'These hooks call saltbridge at boot. Remove them first, with remove_hook or remove_redirect:\n%s\n' "$callers" >&2
	exit 1
fi
command -v systemctl >/dev/null || exit 0

if [ -d /run/systemd/system ]; then
	systemctl stop saltbridge.socket saltbridge.service
fi
# Minions must not be targeted by a daemon that they lack.
rm -f /var/lib/saltbridge/grains.json
systemctl disable saltbridge.service
