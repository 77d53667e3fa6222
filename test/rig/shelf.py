"""A stand-in registry on loopback: a real one cannot be held at a chosen byte."""

import http.server
import threading

from rig import images


class Shelf(http.server.ThreadingHTTPServer):
    """Serves images as a registry does. While `gate` is clear, each layer stops half-way."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ShelfHandler)
        self.blobs, self.layers, self.requests = {}, set(), []
        self.gate, self.halfway = threading.Event(), threading.Event()
        self.gate.set()

    def push(self, tag, image):
        self.blobs |= {blob.digest: blob for blob in image.blobs()} | {tag: image}
        self.layers |= {layer.digest for layer in image.layers}
        return f"127.0.0.1:{self.server_port}/tools:{tag}"

    @property
    def downloads(self):
        return [name for name in self.requests if name in self.layers]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Callers are killed on purpose."""


class ShelfHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        self.server.requests.append(name)
        blob = self.server.blobs.get(name)
        self.send_response(200 if blob or not name else 404)
        if blob:
            self.send_header("Content-Type", blob.media_type)
            self.send_header("Docker-Content-Digest", blob.digest)
        self.send_header("Content-Length", len(blob.data) if blob else 0)
        self.end_headers()
        return blob

    def do_GET(self):
        if blob := self.do_HEAD():
            half = len(blob.data) // 2
            self.wfile.write(blob.data[:half])
            if blob.digest in self.server.layers:
                self.server.halfway.set()
                self.server.gate.wait()
            self.wfile.write(blob.data[half:])

    def log_message(self, *_):
        pass


class HeldRegistry(Shelf):
    """Keeps a call for its one image in progress until release()."""

    CONTENT = bytes(range(256)) * 8192

    def __init__(self):
        super().__init__()
        image = images.Image([images.file("tool", self.CONTENT)], compression=None)
        self.args = {"image": self.push("held", image), "source": "/tool"}
        self.words = [f"{key}={value}" for key, value in self.args.items()]
        self.gate.clear()

    def reached(self):
        assert self.halfway.wait(60), "nobody asked for the layer"

    def release(self):
        self.gate.set()
