"""The settings that say when a node may start."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import values
from .blockers import Blockers, read_blockers
from .values import PolicyError
from .windows import Window, read_windows

KEYS = frozenset(
    {
        *("at_once", "tolerate", "gate_timeout", "max_failures", "allow_downtime", "zone_label"),
        *("canary", "soak", "pause_after_canary", "windows", "timezone", "blockers", "health"),
    }
)
ZONE_LABEL = "topology.kubernetes.io/zone"
_HEALTH_KEYS = (
    *("checks", "namespaces", "api_servers"),
    *("endpoints", "ca_file", "cert_file", "key_file", "manifest_dir"),
)


@dataclass(frozen=True)
class Policy:
    at_once: int = 1
    # Minion ids, and whatever cluster_health can tolerate.
    tolerate: frozenset[str] = frozenset()
    gate_timeout: float = 600
    max_failures: int = 0
    # Lets a control node go although etcd, or the set of API servers, is too small ever to spare it.
    allow_downtime: bool = False
    zone_label: str = ZONE_LABEL
    canary: int = 0
    soak: float = 0
    pause_after_canary: bool = False
    windows: tuple[Window, ...] = ()
    blockers: Blockers = field(default_factory=Blockers)
    # More arguments of cluster_health.
    health: Mapping[str, Any] = field(default_factory=dict)
    # No compute node goes before the control nodes, not even one that is down, as the version skew requires.
    control_leads: bool = False


def read_policy(settings: Mapping[str, Any], compute_nodes: int, *, control_leads: bool) -> Policy:
    """Read the settings that KEYS names. Percentages are of the compute nodes."""
    given = {key: value for key, value in settings.items() if key in KEYS and value not in (None, "")}
    at_once = values.count(given.get("at_once", 1), "at_once", compute_nodes)
    gate_timeout = values.seconds(given.get("gate_timeout", "10m"), "gate_timeout")
    if not at_once or not gate_timeout:
        raise PolicyError(f"{'gate_timeout' if at_once else 'at_once'} must be more than 0")
    zone_label = settings.get("zone_label")
    if zone_label is None or zone_label is True:
        zone_label = ZONE_LABEL
    canary, soak, pause = _canary(given, compute_nodes)
    return Policy(
        at_once=at_once,
        tolerate=frozenset(values.words(given.get("tolerate"), "tolerate")),
        gate_timeout=gate_timeout,
        max_failures=values.count(given.get("max_failures", 0), "max_failures", compute_nodes),
        allow_downtime=values.switch(given.get("allow_downtime", False), "allow_downtime"),
        zone_label=values.text(zone_label or "", "zone_label"),
        canary=canary,
        soak=soak,
        pause_after_canary=pause,
        windows=read_windows(given.get("windows"), given.get("timezone")),
        blockers=read_blockers(given.get("blockers")),
        health=values.mapping(given.get("health", {}), "health", _HEALTH_KEYS),
        control_leads=control_leads,
    )


def _canary(given: Mapping[str, Any], compute_nodes: int) -> tuple[int, float, bool]:
    canary = given.get("canary")
    if isinstance(canary, Mapping):
        inner = {"nodes": 1, **values.mapping(canary, "canary", ("nodes", "soak", "pause"))}
    else:
        inner = {} if canary is None else {"nodes": int(canary) if isinstance(canary, bool) else canary}
    soak = values.seconds(inner.get("soak", given.get("soak", 0)), "soak")
    pause = values.switch(inner.get("pause", given.get("pause_after_canary", False)), "pause_after_canary")
    # A soak or a pause alone implies one canary.
    return values.count(inner.get("nodes", int(bool(soak or pause))), "canary", compute_nodes), soak, pause
