import contextlib
import socket
import threading

import pytest

from rig.contract import check_contract
from rig.netns import Namespace
from rig.process import wait_until

DESTINATION = "198.51.100.254"
HOOK = "saltbridge-redirect-proxy.service"
MATCH = f"-d {DESTINATION}/32 -i cali+ -p tcp -m tcp --dport 80"


def rules(host):
    return [
        f"{backend} {line}"
        for backend in ("nft", "legacy")
        for line in host.sh(f"iptables-{backend}-save").splitlines()
        if line.startswith("-A PREROUTING")
    ]


@contextlib.contextmanager
def pod_and_proxy(host, address=None):
    """Yields a function that says whether a pod's connection to the destination reaches the proxy."""
    with Namespace() as pod:
        host.netns.connect("203.0.113.1/30", pod, "203.0.113.2/30", name="cali12ab")
        pod.ip("route", "add", DESTINATION, "via", "203.0.113.1")
        with host.netns.entered():
            proxy = socket.create_server((address or host.address, 8181), backlog=4096)
        proxy.settimeout(10)

        def redirected(patience=10):
            with pod.entered(), socket.socket() as connection:
                connection.settimeout(patience)
                if connection.connect_ex((DESTINATION, 80)) != 0:
                    return False
                proxy.accept()[0].close()
                return True

        with proxy:
            yield redirected
        host.netns.ip("link", "delete", "cali12ab")


@pytest.fixture(autouse=True)
def no_rules(host, client):
    yield
    client.ok("remove_redirect", "proxy")
    host.sh("iptables-nft -t nat -F PREROUTING; iptables-legacy -t nat -F PREROUTING")


def add(client, name="proxy", **args):
    return client.ok("add_redirect", name, **{"destination": DESTINATION, **args})


def test_the_legacy_table_is_not_created_by_looking(host, client):
    before = host.sh("cat /proc/net/ip_tables_names")
    assert add(client).data["backend"] == "nft"
    assert host.sh("cat /proc/net/ip_tables_names") == before


@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_contract_and_a_real_connection(host, client, backend):
    def observe():
        return rules(host), host.unit(HOOK, "LoadState")

    with pod_and_proxy(host) as redirected:
        check_contract(client, "add_redirect", "proxy", observe, destination=DESTINATION, backend=backend)
        host.sh("systemctl stop saltbridge.service")
        tag = '-m comment --comment "saltbridge:proxy"'
        assert rules(host) == [
            f"{backend} -A PREROUTING {MATCH} {tag} -j DNAT --to-destination {host.address}:8181"
        ]
        assert redirected()
        check_contract(client, "remove_redirect", "proxy", observe)
        assert observe() == ([], "not-found")
        assert not redirected(patience=0.3)


@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_a_change_leaves_no_moment_without_a_rule(host, client, backend):
    other = "-m comment --comment 'not \"saltbridge:proxy\"' -j ACCEPT"
    host.sh(f"iptables-{backend} -t nat -A PREROUTING -d 198.51.100.7 {other}")
    untouched = rules(host)
    add(client, backend=backend)
    outcomes, done = [], threading.Event()
    with pod_and_proxy(host) as redirected:

        def connect():
            # Patience ends before TCP would send its first packet again.
            while not done.wait(0.002):
                outcomes.append(redirected(patience=0.9))

        thread = threading.Thread(target=connect)
        thread.start()
        try:
            for interface in "cali12ab", "cal+", "+", "cali+":
                assert "rules" in add(client, interface=interface, backend=backend, persist=False).changes
                assert len(rules(host)) == 2
        finally:
            done.set()
            thread.join()
    assert outcomes and all(outcomes)
    assert rules(host)[1:] == untouched


@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_drift_is_repaired(host, client, backend):
    iptables = f"iptables-{backend} -t nat"
    add(client, backend=backend)
    [ours] = rules(host)
    foreign = f"{MATCH} -j DNAT --to-destination 198.51.100.9:1"
    for drift in "-F PREROUTING", ours.split(" ", 1)[1], f"-I PREROUTING {foreign}":
        host.sh(f"{iptables} {drift}")
        assert "rules" in add(client, backend=backend).changes
        assert rules(host)[0] == ours and rules(host).count(ours) == 1
    assert rules(host) == [ours, f"{backend} -A PREROUTING {foreign}"]


