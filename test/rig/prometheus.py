"""A real Prometheus."""

import json
from urllib.parse import urlencode

from rig.process import Server, needs


class Prometheus(Server):
    """Loads the text `rules`, and scrapes `targets` as the job `job` each second."""

    def __init__(self, netns, rules="groups: []", targets=(), host="127.0.0.1", job="saltbridge"):
        self.netns, self.host = netns, host
        self._rules, self._targets, self._job = rules, targets, job

    def _start(self):
        address = f"{self.host}:{self.netns.port()}"
        self.url = f"http://{address}"
        pace = {"scrape_interval": "1s", "scrape_timeout": "1s", "evaluation_interval": "200ms"}
        scrape = {"job_name": self._job, "static_configs": [{"targets": list(self._targets)}]}
        config = {"global": pace, "rule_files": ["rules.yml"], "scrape_configs": [scrape]}
        (self.folder / "rules.yml").write_text(self._rules)
        (self.folder / "config.yml").write_text(json.dumps(config))
        command = [
            needs("prometheus", "apt-get install prometheus"),
            f"--config.file={self.folder}/config.yml",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address={address}",
        ]
        self.process = self.spawn("prometheus", self.netns.command(command), graceful=False)
        self.process.wait_for(lambda: self.netns.http(f"{self.url}/-/ready").status == 200, "Prometheus")

    def api(self, path, **parameters):
        return json.loads(self.netns.http(f"{self.url}/api/v1/{path}?{urlencode(parameters)}").body)["data"]

    def alerts(self, state="firing"):
        """Returns the alerts that are in that state, by name."""
        alerts = self.api("alerts")["alerts"]
        return {alert["labels"]["alertname"]: alert for alert in alerts if alert["state"] == state}

    def query(self, expression):
        """Returns the value of each series."""
        return [float(series["value"][1]) for series in self.api("query", query=expression)["result"]]
