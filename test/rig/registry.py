"""The reference registry, distribution."""

import base64
import json
import re
from typing import NamedTuple

from rig.images import Manifest
from rig.pki import Authority
from rig.process import Server, needs, unique

USERNAME = "tester"
PASSWORD = "correct-horse-battery"
# PASSWORD in bcrypt: the registry accepts nothing else, and the standard library cannot make it.
PASSWORD_HASH = "$2b$04$71lT9yKxj92xe3AvSwmRa.VQ5XtGIbswCHcVHCjbkXrdCNu4zWIju"


class Request(NamedTuple):
    method: str
    path: str
    status: int


class Registry(Server):
    """Listens at `address` inside `netns`. With `tls`, `ca` is the certificate to trust."""

    def __init__(self, netns, *, tls=False, password=False, host="127.0.0.1"):
        self.netns, self.host = netns, host
        self.address = f"{host}:{netns.port()}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.username, self.password = (USERNAME, PASSWORD) if password else (None, None)
        self.ca = self._tls = None

    def _start(self):
        program = needs("docker-registry", "apt-get install docker-registry")
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.folder)}, "delete": {"enabled": True}},
            "http": {"addr": self.address, "secret": "test"},
        }
        if self.url.startswith("https"):
            authority = Authority(self.folder / "pki")
            pair = authority.issue("registry", [self.host, "localhost"])
            config["http"]["tls"] = {"certificate": str(pair.cert), "key": str(pair.key)}
            self.ca, self._tls = authority.cert, authority.context()
        if self.password:
            (self.folder / "htpasswd").write_text(f"{USERNAME}:{PASSWORD_HASH}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(self.folder / "htpasswd")}}
        (self.folder / "config.yml").write_text(json.dumps(config))
        command = self.netns.command([program, "serve", self.folder / "config.yml"])
        self.process = self.spawn("registry", command)
        self._wait()

    def restart(self):
        """Starts it again, with the same images, also after process.stop()."""
        self.process.stop()
        self.process.start()
        self._wait()

    def push(self, name, image):
        """Stores an Image or Index as "repository:tag", and returns its full reference."""
        repository, _, tag = name.partition(":")
        base = f"{self.url}/v2/{repository}"
        for blob in image.blobs():
            if isinstance(blob, Manifest):
                label = (tag or "latest") if blob is image else blob.digest
                self._expect(201, f"{base}/manifests/{label}", "PUT", blob.data, blob.media_type)
            elif self._request(f"{base}/blobs/{blob.digest}", "HEAD").status != 200:
                upload = self._expect(202, f"{base}/blobs/uploads/", "POST").headers["Location"]
                self._expect(201, f"{upload}&digest={blob.digest}", "PUT", blob.data)
        return f"{self.address}/{name}"

    def blob_path(self, digest):
        """Returns where a blob is stored, for tests that damage it."""
        hexadecimal = digest.removeprefix("sha256:")
        return self.folder / "docker/registry/v2/blobs/sha256" / hexadecimal[:2] / hexadecimal / "data"

    def requests(self):
        """Returns every request answered so far, oldest first."""
        # A request is logged after its answer, so let the log catch up.
        marker = f"/v2/?{unique('marker')}"
        self._request(self.url + marker)
        self.process.wait_for(lambda: marker in self.process.output(), "the request log")
        lines = re.findall(r'"([A-Z]+) (\S+) HTTP/[\d.]+" (\d+)', self.process.output())
        return [Request(verb, path, int(status)) for verb, path, status in lines if "?marker-" not in path]

    def _wait(self):
        self.process.wait_for(lambda: self._request(f"{self.url}/v2/").status == 200, "the registry")

    def _request(self, url, method="GET", data=None, content_type="application/octet-stream"):
        headers = {"Content-Type": content_type}
        if self.password:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        return self.netns.http(url, method, data, headers, self._tls)

    def _expect(self, status, url, *request):
        response = self._request(url, *request)
        assert response.status == status, f"{url}: {response.status} {response.body}"
        return response
