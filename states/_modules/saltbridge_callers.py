"""
Fits a function's answer to the part of Salt that asked. Formulas use ``saltbridge``, not this.

``onlyif`` and ``unless`` take any map that is not empty for true. Salt's other signal,
``__context__["retcode"]``, is never reset, and would decide every later condition of the run.
"""

from __future__ import annotations

import inspect
import traceback
from typing import Any

# Salt's functions that call ours, as module and name.
_CONDITION = ("state", "_run_check_function")
_MODULE_RUN = (("functools", "call_function"), ("module", "_legacy_run"))


class _Failure(dict):  # type: ignore[type-arg]
    """False, with its keys left for ``get_return``. Salt's outputters would print it as empty."""

    def __bool__(self) -> bool:
        return False


def fitted(result: dict[str, Any]) -> dict[str, Any]:
    """
    Return a function's result so that its caller reads success as success, and failure as failure.

    CLI Example:

    .. code-block:: bash

        salt '*' saltbridge.ping  # which calls this
    """
    if not result["result"]:
        return _Failure(result) if _caller("saltbridge") == _CONDITION else result
    outcome = result["data"].get("outcome")
    # module.run fails for a false `result` at any depth, such as that of a job which is only shown.
    if isinstance(outcome, dict) and outcome.get("result") is False and _caller("saltbridge") in _MODULE_RUN:
        del outcome["result"]
    return result


def is_condition(module: str) -> bool:
    """
    Say whether the running function of that module is itself an ``onlyif`` or ``unless``.

    CLI Example:

    .. code-block:: bash

        salt '*' kube_node.installed  # which calls this
    """
    return _caller(module) == _CONDITION


def rendering() -> list[str]:
    """
    List the SLS that Salt is rendering, and then those that include it.

    CLI Example:

    .. code-block:: bash

        salt '*' state.apply kube_node  # which calls this
    """
    return [
        frame.f_locals["sls"]
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("salt.state", "render_state")
    ]


def _caller(module: str) -> tuple[str, str] | None:
    """Return the nearest function on the stack that called into the module."""
    inside = False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        path = frame.f_globals.get("__name__", "")
        name = path.rpartition(".")[2]
        if name == module:
            inside = True
        elif inside and not path.startswith("salt.loader."):
            return name, frame.f_code.co_name
    return None
