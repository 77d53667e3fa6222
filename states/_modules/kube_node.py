"""
What the kube_node formula installs and runs on this minion, according to pillar.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from typing import TYPE_CHECKING, Any

from salt.exceptions import CommandExecutionError, SaltInvocationError

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}
    __grains__: dict[str, Any] = {}

_SECTIONS = ("files", "tools", "kubelet", "calico_node", "calico_health", "hooks", "redirects")
_SECRETS = ("auth", "secret_environment", "stdin")
_OWNER = "kube_node:"
_CNI = "/opt/cni/bin"
_PROGRAM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "")
# For each file: its part of the formula, its image, its folder, and where images keep it.
_FILES = {
    "hyperkube": ("binaries", "hyperkube", "/usr/bin", [""]),
    "kubelet": ("binaries", "kubelet", "/usr/bin", _PROGRAM_FOLDERS),
    "kubectl": ("binaries", "kubectl", "/usr/bin", _PROGRAM_FOLDERS),
    "kubeadm": ("binaries", "kubeadm", "/usr/bin", _PROGRAM_FOLDERS),
    "calicoctl": ("calico", "calico_calicoctl", "/usr/bin", ["/usr/bin", ""]),
    "birdcl": ("calico", "calico", "/usr/bin", ["/bin", "/usr/bin"]),
    "calico": ("calico", "calico_cni", _CNI, [_CNI, "/usr/bin"]),
    "calico-ipam": ("calico", "calico_cni", _CNI, [_CNI, "/usr/bin"]),
}
_KUBELET_FILES = (
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/systemd/system/kubelet.service",
    "/etc/systemd/system/kubelet.service.d",
)
_CALICO_NODE_FILES = (
    "/etc/calico/network-environment",
    "/etc/systemd/system/calico-node.service",
    "/etc/systemd/system/calico-node.service.d",
)


def images(overrides: Mapping[str, Any] | None = None) -> dict[str, dict[str, str]]:
    """
    Show each effective image, and ``kubernetes_version``: its ``value``, its
    ``origin`` in pillar, and the ``mirror`` that ``saltbridge:rewrite`` sends it to.

    overrides
        Show what they would be after an upgrade with these overrides.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.images
    """
    wanted = __salt__["kube_images.checked"](overrides, "overrides")
    found: dict[str, dict[str, str]] = __salt__["kube_images.effective"](__pillar__, wanted)
    for key, value in _under_way(overrides).get("values", {}).items():
        found[key] = {"value": value, "origin": "kept by a rollout that has not finished this node"}
    for path, image in _other_images():
        if isinstance(image, str) and (value := __salt__["saltbridge_input.trimmed"](image)):
            found[":".join(path)] = {
                "value": value,
                "origin": ":".join(("kube_node", *path, "image")),
            }
    for key, entry in found.items():
        if key != "kubernetes_version":
            mirror = __salt__["saltbridge_settings.rewrite"](entry["value"])
            if mirror != entry["value"]:
                entry["mirror"] = mirror
    return found


def plan(overrides: Mapping[str, Any] | None = None, **published: Any) -> dict[str, Any]:
    """
    Show the arguments of every state in the formula. What is left alone is None.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.plan
    """
    # Salt gives `published` only to a job, whose result is printed and kept. The formula needs the secrets.
    return dict(_masked(_plan(overrides))) if "__pub_fun" in published else _plan(overrides)


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if isinstance(value, Mapping):
        return {key: "[hidden]" if key in _SECRETS else _masked(item) for key, item in value.items()}
    return value


def _plan(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    __salt__["kube_images.refuse_unknown"]("kube_node", _section(), _SECTIONS)
    values = {key: entry["value"] for key, entry in images(overrides).items()}
    legacy = __salt__["kube_images.legacy"](__pillar__)
    files = _files(values, legacy)

    kubelet = {"name": "kubelet", **_restart_on("kubelet", _KUBELET_FILES)}
    hyperkube = files.get("hyperkube") if "kubelet" not in files else None
    optional = {
        "version": values.get("kubernetes_version"),
        "node": legacy["node"],
        "api_server_moves": bool(hyperkube) and legacy["master"],
    }
    kubelet.update({key: value for key, value in optional.items() if value})
    calico_node = {"name": "calico-node", **_restart_on("calico_node", _CALICO_NODE_FILES)}
    has_calico = "kubernetes_calico_image" in values
    linked = "hyperkube" in files and "kubectl" not in files and not _is_off("files", "kubectl")
    archive = (
        legacy["cni_archive"] if "cni_plugins" not in files and not _is_off("files", "cni_plugins") else None
    )
    return {
        "noservices": _noservices(),
        "deferred": (__pillar__.get("kube_upgrade") or {}).get("deferred") or [],
        "files": files,
        "held": list(_under_way(overrides).get("files", [])),
        "kubectl_link": files["hyperkube"]["args"]["name"] if linked else None,
        "cni_archive": dict(archive) if archive and archive.get("source") else None,
        "kubelet": _unit("kubelet", kubelet, "kubelet" in files or bool(hyperkube)),
        "calico_node": _unit("calico_node", calico_node, legacy["calico_unit"]),
        "calico_health": _unit("calico_health", {"name": "calico"}, legacy["calico_unit"]),
        "hooks": {name: _section("hooks", name) for name in _section("hooks")},
        "redirects": {name: _section("redirects", name) for name in _section("redirects")},
        # An upgrade also restarts a kubelet and checks a Calico that something else installs.
        "upgrade": {
            "kubelet": {**kubelet, **_switched("kubelet")},
            "calico_health": _unit("calico_health", {"name": "calico"}, has_calico or legacy["calico_unit"]),
        },
    }


def installed() -> list[str]:
    """
    List the files that the formula has installed, whatever pillar says now.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.installed
    """
    if _noservices():
        return []
    inventory = __salt__["saltbridge.inventory"]()
    if not inventory["result"]:
        if __salt__["saltbridge_callers.is_condition"]("kube_node"):
            return []
        raise CommandExecutionError(inventory["comment"])
    return sorted(
        path
        for path, file in inventory["data"]["files"].items()
        if not os.path.isdir(path) and all(owner.startswith(_OWNER) for owner in file["owners"] or [""])
    )


def override_of(file: str) -> str | None:
    """
    Return the key of the override that names a file's image, if it has one.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.override_of calicoctl
    """
    return f"kubernetes_{_FILES[file][1]}_image" if file in _FILES else None


def _under_way(overrides: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """
    Return what a rollout has fixed for a highstate on this node: `values`, and `files` to leave alone.

    The node keeps what it has until its turn. But states that the rollout has
    already applied get its values, as they may be unable to go back.
    """
    slot = __pillar__.get("kube_upgrade") or {}
    saved = (__pillar__.get("saltbridge") or {}).get("saved") or {}
    if overrides is not None or (slot.get("role") and not slot.get("restoring")):
        return {}
    moved = {} if slot.get("restoring") else saved.get("moved") or {}
    for sls in __salt__["saltbridge_callers.rendering"]() if moved else []:
        for applied in moved.values():
            if any(fnmatch(sls, pattern) for pattern in applied["sls"]):
                return {"values": applied["overrides"]}
    return saved.get("held") or {}


def _other_images() -> Iterator[tuple[tuple[str, ...], object]]:
    """Yield the images that have no override, each after its place in the pillar kube_node."""
    yield ("files", "cni_plugins"), _switched("files", "cni_plugins").get("image")
    for folder in _section("tools"):
        tools = _section("tools", folder)
        yield ("tools", folder), tools.get("image")
        for number, tool in enumerate(tools.get("tools") or []):
            if isinstance(tool, Mapping):
                yield ("tools", folder, "tools", str(number)), tool.get("image")
    for name in _section("hooks"):
        yield ("hooks", name, "container"), _container_image("hooks", name, "container")


def _container_image(*path: str) -> object:
    text = _value(*path)
    if not isinstance(text, str):
        return _section(*path).get("image")
    try:
        return __salt__["saltbridge_input.value_of"](text, "image", ":".join(("kube_node", *path)))
    except ValueError as error:
        raise SaltInvocationError(str(error)) from None


def _files(values: Mapping[str, str], legacy: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    __salt__["kube_images.refuse_unknown"]("kube_node:files", _section("files"), (*_FILES, "cni_plugins"))
    files = {}

    def add(label: str, part: str, function: str, args: dict[str, Any]) -> None:
        files[label] = {"part": part, "function": function, "args": {**args, "owner": _OWNER + label}}

    for label, (part, image, folder, sources) in _FILES.items():
        key, changed = f"kubernetes_{image}_image", _switched("files", label)
        if "image" in changed:
            raise SaltInvocationError(
                f"kube_node:files:{label} cannot name an image; set saltbridge:overrides:{key}"
            )
        if key in values and not _is_off("files", label):
            mode = "0755" if sources is _PROGRAM_FOLDERS else "0751"
            args = {
                "name": f"{folder}/{label}",
                "source": [f"{place}/{label}" for place in sources],
                "mode": mode,
            }
            add(label, part, "extract", {**args, **changed, "image": values[key]})

    plugins = {"name": _CNI, "source": _CNI, "exclude": ["calico", "calico-ipam"], "mode": "0755"}
    if legacy["early_layout"] and not legacy["cni_archive"]:
        plugins["image"] = values.get("kubernetes_hyperkube_image", "")
    plugins.update(_switched("files", "cni_plugins"))
    if plugins.get("image") and not _is_off("files", "cni_plugins"):
        add("cni_plugins", "cni", "extract", {**plugins, "name": _real_folder(plugins["name"])})

    for folder in _section("tools"):
        add(folder, "binaries", "install_tools", {**_section("tools", folder), "name": _real_folder(folder)})
    return files


def _real_folder(name: Any) -> Any:
    """A state would replace a link, and so hide what other owners keep in the folder."""
    path = __salt__["saltbridge_input.trimmed"](name).rstrip("/")
    return os.path.realpath(path) if os.path.islink(path) and os.path.isdir(path) else name


def _unit(key: str, defaults: dict[str, Any], by_default: bool) -> dict[str, Any] | None:
    wanted = by_default if _value(key) in (None, "") else not _is_off(key)
    return {**defaults, **_switched(key)} if wanted else None


def _noservices() -> bool:
    grain = __grains__.get("noservices")
    return bool(grain) and not __salt__["kube_images.is_off"](grain)


def _restart_on(key: str, paths: tuple[str, ...]) -> dict[str, Any]:
    """A file that is not there yet may come from an earlier state of this run."""
    if "restart_on" in _switched(key):
        return {}
    return {"restart_on": list(filter(os.path.exists, paths)), "restart_on_optional": list(paths)}


def _value(*path: str) -> Any:
    return _section(*path[:-1]).get(path[-1])


def _is_off(*path: str) -> bool:
    return bool(__salt__["kube_images.is_off"](_value(*path)))


def _switched(*path: str) -> dict[str, Any]:
    """Return the arguments under a key that may also be just true or false."""
    return _section(*path) if __salt__["saltbridge_input.boolean"](_value(*path)) is None else {}


def _section(*path: str) -> dict[str, Any]:
    value = (_value(*path) if path else __pillar__.get("kube_node")) or {}
    if not isinstance(value, Mapping):
        raise SaltInvocationError(f"{':'.join(('kube_node', *path))} must be a map")
    return dict(value)
