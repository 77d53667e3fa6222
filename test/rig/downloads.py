"""A web server with release files, and the real oras."""

import base64
import hashlib
import http.server
import os
import re
import threading

from rig.process import TOOLS, needs


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Downloads(http.server.ThreadingHTTPServer):
    """Listens in the namespace that makes it. A file is bytes, or the URL that it redirects to."""

    def __init__(self, host="127.0.0.1", port=0):
        super().__init__((host, port), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.files, self.requests = {}, []
        # "USER:PASSWORD", if one is needed.
        self.login = None

    def publish(self, name, data):
        """Returns the arguments for it."""
        self.files[f"/{name}"] = data
        return {"archive": f"{self.url}/{name}", "archive_hash": f"sha256={sha256(data)}"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has seen enough hangs up."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append(path)
        data = server.files.get(path)
        login = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        if login and self.headers["Authorization"] != login:
            self._answer(401, f"{self.path} {self.headers['Authorization']}".encode())
        elif data is None:
            self._answer(404, self.path.encode())
        elif isinstance(data, str):
            self._answer(302, b"", {"Location": data})
        elif span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
            where = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            self._answer(206, memoryview(data)[first : last + 1], where)
        else:
            self._answer(200, data)

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), "Accept-Ranges": "bytes", **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def oras(netns, folder, *words):
    """Runs it in `folder`, which holds the files that it pushes."""
    program = needs(TOOLS / "oras/bin/oras", "install micromamba, and run `make tools`")
    return netns.run([program, *words], cwd=folder, env={"PATH": os.environ["PATH"], "HOME": str(folder)})