def test_moves_between_back_ends(host, client):
    for backend in "legacy", "nft":
        add(client, backend=backend)
        assert [rule.split()[0] for rule in rules(host)] == [backend]


def test_a_crash_during_the_hooks_run_loses_no_change(host, client, crash_daemon):
    hold = f"/etc/systemd/system/{HOOK}.d/hold.conf"
    host.write(hold, "[Service]\nExecStartPre=/bin/sh -c 'until [ -e /run/go ]; do sleep 0.02; done'\n")
    pending = client.begin("add_redirect", "proxy", destination=DESTINATION)
    pending.wait_for_progress("still running")
    crash_daemon()
    host.write("/run/go", "")
    wait_until(lambda: host.unit(HOOK, "ActiveState") == "active", "the hook")
    result = client.resend(pending).result()
    host.path(hold).unlink()
    assert (result.result, result.changes["hook"]["ran"], len(rules(host))) == (True, True, 1)


def test_labels_stay_text_and_do_not_compete(host, client):
    label = 'proxy" -j ACCEPT\n%n'
    add(client, label)
    assert client.call("add_redirect", "proxy", destination=DESTINATION).code == "conflict"
    add(client, port=81)
    assert len(rules(host)) == 2
    client.ok("remove_redirect", label)
    assert ["--dport 81" in rule for rule in rules(host)] == [True]


@pytest.mark.parametrize(
    "args",
    [
        {"destination": "proxy.example"},
        {"destination": "198.51.100.0/24"},
        {"port": 65536},
        {"interface": "cali+ -j ACCEPT"},
        {"to_address": "127.0.0.1"},
    ],
)
def test_bad_arguments(client, args):
    assert client.call("add_redirect", "proxy", **{"destination": DESTINATION, **args}).code == "bad_argument"


def test_the_hook_puts_the_rule_back_on_a_full_disk(host):
    local = "--local --state-dir /srv/small/state"
    host.sh(f"""
        mkdir -p /srv/small; mount -t tmpfs -o size=24m tmpfs /srv/small
        saltbridge add_redirect proxy destination={DESTINATION} {local}
    """)
    expected = rules(host)
    # The first run spends the reserved space, and the second has none.
    for _ in range(2):
        host.sh(f"""
            cat /dev/zero >>/srv/small/fill || true
            iptables -t nat -F PREROUTING; systemctl restart {HOOK}
        """)
        assert rules(host) == expected != []
    host.sh(f"rm /srv/small/fill; saltbridge remove_redirect proxy {local}; umount /srv/small")


def test_after_a_reboot_with_another_address(host, client):
    host.start_containerd()
    add(client, required_by="containerd")
    client.ok("install_hook", "at-boot", command=["sh", "-c", "sleep 0.5; touch /run/at-boot"])
    witness = "/etc/systemd/system/containerd.service.d/witness.conf"
    host.write(
        witness, "[Service]\nExecStartPre=/bin/sh -c 'ls /run >/run/seen; iptables-save >>/run/seen'\n"
    )
    host.sh("systemctl disable saltbridge")
    host.address = host.lan.lease()
    host.reboot()
    host.sh("systemctl enable --now saltbridge")

    wait_until(lambda: host.unit("containerd", "ActiveState") == "active", "containerd")
    seen = host.path("/run/seen").read_text()
    assert "at-boot" in seen.splitlines() and f"--to-destination {host.address}:8181" in seen
    with pod_and_proxy(host) as redirected:
        assert redirected()
    assert add(client, required_by="containerd").changes == {}
    assert (
        client.ok("install_hook", "at-boot", command=["sh", "-c", "sleep 0.5; touch /run/at-boot"]).changes
        == {}
    )
    client.ok("remove_hook", "at-boot")
