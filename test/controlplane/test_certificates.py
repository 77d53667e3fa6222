from urllib.parse import urlparse

from rig.pki import Authority
from rig.process import Process, needs


def test_it_names_what_expires_too_soon_and_shows_no_key(daemon, tmp_path):
    pair = Authority(tmp_path).issue("server")
    assert len(daemon.ok("check_certificates", tmp_path, min_days=29).data["certificates"]) == 2
    answer = daemon.call("check_certificates", tmp_path, min_days=31, exclude="ca.crt")
    assert (answer.code, answer.comment.partition(", at")[0]) == (
        "unhealthy",
        f"{pair.cert} expires in 29 days",
    )
    assert pair.key.read_text().splitlines()[1] not in str(answer) + daemon.log()
    assert daemon.call("check_certificates", tmp_path / "absent").code == "not_found"
    assert (
        daemon.ok("check_certificates", tmp_path / "absent", test=True, envelope={"state": "s"}).changes == {}
    )


def test_a_port_that_demands_a_client_certificate_shows_its_own(daemon, cluster):
    port = urlparse(cluster.urls["m1"]).port
    [served] = daemon.ok("check_certificates", ports=port, min_days=1).data["certificates"]
    assert (served["where"], served["subject"]) == (f"127.0.0.1:{port}", "CN=etcd")


def test_a_process_that_serves_the_old_certificate_is_named(daemon, netns, tmp_path):
    authority, port = Authority(tmp_path), netns.port()
    pair = authority.issue("server")
    command = [
        needs("openssl", "apt-get install openssl"),
        "s_server",
        "-www",
        "-accept",
        f"127.0.0.1:{port}",
    ]
    server = Process(netns.command([*command, "-cert", pair.cert, "-key", pair.key]), tmp_path / "log")
    with server:
        daemon.ok("check_certificates", tmp_path, ports=port, min_days=1, wait_for=60)
        authority.issue("server")
        for path, ports in (tmp_path, port), (None, {"address": port, "file": pair.cert}):
            answer = daemon.call("check_certificates", path, ports=ports, min_days=1)
            assert [(fault["where"], fault["kind"]) for fault in answer.data["faults"]] == [
                (f"127.0.0.1:{port}", "stale")
            ]
        pending = daemon.begin("check_certificates", tmp_path, ports=port, min_days=1, wait_for=60)
        pending.wait_for_progress("restart the process")
        server.stop()
        server.start()
        assert pending.result().result is True
