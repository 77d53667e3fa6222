"""
A node's side of every plan of ``salt-run rollout``, which is the only caller.
"""

from __future__ import annotations

import socket
import time
from collections.abc import Mapping
from fnmatch import fnmatch
from typing import TYPE_CHECKING, Any

import salt.pillar
import salt.utils.args
from salt.exceptions import CommandExecutionError, SaltInvocationError

if TYPE_CHECKING:
    __salt__: dict[str, Any] = {}
    __opts__: dict[str, Any] = {}
    __pillar__: dict[str, Any] = {}
    __grains__: dict[str, Any] = {}

_POLL_SECONDS = 0.2
# Leave to call `steps` must not be leave to call anything.
_STEP_MODULES = ("saltbridge", "kube_upgrade_journal", "rollout_node")
_STAGING = {"extracted": "extract", "tools_installed": "install_tools"}


def identify(refresh: bool = False) -> dict[str, Any]:
    """
    Return this minion's name in Kubernetes, and the arguments that find its kubelet, if it has one.
    With ``refresh``, a minion whose pillar is stale fetches it instead, and answers ``refreshed``.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.plan reboot  # which calls this
    """
    if refresh and _fresh_pillar() != dict(__pillar__):
        __salt__["saltutil.refresh_pillar"](wait=True)
        return {**_answer({}), "refreshed": True}
    _succeeded(__salt__["saltbridge.ping"]())
    given = for_function(__salt__["kube_node.plan"]({})["upgrade"]["kubelet"])
    # Only wrong arguments fail: the rollout may be what mends the rest.
    result = __salt__["saltbridge.ensure_kubelet"](**{**given, "version": None}, test=True)
    if result.get("code") == "bad_argument":
        raise CommandExecutionError(f"the pillar kube_node does not suit ensure_kubelet: {result['comment']}")
    name = result["data"].get("node") or given.get("node") or socket.gethostname()
    kubelet = {key: value for key, value in given.items() if key != "version"}
    return _answer(
        {"node": str(name).lower(), "kubelet": None if result.get("code") == "not_found" else kubelet}
    )


def steps(calls: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """
    Call functions in turn until one fails, and return each one's answer with its ``seconds``.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start reboot  # which calls this
    """
    if unknown := [name for name, _ in calls if name.partition(".")[0] not in _STEP_MODULES]:
        raise SaltInvocationError(f"{unknown[0]} is no step of a rollout")
    answers = []
    for name, args in calls:
        began = time.monotonic()
        try:
            answer = dict(__salt__[name](**args))
        except (CommandExecutionError, SaltInvocationError) as error:
            answer = {"result": False, "changes": {}, "comment": str(error)}
        answers.append({**answer, "seconds": time.monotonic() - began})
        if answer["result"] is not True:
            break
    return _answer(answers)


def download(slots: list[dict[str, Any]]) -> dict[str, Any]:
    """
    Fetch the packages and images that these states install, and list what could not be fetched yet.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start states sls=kernel  # which calls this
    """
    missed = []
    for state in (state for slot in slots for state in _states_of(slot)):
        try:
            if state["state"] == "pkg" and state["fun"] in ("installed", "latest"):
                _download_packages(state)
            elif state["state"] == "saltbridge" and state["fun"] in _STAGING:
                # A dry run fills the cache.
                _succeeded(__salt__[f"saltbridge.{_STAGING[state['fun']]}"](**for_function(state), test=True))
        except CommandExecutionError:
            # An earlier state may be what adds the repository, or the login.
            missed.append(state["__id__"])
    return _answer(missed)


def await_state_runs(seconds: float = 3600) -> dict[str, Any]:
    """
    Return when no states are running, or fail after so many seconds.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.start states sls=kernel  # which calls this
    """
    return _await_jobs(["state.*"], seconds)


def await_idle(seconds: float) -> dict[str, Any]:
    """
    Return when nothing that a rollout may have begun here is going on. ``rebooting`` says so of a reboot.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.abort  # which calls this
    """
    _await_jobs(["state.*", "rollout_node.steps"], seconds)
    return _answer({"rebooting": bool(_unfinished("reboot"))})


def cancel_drains(nodes: list[str]) -> dict[str, Any]:
    """
    Stop this daemon's drains of these nodes, which outlive the run that asked for them.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.abort  # which calls this
    """
    for job in _unfinished("drain"):
        if job["name"] in nodes:
            _succeeded(__salt__["saltbridge.cancel"](job["id"]))
    return _answer({})


def for_function(args: Mapping[str, Any] | None) -> dict[str, Any]:
    """
    Drop the keys, such as ``retry``, that only a state takes.

    CLI Example:

    .. code-block:: bash

        salt-run rollout.plan kubernetes  # which calls this
    """
    import salt.state

    own = salt.state.STATE_INTERNAL_KEYWORDS
    return {key: value for key, value in (args or {}).items() if key not in own and not key.startswith("__")}


def _fresh_pillar() -> dict[str, Any]:
    compiler = salt.pillar.get_pillar(
        __opts__, dict(__grains__), __opts__["id"], __opts__["saltenv"], pillarenv=__opts__.get("pillarenv")
    )
    return dict(compiler.compile_pillar())


def _await_jobs(patterns: list[str], seconds: float) -> dict[str, Any]:
    deadline = time.monotonic() + seconds
    while jobs := [job for pattern in patterns for job in __salt__["saltutil.is_running"](pattern)]:
        if time.monotonic() >= deadline:
            raise CommandExecutionError(
                f"{jobs[0]['fun']} (job {jobs[0]['jid']}) has not ended in {seconds:.0f}s"
            )
        time.sleep(_POLL_SECONDS)
    return _answer({})


def _unfinished(function: str) -> list[dict[str, Any]]:
    jobs = _succeeded(__salt__["saltbridge.jobs"]())["data"]["jobs"]
    return [job for job in jobs if job["function"] == function and job["status"] in ("queued", "running")]


def _states_of(slot: Mapping[str, Any]) -> list[dict[str, Any]]:
    states = __salt__["state.show_low_sls"](slot["mods"], pillar=slot["pillar"], queue=False, concurrent=True)
    return [
        state
        for state in states
        # The files of kube_node are staged without its states, and an error is shown when the slot runs.
        if isinstance(state, dict)
        and not state["__sls__"].startswith("kube_node.")
        and not any(
            rule.get("id") == state["__id__"] or fnmatch(state["__sls__"], rule.get("sls", ""))
            for rule in slot["exclude"]
        )
    ]


def _download_packages(state: Mapping[str, Any]) -> None:
    install = __salt__["pkg.install"]
    # A package manager without this argument would ignore it, and install.
    if "downloadonly" not in salt.utils.args.get_function_argspec(install).args or state.get("sources"):
        raise CommandExecutionError("it cannot be downloaded ahead")
    version = state.get("version")
    named = {state["name"]: str(version)} if version not in (None, "latest") else state["name"]
    more = {key: state[key] for key in ("fromrepo", "skip_verify", "install_recommends") if key in state}
    install(
        pkgs=state.get("pkgs") or [named],
        refresh=state.get("refresh") is not False,
        downloadonly=True,
        **more,
    )


def _succeeded(result: dict[str, Any]) -> dict[str, Any]:
    if not result["result"]:
        raise CommandExecutionError(result["comment"])
    return result


def _answer(data: object) -> dict[str, Any]:
    return {"result": True, "changes": {}, "comment": "", "data": data}
