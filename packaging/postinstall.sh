#!/bin/sh
set -e
command -v systemctl >/dev/null || exit 0

# An upgrade respects an operator who disabled the service. dpkg names the old
# version as $2; rpm counts the installed versions in $1.
case "$1:${2:-}" in
configure: | 1:) restart=restart && systemctl enable saltbridge.service ;;
*) restart=try-restart ;;
esac

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	# A failure here would leave the package manager stuck for everything else.
	systemctl "$restart" saltbridge.service || echo "saltbridge did not start; see journalctl -u saltbridge" >&2
fi
