"""
The daemon's version, the container runtime and the node's name.

They come from a file that the daemon keeps, so one that is away or hangs costs nothing.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __opts__: dict[str, Any] = {}

_FORMAT = 1
_DEFAULT_SOCKET = "/run/saltbridge/saltbridge.sock"
_DEFAULT_FILE = "/var/lib/saltbridge/grains.json"


def saltbridge(grains: Mapping[str, Any]) -> dict[str, str]:
    """
    Return the grains. Their names are flat, since ``config.get`` finds settings below ``saltbridge``.
    """
    socket = _socket(grains)
    path = f"{socket}.grains"
    # /run is empty until the daemon has started, which at a boot may be after the minion.
    if socket == _DEFAULT_SOCKET and not os.path.lexists(path):
        path = _DEFAULT_FILE
    try:
        with open(path, encoding="utf-8") as file:
            stored = json.load(file)
    except (OSError, ValueError):
        return {}
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        return {}
    return {f"saltbridge_{key}": stored[key] for key in ("version", "runtime", "node") if key in stored}


def _socket(grains: Mapping[str, Any]) -> str:
    for source in (__opts__, __opts__.get("grains"), grains, __opts__.get("pillar")):
        settings = (source or {}).get("saltbridge")
        if isinstance(settings, Mapping) and settings.get("socket"):
            return str(settings["socket"]).strip()
    return _DEFAULT_SOCKET
