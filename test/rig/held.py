"""Calls that stay in progress for as long as a test wants."""

import contextlib
import http.server
import threading

from rig import images

TLS_HANDSHAKE = b"\x16"


class HeldRegistry(http.server.ThreadingHTTPServer):
    """Serves one image on loopback, and stops half way through its layer until release().

    It is a stand-in: a real registry cannot be held at a chosen byte.
    """

    CONTENT = bytes(range(256)) * 8192

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.image = images.Image([images.file("tool", self.CONTENT)], compression=None)
        self.args = {"image": f"127.0.0.1:{self.server_port}/held:1", "source": "/tool"}
        self.words = [f"{key}={value}" for key, value in self.args.items()]
        self.holding, self.released = threading.Event(), threading.Event()

    def reached(self):
        assert self.holding.wait(60), "nobody asked for the layer"

    def release(self):
        self.released.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}).start()
        return self

    def __exit__(self, *_):
        self.release()
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        # The daemon tries TLS first, and http.server would wait for the hello's end of line.
        if self.rfile.peek(1).startswith(TLS_HANDSHAKE):
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        image = self.server.image
        blobs = {blob.digest: blob for blob in image.blobs()}
        blob = blobs.get(self.path.rpartition("/")[2], image)
        self.send_response(200)
        self.send_header("Content-Type", blob.media_type)
        self.send_header("Content-Length", str(len(blob.data)))
        self.end_headers()
        half = len(blob.data) // 2
        with contextlib.suppress(ConnectionError):
            self.wfile.write(blob.data[:half])
            if blob in image.layers:
                self.server.holding.set()
                self.server.released.wait(300)
            self.wfile.write(blob.data[half:])

    def log_message(self, *_):
        pass
