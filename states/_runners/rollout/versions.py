"""Kubernetes' version-skew policy, applied to where a rollout is going."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .errors import RolloutError


def minor(version: str) -> int:
    found = re.match(r"v?1\.(\d+)", version)
    if not found:
        raise RolloutError(f"cannot read {version!r} as a version of Kubernetes 1")
    return int(found[1])


def matches(actual: str, wanted: str) -> bool:
    return bool(re.match(re.escape(wanted.lstrip("v")) + r"($|[.+-])", actual.lstrip("v")))


def of_kubelet(explicit: str | None, image: str | None, replaced: bool) -> str | None:
    """Return the version that a kubelet must come back with, or None if it keeps its own."""
    tag = re.search(r":v?((?<=v)1\.\d+\.\d+|1\.\d\d(?:\.\d+)?)(?!\d)[^/@]*(@|$)", image or "")
    tagged = tag[1] if tag else None
    if explicit and tagged and not (matches(explicit, tagged) or matches(tagged, explicit)):
        raise RolloutError(f"kubernetes_version is {explicit}, but the kubelet's image is {image}")
    if replaced and not (explicit or tagged):
        raise RolloutError(
            f"cannot tell the version of {image} from its tag; set the override kubernetes_version"
        )
    # A vendor's build may report another patch level than its tag.
    return explicit or (tagged and f"1.{minor(tagged)}")


def check_skew(server: str, control: list[str], kubelets: Mapping[str, tuple[str, str]]) -> int:
    """
    Return the minor version that the control plane will have.

    `control` holds the versions that control nodes are going to, and `kubelets`
    each minion's version now and afterwards.
    """
    target = max(map(minor, [server, *control]))
    if target > minor(server) + 1:
        raise RolloutError(
            f"the API server is {server}, and cannot skip a minor version on its way to 1.{target}"
        )
    problems = []
    for minion, versions in kubelets.items():
        for version in dict.fromkeys(versions):
            allowed = 3 if minor(version) >= 25 else 2
            if minor(version) > target:
                problems.append(
                    f"{minion}: kubelet {version} would be newer than the control plane, 1.{target}"
                )
            elif minor(version) < target - allowed:
                problems.append(
                    f"{minion}: kubelet {version} would be more than {allowed} minor versions "
                    f"behind the control plane, 1.{target}"
                )
    if problems:
        raise RolloutError("\n".join(problems))
    return target
