"""What the released application finds on its network, with places where a test can hold it up."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from rig.process import Server


class Site(Server):
    """A mirror of `registry`, and a stand-in for a database, at `address`.

    Each request is an event. The application sends its own as POST /EVENT, and the download of a blob is
    named by its digest. A migration must send `password`.
    """

    def __init__(self, lan, registry):
        self.lan, self.registry = lan, registry
        self.password = None
        self.events = []
        self._holds = {}

    def hold(self, event):
        """Leaves the event unanswered until release()."""
        self._holds[event] = threading.Event()
        self.events = [seen for seen in self.events if seen != event]

    def release(self, event):
        self._holds.pop(event).set()

    def release_all(self):
        for event in list(self._holds):
            self.release(event)

    def note(self, event):
        hold = self._holds.get(event)
        self.events.append(event)
        if hold:
            hold.wait()

    def _start(self):
        with self.lan.entered():
            server = ThreadingHTTPServer((self.lan.address, 0), _Handler)
        server.site = self
        self.address = f"{self.lan.address}:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.cleanup.callback(server.server_close)
        self.cleanup.callback(server.shutdown)
        self.cleanup.callback(self.release_all)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        if "/blobs/" in self.path:
            site.note(urlsplit(self.path).path.rpartition("/")[2])
        accept = {"Accept": ", ".join(self.headers.get_all("Accept", []))}
        response = site.lan.http(site.registry.url + self.path, self.command, None, accept)
        names = "Content-Type", "Content-Length", "Docker-Content-Digest"
        headers = {name: response.headers[name] for name in names if name in response.headers}
        self._answer(response.status, headers, response.body)

    do_HEAD = do_GET

    def do_POST(self):
        site, event = self.server.site, self.path.lstrip("/")
        password = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if event.startswith("migrate/") and password != site.password:
            self._answer(403)
            return
        site.note(event)
        self._answer(200)

    def _answer(self, status, headers=None, body=b""):
        # The caller may have been killed while it was held.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers or {"Content-Length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
