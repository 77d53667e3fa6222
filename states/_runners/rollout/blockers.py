"""Reasons of the operator's own for which a node must not start. One that cannot be asked blocks."""

from __future__ import annotations

import http.client
import json
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import values
from .values import PolicyError

_ANSWER_TIME = 10
_MOST_NAMED = 10


@dataclass(frozen=True)
class Alerts:
    """Blocks every node while Prometheus has a firing alert."""

    url: str
    # Expressions for the whole name of an alert.
    only: tuple[str, ...]
    ignore: tuple[str, ...]
    token_file: str | None
    ca_file: str | None

    def objection(self) -> str:
        try:
            names = self._firing()
        except _UnaskedError as error:
            return f"Prometheus at {self.url} cannot be asked: {error}"
        counted = sorted(
            name for name in names if _matches(self.only, name) and not _matches(self.ignore, name)
        )
        if len(counted) > _MOST_NAMED:
            counted[_MOST_NAMED:] = [f"and {len(counted) - _MOST_NAMED} more"]
        return f"alerts are firing: {', '.join(counted)}" if counted else ""

    def _firing(self) -> set[str]:
        request = urllib.request.Request(f"{self.url}/api/v1/alerts")
        if self.token_file:
            request.add_unredirected_header("Authorization", f"Bearer {_token(self.token_file)}")
        try:
            trust = ssl.create_default_context(cafile=self.ca_file) if self.url.startswith("https:") else None
        except OSError:
            raise _UnaskedError(f"{self.ca_file} cannot be read as a certificate") from None
        try:
            with urllib.request.urlopen(request, timeout=_ANSWER_TIME, context=trust) as response:
                alerts = json.load(response)["data"]["alerts"]
            return {alert["labels"]["alertname"] for alert in alerts if alert["state"] == "firing"}
        except urllib.error.HTTPError as error:
            raise _UnaskedError(f"it answers with the status {error.code}") from None
        except OSError as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise _UnaskedError(getattr(cause, "strerror", None) or "it gives no answer") from None
        except (ValueError, LookupError, TypeError, http.client.HTTPException):
            raise _UnaskedError("its answer is not a list of alerts") from None


class _UnaskedError(Exception):
    pass


def _token(path: str) -> str:
    try:
        token = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError):
        raise _UnaskedError(f"{path} cannot be read") from None
    if not re.fullmatch(r"[!-~]+", token):
        raise _UnaskedError(f"{path} must hold a token and nothing else")
    return token


def _matches(patterns: tuple[str, ...], name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in patterns)


@dataclass(frozen=True)
class Function:
    """Blocks while a Salt function's answer is true, or with ``blocks_if: false`` while it is false."""

    name: str
    args: list[Any] = field(repr=False)
    kwargs: dict[str, Any] = field(repr=False)
    # Where it runs. None stands for the node that is about to start.
    minion: str | None
    blocks_if: bool

    def objection(self, ask: Callable[..., Any], minion: str) -> str:
        # Neither the answer nor the failure is quoted, since either may repeat the arguments.
        try:
            answer = ask(minion, self.name, self.args, self.kwargs)
        except Exception:
            return f"{self.name} fails on {minion}, or gives no answer"
        if isinstance(answer, Mapping) and "result" in answer:
            answer = answer["result"]
        if bool(answer) != self.blocks_if:
            return ""
        return f"{self.name} is {'true' if answer else 'false'} on {minion}"


@dataclass
class Blockers:
    # These two are arguments of survey_nodes, which finds the nodes that they block.
    pods: list[dict[str, Any]] = field(default_factory=list)
    annotations: list[str] = field(default_factory=list)
    alerts: list[Alerts] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)

    def against_all(self, ask: Callable[..., Any]) -> str:
        """Say why no node may start, or return nothing."""
        objections = [alerts.objection() for alerts in self.alerts]
        objections += [each.objection(ask, each.minion) for each in self.functions if each.minion]
        return "; ".join(filter(None, objections))

    def against(self, ask: Callable[..., Any], minion: str) -> str:
        """Say why a function keeps this node from starting, or return nothing."""
        objections = [each.objection(ask, minion) for each in self.functions if not each.minion]
        return "; ".join(filter(None, objections))


_KEYS = {
    "pods": ("pods", "namespace"),
    "annotation": ("annotation",),
    "prometheus": ("prometheus", "alerts", "ignore", "token_file", "ca_file"),
    "function": ("function", "args", "kwargs", "minion", "blocks_if"),
}


def read_blockers(value: object) -> Blockers:
    blockers = Blockers()
    for item in values.items(value):
        kinds = [kind for kind in _KEYS if isinstance(item, Mapping) and item.get(kind)]
        if len(kinds) != 1:
            raise PolicyError(f"blockers: each must be a map that sets exactly one of {', '.join(_KEYS)}")
        given = values.mapping(item, f"blockers:{kinds[0]}", _KEYS[kinds[0]])
        if "pods" in given:
            blockers.pods.append({"selector": given.pop("pods"), **given})
        elif "annotation" in given:
            blockers.annotations.append(values.text(given["annotation"], "blockers:annotation"))
        elif "prometheus" in given:
            blockers.alerts.append(_alerts(given))
        else:
            blockers.functions.append(_function(given))
    return blockers


def _alerts(given: Mapping[str, Any]) -> Alerts:
    url = values.text(given["prometheus"], "blockers:prometheus").rstrip("/")
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s@?#]*)?", url):
        raise PolicyError(
            "blockers:prometheus must be an http:// or https:// URL without a password or a query; "
            "put a token into the file that token_file names"
        )
    files = {
        key: values.text(given[key], f"blockers:{key}") for key in ("token_file", "ca_file") if key in given
    }
    if not all(path.startswith("/") for path in files.values()):
        raise PolicyError("blockers: token_file and ca_file must be absolute paths on the master")
    only = _patterns(given.get("alerts"), "blockers:alerts") or (".*",)
    # These two fire all the time by design, unless they are asked for.
    always_firing = [] if "alerts" in given else ["Watchdog", "InfoInhibitor"]
    ignore = (*_patterns(given.get("ignore"), "blockers:ignore"), *always_firing)
    return Alerts(url, only, ignore, files.get("token_file"), files.get("ca_file"))


def _patterns(value: object, key: str) -> tuple[str, ...]:
    patterns = tuple(values.words(value, key))
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error:
            raise PolicyError(f"{key} must list names of alerts, or regular expressions for them") from None
    return patterns


def _function(given: Mapping[str, Any]) -> Function:
    name, kwargs = values.text(given["function"], "blockers:function"), given.get("kwargs", {})
    if not re.fullmatch(r"\w+\.\w+", name):
        raise PolicyError(
            "blockers:function must be a name such as file.file_exists; its arguments go in args"
        )
    if not isinstance(kwargs, Mapping):
        raise PolicyError("blockers:kwargs must be a map")
    minion = str(given["minion"]).strip() if "minion" in given else None
    blocks_if = values.switch(given.get("blocks_if", True), "blockers:blocks_if")
    return Function(name, values.items(given.get("args")), dict(kwargs), minion, blocks_if)
