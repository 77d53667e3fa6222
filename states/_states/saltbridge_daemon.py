"""
The state with which the saltbridge formula ends.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}


def answering(name: str) -> dict[str, Any]:
    """
    Succeed when the daemon answers ``saltbridge.ping``. It never changes anything.

    .. code-block:: yaml

        saltbridge answers:
          saltbridge_daemon.answering
    """
    answer = __salt__["saltbridge.ping"]()
    # In a dry run, the states before this one have not started the daemon.
    result = answer["result"] or (None if __opts__["test"] else False)
    return {"name": name, "result": result, "changes": {}, "comment": answer["comment"]}
