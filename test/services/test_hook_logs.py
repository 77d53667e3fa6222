from rig.process import unique, wait_until


def test_a_hook_is_read_while_it_runs_and_stays_masked_after_a_crash(host, client, crash_daemon):
    name = unique("hook")
    # The journal divides a line at 48 KiB, which falls inside the second secret, and between processes.
    script = (
        f'echo "key $KEY"; until [ -e /run/{name} ]; do sleep 0.05; done; '
        "echo \"$(printf '%49148s' | tr ' ' x)$KEY\"; "
        "(printf pl); echo \"${KEY#pl}\"; printf 'last\\377\\n' >&2"
    )
    args = {"command": ["sh", "-c", script], "environment": {"KEY": 'pl"an`ted'}}
    job = client.ok("install_hook", name, **args, envelope={"async": True}).data["job"]
    try:
        wait_until(lambda: client.ok("logs", job).data["logs"] == {"hook": "key <redacted>\n"}, "a line")
        crash_daemon()
        host.write(f"/run/{name}", "")
        client.ok("wait", job)
        lines = client.ok("logs", job).data["logs"]["hook"].splitlines()
        assert lines == ["key <redacted>", "x" * 49148 + "<redacted>", "<redacted>", "last\ufffd"]
    finally:
        client.ok("remove_hook", name, force=True)
