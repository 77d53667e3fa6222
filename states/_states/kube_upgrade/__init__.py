"""
The rolling upgrade behind ``salt-run state.orchestrate kube_upgrade``.

It is one state rather than a chain of ``salt.state``, because what each step
does depends on what the steps before it found.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from salt.exceptions import SaltInvocationError

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}


def finished(name: str) -> dict[str, Any]:
    """
    Bring every targeted node to what the pillar ``kube_upgrade`` asks for.

    .. code-block:: yaml

        kube_upgrade:
          kube_upgrade.finished
    """
    # Salt 3008 registers a package only after running this file, so these cannot be at the top.
    from . import fleet, report, rollout, saved, settings

    minions = fleet.Fleet(__opts__["conf_file"])
    record = report.Report(minions.announce)
    try:
        wanted = settings.read(__pillar__.get("kube_upgrade"), __salt__["kube_images.checked"])
        minions.timeout = wanted.timeout
        with saved.SavedOverrides(wanted.pillar_file, __opts__) as file:
            rollout.run(wanted, minions, file, record, test=bool(__opts__["test"]))
    except (report.UpgradeError, SaltInvocationError) as error:
        return record.result(name, str(error))
    finally:
        minions.close()
    return record.result(name, test=bool(__opts__["test"]))


def forgotten(name: str) -> dict[str, Any]:
    """
    Empty the pillar file in which upgrades have saved their overrides.

    .. code-block:: yaml

        saved overrides:
          kube_upgrade.forgotten
    """
    from . import report, saved

    record = report.Report(lambda _: None)
    try:
        with saved.SavedOverrides(
            (__pillar__.get("kube_upgrade") or {}).get("pillar_file"), __opts__
        ) as file:
            if file.fleet or file.nodes:
                file.check_writable()
                record.changes["forgotten"] = {"fleet": file.fleet, "nodes": file.nodes}
                if not __opts__["test"]:
                    file.clear()
    except report.UpgradeError as error:
        return record.result(name, str(error))
    return record.result(name, test=bool(__opts__["test"]))
