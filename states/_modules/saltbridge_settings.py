"""
What pillar adds to every saltbridge call: default arguments, image rewrites
and registry logins.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __grains__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}

_HUB = "docker.io"
# What pillar.get returns in a slot, a #!py state or a module, in early releases of Salt 3008.
_MASK = "**********"


def arguments(
    fun: str, images: list[str], declared: dict[str, Any], extra: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """
    Return the arguments to send, and any warnings. ``images`` names those that
    hold an image, as in ``files.image``.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.ping  # which calls this
    """
    defaults = _table("defaults")
    warnings = [
        f"saltbridge:defaults:{key} is ignored: it must name a function (`extract`, not `extracted`)"
        for key in defaults
        if f"saltbridge.{key}" not in __salt__
    ]
    # Asked for by itself: defaults in the minion's configuration hide the pillar's from the table.
    args = _table(f"defaults:{fun}")
    args.update((key, value) for key, value in {**declared, **extra}.items() if value is not None)
    for key, value in args.items():
        if _holds_mask(value):
            raise ValueError(
                f'argument "{key}": holds {_MASK}, Salt\'s mask for a pillar value; '
                "outside a template, call pillar.get with unmask=True"
            )
    asked_for = args.get("name")
    for path in images:
        args = _rewritten(args, path.split("."), f'argument "{path.partition(".")[0]}"')
    # The kubelet looks for an image under the name in the pod, which no pillar rewrites.
    if fun == "pull" and args.get("name") != asked_for:
        args.setdefault("alias", asked_for)
    # The daemon's signature policy goes by the names that images have at their origin.
    if "rewrites" in declared and _table("rewrite"):
        args["rewrites"] = _rewrites()
    if "registries" in declared and "registries" not in args:
        args.update(_registry_logins())
    return args, warnings


def rewrite(image: str) -> str:
    """
    Return an image's name after ``saltbridge:rewrite``. The longest prefix
    wins, and matches only whole parts of the name.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge_settings.rewrite calico/node:v3.30.3
    """
    rules = _rewrites()
    if not rules:
        return image
    name = _bare(image)
    if name.startswith(("oci:", "oci-archive:", "docker-archive:")):
        return image
    matches = [
        (len(spelling) - len(prefix), prefix, spelling)
        for spelling in _spellings(name)
        for prefix in rules
        if _has_prefix(spelling, prefix)
    ]
    if not matches:
        return image
    _, prefix, spelling = min(matches)
    # A pinned name comes back rewritten, and a mirror may lie below its own prefix.
    if len(rules[prefix]) > len(prefix) and _has_prefix(spelling, rules[prefix]):
        return image
    return rules[prefix] + spelling[len(prefix) :]


def _rewrites() -> dict[str, str]:
    rules = {}
    for number, (prefix, mirror) in enumerate(_table("rewrite").items(), 1):
        # An entry that is wrong may hold a login, so none is shown.
        if not all(isinstance(side, str) and _bare(side) for side in (prefix, mirror)):
            raise ValueError(
                f"entry {number} of saltbridge:rewrite must map a prefix to a mirror, both as text"
            )
        rules[_bare(prefix)] = _bare(mirror)
    return rules


def get(key: str) -> Any:
    """
    Return what ``config.get`` has for ``saltbridge:KEY``, or None.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge_settings.get defaults:extract
    """
    # config.get parses a key as YAML in each place that lacks it, and most keys are set nowhere.
    name = key.partition(":")[0]
    places = (__opts__, __grains__, __pillar__, __pillar__.get("master"))
    tables = (place.get("saltbridge", {}) for place in places if isinstance(place, Mapping))
    if all(isinstance(table, Mapping) and name not in table for table in tables):
        return None
    return __salt__["config.get"](f"saltbridge:{key}", None)


def _holds_mask(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return any(map(_holds_mask, value))
    return value == _MASK


def _bare(name: str) -> str:
    name = str(__salt__["saltbridge_input.trimmed"](name)).rstrip("/")
    return name[len("docker://") :] if name.startswith("docker://") else name


def _spellings(name: str) -> list[str]:
    short = name[len(_HUB) + 1 :] if name.startswith(f"{_HUB}/") else name
    first, slash, _ = short.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return [name]
    return [name, short, f"{_HUB}/{short}" if slash else f"{_HUB}/library/{short}"]


def _has_prefix(name: str, prefix: str) -> bool:
    rest = name[len(prefix) :]
    # After a host, a colon starts a port, and that makes another registry.
    is_tag = rest.startswith((":", "@")) and "/" not in rest
    return name.startswith(prefix) and (not rest or rest.startswith("/") or is_tag)


def _rewritten(value: Any, path: list[str], where: str) -> Any:
    if isinstance(value, (list, tuple)):
        return [_rewritten(item, path, where) for item in value]
    if not path:
        return rewrite(value) if isinstance(value, str) else value
    if isinstance(value, Mapping) and path[0] in value:
        return {**value, path[0]: _rewritten(value[path[0]], path[1:], where)}
    if isinstance(value, str) and len(path) == 1 and _table("rewrite"):
        return __salt__["saltbridge_input.edited"](value, path[0], rewrite, where)
    return value


def _registry_logins() -> dict[str, Any]:
    logins: dict[str, Any] = {}
    for key in sorted(map(str, __pillar__), key=lambda key: (key != "docker-registries", key)):
        if (key == "docker-registries" or key.endswith("-docker-registries")) and __pillar__[key]:
            if not isinstance(__pillar__[key], Mapping):
                raise ValueError(f"the pillar {key} must map registries to logins")
            logins.update(__pillar__[key])
    return {"registries": logins} if logins else {}


def _table(key: str) -> dict[str, Any]:
    value = get(key) or {}
    if not isinstance(value, Mapping):
        raise ValueError(f"saltbridge:{key} must be a map")
    return dict(value)
