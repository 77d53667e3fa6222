"""The pillar ``kube_upgrade``, checked."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from .report import UpgradeError

ROLES = ("control", "compute")
SLOTS = (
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


class Slot(NamedTuple):
    sls: list[str]
    exclude: list[dict[str, str]]


class Settings(NamedTuple):
    targets: dict[str, str | list[str]]
    update: list[str]
    overrides: dict[str, str]
    pull: str
    images: list[str]
    pillar_file: str | None
    at_once: str
    simple: bool
    drain: dict[str, Any]
    cluster: dict[str, Any]
    timeout: int
    slots: dict[str, Slot]
    rollouts: list[dict[str, Any]] | None
    migration: dict[str, Any] | None
    conformance_at: list[str]
    conformance: dict[str, Any]

    @property
    def not_installed(self) -> list[dict[str, str]]:
        """The exclusions that apply to kube_node."""
        return self.slots["install"].exclude if "install" in self.slots else [{"sls": "*"}]

    def conformance_args(self, moment: str) -> dict[str, Any]:
        return {"name": f"kube_upgrade-{moment}", **self.cluster, **self.conformance}

    def wave_size(self, nodes: int) -> int:
        if self.at_once.endswith("%"):
            return max(1, nodes * int(self.at_once[:-1]) // 100)
        return int(self.at_once)


_KEYS = (
    *ROLES,
    *("update", "overrides", "pull", "images", "pillar_file", "at_once", "simple", "drain", "kubeconfig"),
    *("context", "timeout", "slots", "exclude", "rollouts", "calico_migration", "conformance"),
)


def read(pillar: object, check_overrides: Callable[[object, str], dict[str, str]]) -> Settings:
    given = _map(pillar, "", _KEYS)
    if "control" not in given:
        raise UpgradeError("kube_upgrade:control is not set: it must target the control nodes")
    update = _words(given.get("update", list(ROLES)), "update")
    if not update or not set(update) <= set(ROLES):
        raise UpgradeError("kube_upgrade:update must list control, compute or both")
    migration = _migration(given.get("calico_migration"))
    if migration is not None and "compute" in given and set(update) != set(ROLES):
        raise UpgradeError(
            "the Calico migration must reach every node, so kube_upgrade:update must list both"
        )
    conformance = _map(given.get("conformance"), "conformance")
    moments = [
        key for key in ("before", "after") if _switch(conformance.pop(key, False), f"conformance:{key}")
    ]
    rollouts = given.get("rollouts")
    return Settings(
        targets={role: _target(given[role], role) for role in ROLES if role in given},
        update=update,
        overrides=check_overrides(given.get("overrides"), "kube_upgrade:overrides"),
        pull=str(given.get("pull", "always")),
        images=_words(given.get("images"), "images"),
        pillar_file=given.get("pillar_file"),
        at_once=_matching(given.get("at_once", 1), r"[1-9]\d*%?", "at_once", "a number or a percentage"),
        simple=_switch(given.get("simple", False), "simple"),
        drain={"ignore_daemonsets": True, **_map(given.get("drain"), "drain")},
        cluster={key: given[key] for key in ("kubeconfig", "context") if key in given},
        timeout=_seconds(given.get("timeout", 30)),
        slots=_slots(given),
        rollouts=None if rollouts is None else [_map(item, "rollouts") for item in _list(rollouts)],
        migration=migration,
        conformance_at=moments,
        conformance=conformance,
    )


def _migration(value: object) -> dict[str, Any] | None:
    known = (*MIGRATION_ARGS, "enabled", "image", "source", "source_hash", "ignore_v3_data")
    given = _map(value if isinstance(value, Mapping) else {"enabled": value}, "calico_migration", known)
    return given if _switch(given.pop("enabled", bool(given)), "calico_migration:enabled") else None


def _slots(given: Mapping[str, Any]) -> dict[str, Slot]:
    slots = {}
    for name, value in {"install": DEFAULT_INSTALL, **_map(given.get("slots"), "slots", SLOTS)}.items():
        slot = _map(value if isinstance(value, Mapping) else {"sls": value}, f"slots:{name}", Slot._fields)
        exclude = _exclusions(given.get("exclude"), "exclude")
        exclude += _exclusions(slot.get("exclude"), f"slots:{name}:exclude")
        if sls := _words(slot.get("sls", DEFAULT_INSTALL if name == "install" else None), f"slots:{name}"):
            slots[name] = Slot(sls, exclude)
    return slots


def _exclusions(value: object, key: str) -> list[dict[str, str]]:
    """Salt would ignore one that it cannot read, and apply the states."""
    rules = []
    for item in _list(value):
        for kind, names in _map(
            item if isinstance(item, Mapping) else {"sls": item}, key, ("sls", "id")
        ).items():
            rules += [{kind: name} for name in _words([names] if kind == "id" else names, key)]
    return rules


def _target(value: object, key: str) -> str | list[str]:
    return value.strip() if isinstance(value, str) else _words(value, key)


def _map(value: object, key: str, known: Collection[str] | None = None) -> dict[str, Any]:
    """Empty and null values count as not set."""
    where = f"kube_upgrade:{key}".rstrip(":")
    if not isinstance(value, Mapping):
        if value in (None, ""):
            return {}
        raise UpgradeError(f"{where} must be a map")
    for name in value:
        if known is not None and name not in known:
            # Without a space after its colon, YAML makes `password:secret` one key.
            shown = re.sub(r"(?s)[^\w.-].*", "...", str(name)[:64])
            raise UpgradeError(f"{where} has the unknown key {shown}; the keys are {', '.join(known)}")
    return {name: item for name, item in value.items() if item not in (None, "")}


def _list(value: object) -> list[Any]:
    if isinstance(value, str):
        return value.split(",")
    return list(value) if isinstance(value, (list, tuple)) else [] if value is None else [value]


def _words(value: object, key: str) -> list[str]:
    if not all(isinstance(word, str) for word in _list(value)):
        raise UpgradeError(f"kube_upgrade:{key} must be text or a list of text")
    return [word.strip() for word in _list(value) if word.strip()]


def _switch(value: object, key: str) -> bool:
    word = _matching(value, "true|yes|on|1|false|no|off|0", key, "true or false")
    return word in ("true", "yes", "on", "1")


def _seconds(value: object) -> int:
    text = _matching(value, r"[1-9]\d*[sm]?", "timeout", "seconds, or minutes as in 2m")
    return int(text.rstrip("sm")) * (60 if text.endswith("m") else 1)


def _matching(value: object, pattern: str, key: str, wanted: str) -> str:
    text = str(value).strip().lower()
    if not re.fullmatch(pattern, text):
        raise UpgradeError(f"kube_upgrade:{key} must be {wanted}")
    return text
