"""A run's settings: where they come from, and what they may be."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from . import policy, values
from .values import PolicyError

ROLES = ("control", "compute")
SLOTS = (
    "stage",
    "first_control",
    "before_drain",
    "certificates",
    "runtime",
    "install",
    "addon_manager",
    "addons",
    "calico_config",
)
# These run on a drained node, in this order.
INSTALLING_SLOTS = ("certificates", "runtime", "calico_config", "install")
DEFAULT_INSTALL = ["kube_node"]
MIGRATION_ARGS = ("upgrader", "config", "lock_ttl", "timeout")

# What says which cluster is meant. Every plan takes these from the pillar kube_upgrade too.
_CLUSTER_KEYS = (*ROLES, "kubeconfig", "context", "timeout")
_COMMON_KEYS = (
    *_CLUSTER_KEYS,
    *("update", "selector", "limit", "simple", "drain", "hooks", "slot_timeout", "pillar"),
    *sorted(policy.KEYS),
)
_OWN_KEYS = {
    "kubernetes": (
        *("overrides", "pull", "images", "pillar_file", "slots", "exclude", "rollouts", "conformance"),
        *("calico_migration", "etcd_snapshot", "ignore_apis", "ignore_flags"),
    ),
    "states": ("sls", "exclude", "slots", "reboot", "reboot_timeout"),
    "reboot": ("slots", "reboot", "reboot_timeout"),
}
PLANS = tuple(_OWN_KEYS)
# These make a run what it is, so they hold until its end whatever pillar says by then.
FIXED_KEYS = (*ROLES, "update", "selector", "limit", "overrides", "pull", "pillar_file", "sls", "reboot")
_DRAIN = dict.fromkeys(
    (
        "ignore_daemonsets",
        "leave_load_balancers",
        "keep_from_autoscaler",
        "wait_for_volumes",
        "note_workloads",
    ),
    True,
)
_SNAPSHOT = {"name": "/var/backups/etcd/rollout.db", "keep": 5}


class Slot(NamedTuple):
    sls: list[str]
    exclude: list[dict[str, str]]
    timeout: float

    def arguments(self, pillar: dict[str, Any]) -> dict[str, Any]:
        return {"mods": ",".join(self.sls), "exclude": self.exclude, "pillar": pillar}


class Settings:
    """Making one checks everything that can be checked without the cluster."""

    def __init__(self, plan: str, merged: Mapping[str, Any]) -> None:
        self.plan, self.merged = plan, merged
        given = {key: value for key, value in merged.items() if value not in (None, "")}
        if "control" not in given:
            raise PolicyError("control is not set: it must target the control nodes")
        self.targets = {role: _target(given[role], role) for role in ROLES if role in given}
        self.update = values.words(given.get("update", list(ROLES)), "update")
        if not self.update or not set(self.update) <= set(ROLES):
            raise PolicyError("update must list control, compute or both")
        self.selector = given.get("selector")
        self.limit = values.words(given.get("limit"), "limit") if "limit" in given else None
        self.simple = values.switch(given.get("simple", False), "simple")
        self.drain = {**_DRAIN, **_map(given.get("drain"), "drain")}
        self.cluster: dict[str, Any] = {key: given[key] for key in ("kubeconfig", "context") if key in given}
        self.timeout = _duration(given, "timeout", "30s")
        self.slot_timeout = _duration(given, "slot_timeout", "1h")
        self.pillar = _map(given.get("pillar"), "pillar")
        self.slots = self._slots(given)
        self.hooks = given.get("hooks")
        self.reboot = _reboot(given.get("reboot", "if_needed" if plan == "states" else True), plan)
        self.reboot_timeout = _duration(given, "reboot_timeout", "15m")
        self._read_upgrade(given)
        self.policy(compute_nodes=1)

    def policy(self, compute_nodes: int) -> policy.Policy:
        return policy.read_policy(self.merged, compute_nodes, control_leads=self.plan == "kubernetes")

    @property
    def not_installed(self) -> list[dict[str, str]]:
        """The exclusions that apply to kube_node."""
        return self.slots["install"].exclude if "install" in self.slots else [{"sls": "*"}]

    def conformance_args(self, moment: str) -> dict[str, Any]:
        return {"name": f"kube_upgrade-{moment}", **self.conformance}

    def _read_upgrade(self, given: Mapping[str, Any]) -> None:
        # A minion checks the overrides, as it does those in its own pillar.
        self.overrides = _map(given.get("overrides"), "overrides")
        self.pull = str(given.get("pull", "always"))
        self.images = values.words(given.get("images"), "images")
        self.pillar_file = values.text(given.get("pillar_file", ""), "pillar_file")
        self.ignore_apis = values.words(given.get("ignore_apis"), "ignore_apis")
        self.ignore_flags = values.words(given.get("ignore_flags"), "ignore_flags")
        self.snapshot = _snapshot(given.get("etcd_snapshot", True))
        self.migration = _migration(given.get("calico_migration"))
        if self.migration is not None and "compute" in given and set(self.update) != set(ROLES):
            raise PolicyError("the Calico migration must reach every node, so update must list both")
        self.conformance = _map(given.get("conformance"), "conformance")
        self.conformance_at = [
            moment
            for moment in ("before", "after")
            if values.switch(self.conformance.pop(moment, False), f"conformance:{moment}")
        ]
        rollouts = [_map(item, "rollouts") for item in values.items(given.get("rollouts"))]
        self.rollouts = rollouts if "rollouts" in given else None

    def _slots(self, given: Mapping[str, Any]) -> dict[str, Slot]:
        if self.plan == "kubernetes":
            wanted = {"install": DEFAULT_INSTALL, **_map(given.get("slots"), "slots", SLOTS)}
        else:
            wanted = {**_map(given.get("slots"), "slots", ("stage", "before_drain")), "sls": given.get("sls")}
        slots = {}
        for name, value in wanted.items():
            key = name if name == "sls" else f"slots:{name}"
            slot = _map(value if isinstance(value, Mapping) else {"sls": value}, key, Slot._fields)
            exclude = _exclusions(given.get("exclude"), "exclude")
            exclude += _exclusions(slot.get("exclude"), f"{key}:exclude")
            if sls := values.words(slot.get("sls", DEFAULT_INSTALL if name == "install" else None), key):
                slots[name] = Slot(sls, exclude, _duration(slot, "timeout", self.slot_timeout))
        if self.plan == "states" and "sls" not in slots:
            raise PolicyError("sls is not set: it must name the states to apply")
        return slots


def check_plan(plan: object) -> str:
    if plan not in PLANS:
        raise PolicyError(f"name a plan: {', '.join(PLANS)}")
    return str(plan)


def merge(plan: str, pillar: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Lay the arguments over the master's pillar. An argument `pillar` may hold settings too."""
    known = (*_COMMON_KEYS, *_OWN_KEYS[plan])
    values.mapping(arguments, f"the plan {plan}", known)
    inline = _map(arguments.get("pillar"), "pillar")
    pillar = overlay(pillar, {key: inline.pop(key) for key in ("rollout", "kube_upgrade") if key in inline})
    every_key = dict.fromkeys(key for keys in (_COMMON_KEYS, *_OWN_KEYS.values()) for key in keys)
    shared = _layer(pillar.get("rollout"), "rollout", (*every_key, *PLANS))
    # `reboot` names a plan as well as a setting, and only a plan's section is a map.
    sections = {name: shared.pop(name) for name in PLANS if isinstance(shared.get(name), Mapping)}
    shared = {key: value for key, value in shared.items() if key in known}
    if plan == "kubernetes":
        layers = [shared, _layer(pillar.get("kube_upgrade"), "kube_upgrade", known)]
    else:
        upgrade = _map(pillar.get("kube_upgrade"), "kube_upgrade")
        layers = [{key: upgrade[key] for key in _CLUSTER_KEYS if key in upgrade}, shared]
    layers += [_layer(sections.get(plan), f"rollout:{plan}", known), {**arguments, "pillar": inline}]
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = overlay(merged, layer)
    return merged


def overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merge as Salt merges pillar: maps are joined, and anything else is replaced."""
    merged = dict(below)
    for key, value in above.items():
        both_maps = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = overlay(merged[key], value) if both_maps else value
    return merged


def _layer(value: object, key: str, known: Collection[str]) -> dict[str, Any]:
    """Keep a null, which unsets what lies below."""
    _map(value, key, known)
    return dict(value) if isinstance(value, Mapping) else {}


def _reboot(value: object, plan: str) -> str:
    word = str(value).strip().lower().replace("-", "_")
    if word in ("if_needed", "auto"):
        return "if_needed"
    if word not in ("always", "never"):
        try:
            word = "always" if values.switch(value, "reboot") else "never"
        except PolicyError:
            raise PolicyError("reboot must be true, false or if_needed") from None
    if (plan, word) == ("reboot", "never"):
        raise PolicyError("reboot must be true or if_needed in the plan reboot")
    return word


def _snapshot(value: object) -> dict[str, Any] | None:
    if isinstance(value, str) and value.startswith("/"):
        value = {"name": value}
    if isinstance(value, Mapping):
        return {**_SNAPSHOT, **_map(value, "etcd_snapshot")}
    return _SNAPSHOT if values.switch(value, "etcd_snapshot, unless it is a path or a map,") else None


def _migration(value: object) -> dict[str, Any] | None:
    known = (*MIGRATION_ARGS, "enabled", "image", "source", "source_hash", "ignore_v3_data")
    given = _map(value if isinstance(value, Mapping) else {"enabled": value}, "calico_migration", known)
    return given if values.switch(given.pop("enabled", bool(given)), "calico_migration:enabled") else None


def _exclusions(value: object, key: str) -> list[dict[str, str]]:
    """Salt would ignore one that it cannot read, and apply the states."""
    rules = []
    for item in values.items(value):
        rule = _map(item if isinstance(item, Mapping) else {"sls": item}, key, ("sls", "id"))
        for kind, names in rule.items():
            rules += [{kind: name} for name in values.words([names] if kind == "id" else names, key)]
    return rules


def _target(value: object, key: str) -> str | list[str]:
    return value.strip() if isinstance(value, str) else values.words(value, key)


def _duration(given: Mapping[str, Any], key: str, default: object) -> float:
    seconds = values.seconds(given.get(key, default), key)
    if not seconds:
        raise PolicyError(f"{key} must be more than 0")
    return seconds


def _map(value: object, key: str, known: Collection[str] | None = None) -> dict[str, Any]:
    if value in (None, ""):
        return {}
    if not isinstance(value, Mapping):
        raise PolicyError(f"{key} must be a map")
    return values.mapping(value, key, value if known is None else known)
