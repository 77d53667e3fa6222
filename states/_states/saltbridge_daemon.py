"""
The state with which the saltbridge formula ends.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}


def answering(name: str) -> dict[str, Any]:
    """
    Succeed when the daemon answers ``saltbridge.ping``, and runs the binary that is installed.

    name
        Its unit.

    .. code-block:: yaml

        saltbridge.service:
          saltbridge_daemon.answering
    """

    def outcome(result: bool | None, comment: str, **changes: bool) -> dict[str, Any]:
        return {"name": name, "result": result, "changes": changes, "comment": comment}

    answer = __salt__["saltbridge.ping"]()
    if not answer["result"]:
        # In a dry run, the states before this one have not started the daemon.
        return outcome(None if __opts__["test"] else False, answer["comment"])
    if not _is_replaced(answer["data"]["pid"]):
        return outcome(True, answer["comment"])
    # A run that ended between the install and the restart has left nothing for a watch to see.
    if __opts__["test"]:
        return outcome(None, f"{name} would be restarted: its binary was replaced.", restarted=True)
    __salt__["service.restart"](name)
    answer = __salt__["saltbridge.ping"]()
    if answer["result"] and _is_replaced(answer["data"]["pid"]):
        return outcome(False, f"the daemon that answers runs a replaced binary, and is not {name}")
    return outcome(answer["result"], answer["comment"], restarted=True)


def _is_replaced(pid: int) -> bool:
    return os.readlink(f"/proc/{pid}/exe").endswith(" (deleted)")
