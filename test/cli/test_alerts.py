"""The example alerts, in a real Prometheus that scrapes the real daemon."""

import re
import socket

from rig import images
from rig.daemon import Daemon
from rig.process import REPOSITORY, run, wait_until
from rig.prometheus import Prometheus

ALERTS = REPOSITORY / "packaging/alerts.yml"


def test_each_example_alert_fires_for_its_cause(netns, short_tmp):
    run(["promtool", "check", "rules", ALERTS])
    # Only the waits are shortened.
    rules = re.sub(r"for: \w+", "for: 0s", ALERTS.read_text()).replace("> 3600", "> 1")
    address = f"127.0.0.1:{netns.port()}"
    image = f"oci:{images.Image([images.file('tool', bytes(1 << 20))]).write_layout(short_tmp / 'layout')}"
    with netns.entered():
        silent = socket.create_server(("127.0.0.1", 0))
    with (
        silent,
        Daemon(short_tmp / "daemon", {"metrics_address": address}, netns.prefix) as daemon,
        Prometheus(netns, rules, [address]) as prometheus,
    ):

        def await_alerts(*names):
            wanted = {f"Saltbridge{name}" for name in names}
            wait_until(lambda: set(prometheus.alerts()) == wanted, f"exactly {wanted} to fire")

        daemon.ok("extract", short_tmp / "tool", image=image, source="/tool")
        wait_until(lambda: sum(prometheus.query("saltbridge_cache_bytes")) >= 1 << 20, "the cache's size")
        # That scrape may have come while the job still ran.
        calm = "saltbridge_drifted_files + saltbridge_oldest_job_seconds"
        wait_until(lambda: prometheus.query(calm) == [0], "no drift and no job")
        await_alerts()

        (short_tmp / "tool").write_text("edited")
        stuck = f"127.0.0.1:{silent.getsockname()[1]}/tool"
        job = daemon.ok("extract", short_tmp / "held", image=stuck, source="/tool", envelope={"async": True})
        await_alerts("Drift", "JobRunsLong")
        drift = wait_until(lambda: prometheus.alerts().get("SaltbridgeDrift"), "the alert")
        assert drift["annotations"]["summary"].startswith(f"Drifted files on {address}: 1;")
        daemon.ok("cancel", job.data["job"])
        daemon.stop()
        await_alerts("Down")

        daemon.config["cache_size"] = "1KiB"
        for receipts in (daemon.state_dir / "install/receipts").iterdir():
            receipts.write_text("{")
        daemon.start()
        await_alerts("CacheOverLimit", "GaugeUnreadable")
        assert prometheus.query("saltbridge_drifted_files") == []
