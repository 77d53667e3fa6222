"""
Takes a change through a Kubernetes cluster, node by node.

The plans are ``kubernetes``, ``states`` and ``reboot``. Their settings come from the master's
pillar ``rollout``, for the first also from ``kube_upgrade``, and from the arguments.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .commands import Commands

    __opts__: dict[str, Any] = {}
    __context__: dict[str, Any] = {}

    # People at a terminal get text, unless they ask for another output.
    _Answer = dict[str, Any] | str

__func_alias__ = {"list_": "list"}


def plan(plan: str | None = None, **settings: Any) -> _Answer:
    """
    Check everything that can be checked beforehand, and say what a run would do.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.plan kubernetes
    """
    return _serve(lambda commands: commands.plan(plan, _own(settings)))


def start(plan: str | None = None, detach: bool = False, test: bool = False, **settings: Any) -> _Answer:
    """
    Start a run, and follow it to its end.

    detach
        Return the run's id, and let it go on in the background.

    test
        Do what ``rollout.plan`` does.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start states control='ctl*' compute='cmp*' update=[compute] sls=kernel at_once=2
    """
    return _serve(lambda commands: commands.start(plan, _own(settings), detach, test), judged=True)


def status(id: str | None = None) -> _Answer:
    """
    Show a run, by default the latest.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.status
    """
    return _serve(lambda commands: commands.status(id))


def pause(id: str | None = None) -> _Answer:
    """
    Let the nodes in progress finish and return to service, and start no other.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.pause
    """
    return _serve(lambda commands: commands.pause(id))


def resume(id: str | None = None, detach: bool = False, **settings: Any) -> _Answer:
    """
    Carry on with a run that is paused or has failed. Settings such as ``tolerate`` may be changed.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.resume tolerate=cmp7
    """
    return _serve(lambda commands: commands.resume(id, _own(settings), detach), judged=True)


def abort(id: str | None = None) -> _Answer:
    """
    End a run for good, and say what is still cordoned.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.abort
    """
    return _serve(lambda commands: commands.abort(id))


def list_() -> _Answer:
    """
    List the stored runs, newest first.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.list
    """
    return _serve(lambda commands: commands.list())


def as_state(name: str, settings: Any, test: bool, forget: bool = False) -> dict[str, Any]:
    """
    Serve the states of ``kube_upgrade``, which are the only callers.

    CLI Example:

    .. code-block:: bash

        salt-run state.orchestrate kube_upgrade  # which calls this
    """
    commands = _commands(lambda _: None)
    return commands.forget(name, settings, test) if forget else commands.orchestrate(name, settings, test)


def _commands(show: Callable[[str], None]) -> Commands:
    # Salt 3008 registers a package only after running this file, so these cannot be at the top.
    from .commands import Commands
    from .fleet import SaltFleet

    opts = dict(__opts__)
    return Commands(opts, lambda: SaltFleet(opts), show)


def _serve(command: Callable[[Commands], dict[str, Any]], judged: bool = False) -> _Answer:
    """With `judged`, a run that has not succeeded fails the command."""
    import salt.output

    from . import tables
    from .errors import RolloutError
    from .values import PolicyError

    at_terminal = str(__opts__.get("fun")).startswith("rollout.") and not __opts__.get("async")
    try:
        answer = command(_commands(_show if at_terminal else lambda _: None))
        if judged and answer.get("state") in ("failed", "aborted"):
            answer["retcode"] = 1
    except (RolloutError, PolicyError) as error:
        answer = {"error": str(error), "retcode": 1}
    except SystemExit:
        # Salt's handler of Ctrl-C and SIGTERM exits with 0.
        raise SystemExit(1) from None
    # salt-run takes its exit status from the answer, and other callers look in the context.
    __context__["retcode"] = answer.get("retcode", 0)
    if not at_terminal or __opts__.get("output") or __opts__.get("quiet"):
        return answer
    if "retcode" not in answer:
        return tables.describe(answer)
    # Only a map can carry an exit status, and Salt prints whatever is returned.
    salt.output.display_output(tables.describe(answer), "txt", dict(__opts__))
    return {"data": {"retcode": answer["retcode"]}, "outputter": "txt"}


def _show(line: str) -> None:
    # A terminal that has gone is no reason to stop half way through a node.
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def _own(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if not key.startswith("__")}
