"""
The states behind ``salt-run state.orchestrate kube_upgrade``. The runner ``rollout`` does their work.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import salt.loader
import salt.utils.extmods

if TYPE_CHECKING:
    __opts__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}
    __env__ = ""


def finished(name: str) -> dict[str, Any]:
    """
    Bring every targeted node to what the pillar ``kube_upgrade`` asks for.

    .. code-block:: yaml

        kube_upgrade:
          kube_upgrade.finished
    """
    return _through_runner(name, forget=False)


def forgotten(name: str) -> dict[str, Any]:
    """
    Empty the pillar file in which upgrades have saved their overrides.

    .. code-block:: yaml

        saved overrides:
          kube_upgrade.forgotten
    """
    return _through_runner(name, forget=True)


def _through_runner(name: str, forget: bool) -> dict[str, Any]:
    # No execution function syncs runners.
    salt.utils.extmods.sync(__opts__, "runners", saltenv=[str(__env__)])
    runners = salt.loader.runner(__opts__)
    if "rollout.as_state" not in runners:
        comment = "the runner rollout is missing; run `saltbridge export-salt` for the master's file root"
        return {"name": name, "result": False, "changes": {}, "comment": comment}
    pillar = {key: __pillar__.get(key) for key in ("rollout", "kube_upgrade")}
    result: dict[str, Any] = runners["rollout.as_state"](name, pillar, bool(__opts__["test"]), forget)
    return result
