"""
The state with which the saltbridge formula ends.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}


def answering(name: str, restart_on: Sequence[str] = ()) -> dict[str, Any]:
    """
    Succeed when the daemon answers ``saltbridge.ping``, and runs the binary that is installed.

    name
        Its unit.

    restart_on
        Files that it reads as it starts. It is restarted if one was written since.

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
    pid = answer["data"]["pid"]
    stale = "its binary" if _is_replaced(pid) else _written_since_start(pid, restart_on)
    if not stale:
        return outcome(True, answer["comment"])
    # A run that ended between the install and the restart has left nothing for a watch to see.
    if __opts__["test"]:
        return outcome(None, f"{name} would be restarted: {stale} was replaced.", restarted=True)
    __salt__["service.restart"](name)
    answer = __salt__["saltbridge.ping"]()
    if answer["result"] and _is_replaced(answer["data"]["pid"]):
        return outcome(False, f"the daemon that answers runs a replaced binary, and is not {name}")
    return outcome(answer["result"], answer["comment"], restarted=True)


def _written_since_start(pid: int, paths: Sequence[str]) -> str | None:
    # The start time is field 22 in proc_pid_stat(5), and so the 20th after the program's name.
    ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME) - (ticks + 1) / os.sysconf("SC_CLK_TCK")
    present = filter(os.path.exists, paths)
    return next((path for path in present if 0 <= time.time() - os.stat(path).st_ctime < uptime), None)


def _is_replaced(pid: int) -> bool:
    return os.readlink(f"/proc/{pid}/exe").endswith(" (deleted)")
