"""
Reads images from pillar. Formulas use ``kube_node``, not this.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from salt.exceptions import SaltInvocationError

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}

_VERSION = "kubernetes_version"
_LONGEST_KEY = 64
# Where salt-formula-kubernetes keeps each override: its later layout, then its earlier one.
_PLACES = {
    "kubernetes_hyperkube_image": ["common:hyperkube:image"],
    "kubernetes_pause_image": ["common:hyperkube:pause_image"],
    "kubernetes_calico_image": ["{role}:network:calico:image", "{role}:network:image"],
    "kubernetes_calico_calicoctl_image": [
        "{role}:network:calico:calicoctl_image",
        "{role}:network:calicoctl:image",
    ],
    "kubernetes_calico_cni_image": ["{role}:network:calico:cni_image", "{role}:network:cni:image"],
    "kubernetes_calico_kube_controllers_image": ["{role}:network:calico:kube_controllers_image"],
    "kubernetes_kubelet_image": [],
    "kubernetes_kubectl_image": [],
    "kubernetes_kubeadm_image": [],
    _VERSION: [],
}


def checked(overrides: object, where: str) -> dict[str, str]:
    """
    Return the overrides that are set, or fail for the first that is wrong.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.images  # which calls this
    """
    if not overrides:
        return {}
    if not isinstance(overrides, Mapping):
        raise SaltInvocationError(f"{where} must be a map")
    refuse_unknown(where, overrides, _PLACES)
    values = {key: _text(value, f"{where}:{key}") for key, value in overrides.items()}
    if values.get(_VERSION) and not re.fullmatch(r"v?\d+\.\d+(\.\d+([-+][\w.+-]+)?)?", values[_VERSION]):
        raise SaltInvocationError(f"{where}:{_VERSION} must be a version such as '1.34' or 'v1.34.3'")
    return {key: value for key, value in values.items() if value}


def refuse_unknown(where: str, given: Iterable[object], known: Collection[str]) -> None:
    """
    Fail for the first key that is not known.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.plan  # which calls this
    """
    for key in given:
        if key not in known:
            # Without a space after its colon, YAML makes `password:secret` one key.
            word = re.split(r"[^\w.-]", str(key))[0][:_LONGEST_KEY]
            shown = word if word == str(key) else f"{word}..."
            raise SaltInvocationError(f"{where} has the unknown key {shown}; the keys are {', '.join(known)}")


def effective(pillar: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """
    Return the ``value`` and ``origin`` of each override key that has a value.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.images  # which calls this
    """
    found = {}
    for key in _PLACES:
        for value, origin in _inherited(pillar, key):
            if value:
                found[key] = {"value": value, "origin": origin}
                break
    saved = _at(pillar, "saltbridge:saved:overrides") or {}
    for key, value in checked(_at(pillar, "saltbridge:overrides"), "saltbridge:overrides").items():
        note = ", saved by kube_upgrade" if saved.get(key) == value else ""
        found[key] = {"value": value, "origin": f"saltbridge:overrides:{key}{note}"}
    for key, value in overrides.items():
        found[key] = {"value": value, "origin": f"kube_upgrade:overrides:{key}"}
    return found


def legacy(pillar: Mapping[str, Any]) -> dict[str, Any]:
    """
    Return what else a salt-formula-kubernetes pillar says about this node.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.plan  # which calls this
    """
    roles, calico_roles = _roles(pillar), _calico_roles(pillar)
    names = (_at(pillar, f"kubernetes:{role}:host:name") for role in roles)
    units = (
        _at(pillar, f"kubernetes:{role}:network{key}:systemd")
        for role in calico_roles
        for key in (":calico", "")
    )
    return {
        "master": "master" in roles,
        "node": next((str(name) for name in names if name), None),
        "early_layout": any(_is_early(pillar, role) for role in roles),
        "calico_unit": bool(calico_roles) and not any(map(is_off, units)),
        "cni_archive": _at(pillar, "kubernetes:common:cni:plugins") if roles else None,
    }


def is_off(value: object) -> bool:
    """
    Say whether a switch is turned off. One that is not set is not.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.plan  # which calls this
    """
    return __salt__["saltbridge_input.boolean"](value) is False


def _inherited(pillar: Mapping[str, Any], key: str) -> list[tuple[str, str]]:
    if "calico" in key:
        roles = _calico_roles(pillar)
    else:
        in_use = _roles(pillar) or not any(_at(pillar, f"kubernetes:{role}") for role in ("pool", "master"))
        roles = [""] if in_use else []
    paths = [f"kubernetes:{place.format(role=role)}" for role in roles for place in _PLACES[key]]
    candidates = [(_text(_at(pillar, path), path), path) for path in paths]
    if key == "kubernetes_calico_image" and any(_is_early(pillar, role) for role in roles):
        candidates.append(("calico/node", "the default of salt-formula-kubernetes"))
    return candidates


def _roles(pillar: Mapping[str, Any]) -> list[str]:
    return [
        role
        for role in ("pool", "master")
        if _at(pillar, f"kubernetes:{role}") and not is_off(_at(pillar, f"kubernetes:{role}:enabled"))
    ]


def _calico_roles(pillar: Mapping[str, Any]) -> list[str]:
    def uses_calico(role: str) -> bool:
        network = f"kubernetes:{role}:network"
        if _at(pillar, f"{network}:calico"):
            return not is_off(_at(pillar, f"{network}:calico:enabled"))
        return _is_early(pillar, role) and _at(pillar, f"{network}:engine") in (None, "calico")

    return [role for role in _roles(pillar) if uses_calico(role)]


def _is_early(pillar: Mapping[str, Any], role: str) -> bool:
    return any(
        _at(pillar, f"kubernetes:{role}:network:{key}") for key in ("engine", "image", "calicoctl", "cni")
    )


def _at(tree: Any, path: str) -> Any:
    for key in path.split(":"):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def _text(value: object, where: str) -> str:
    if isinstance(value, (int, float)):
        raise SaltInvocationError(f"{where} must be text, and YAML read it as {value!r}; quote it")
    if value is not None and not isinstance(value, str):
        # A map or a list may hold a login, so it is not shown.
        raise SaltInvocationError(f"{where} must be text, and YAML read it as something else; quote it")
    return str(__salt__["saltbridge_input.trimmed"](value or ""))
