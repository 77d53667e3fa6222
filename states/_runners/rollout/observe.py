"""Turns the answers of survey_nodes and cluster_health into what the scheduler takes."""

from __future__ import annotations

import urllib.parse
from collections.abc import Mapping
from typing import Any

from . import quorum
from .progress import Progress
from .quorum import Peer
from .schedule import Budget, Observed, Outage


def observed(
    progress: Progress, survey: Mapping[str, Any], health: Mapping[str, Any], owner: str
) -> Observed:
    """``survey`` and ``health`` are the two answers' data, and ``owner`` is that of a rollout's cordons."""
    servers = [
        Peer(each["url"], each["node"] or "", each["ready"]) for each in survey.get("api_servers") or []
    ]
    members = (health.get("etcd") or {}).get("members") or []
    hosts = _control_hosts(progress, survey["nodes"])
    voters = [_voter(member, hosts) for member in members if not member["learner"]]
    out = _ailing(progress, health, servers, voters)
    for name, node in survey["out"].items():
        if node["cordon_owner"] == owner:
            out[name] = Outage("left cordoned by a rollout", curable=True, ready=node["ready"])
        elif not node["ready"]:
            # A kubelet that talks to its own API server goes silent with that server's member of etcd.
            out[name] = out.get(name, Outage("", curable=True))._replace(reason="not Ready", ready=False)
        else:
            out.setdefault(name, Outage("cordoned", curable=False))
    failed = _checks(health, "failed")
    return Observed(
        unhealthy="; ".join(failed.values()),
        out=out,
        blocked={name: "; ".join(reasons) for name, reasons in survey["blocked"].items()},
        pods={name: node["budgets"] for name, node in survey["nodes"].items()},
        budgets={name: Budget(each["allowed"], each["whole"]) for name, each in survey["budgets"].items()},
        missing=set(survey["missing"]),
        services=[service for service in (quorum.etcd(voters), quorum.api(servers)) if service.peers],
        quorum_unknown=f"etcd cannot be asked: {failed['etcd']}" if "etcd" in failed and not voters else "",
        skipped_checks=_checks(health, "skipped"),
    )


def _checks(health: Mapping[str, Any], status: str) -> dict[str, str]:
    return {name: check["detail"] for name, check in health["checks"].items() if check["status"] == status}


def _ailing(
    progress: Progress, health: Mapping[str, Any], servers: list[Peer], voters: list[Peer]
) -> dict[str, Outage]:
    """Find the nodes that may be Ready, and are still what keeps the cluster from being healthy."""
    reasons = {name: f"it {fault}" for name, fault in _faults(health, "nodes").items()}
    names = sorted((member.name for member in progress.controls), key=len, reverse=True)
    for pod, fault in _faults(health, "control_plane").items():
        if name := next((name for name in names if pod.endswith(f"-{name}")), None):
            reasons[name] = f"{pod} {fault}"
    reasons.update({peer.node: "its API server is down" for peer in servers if peer.node and not peer.up})
    out = {name: Outage(reason, curable=True) for name, reason in reasons.items()}
    lost = Outage("its member of etcd is down", curable=True, lost_member=True)
    return {**out, **{peer.node: lost for peer in voters if peer.node and not peer.up}}


def _faults(health: Mapping[str, Any], check: str) -> Mapping[str, str]:
    return (health.get(check) or {}).get("faults") or {}


def _control_hosts(progress: Progress, nodes: Mapping[str, Any]) -> dict[str, str]:
    """Map the names and addresses that belong to exactly one control node to that node."""
    hosts: dict[str, str] = {}
    for member in progress.controls:
        for word in {member.minion, member.name, *nodes.get(member.name, {}).get("addresses", [])}:
            hosts[word] = "" if word in hosts else member.name
    return hosts


def _voter(member: Mapping[str, Any], hosts: Mapping[str, str]) -> Peer:
    host = urllib.parse.urlsplit(member.get("endpoint") or "").hostname or ""
    return Peer(member["name"], hosts.get(member["name"]) or hosts.get(host, ""), member["healthy"])
