"""Every state that a list of Kubernetes objects goes through."""

import contextlib
import http.client
import json
import threading
import time

from rig.process import wait_until


class Moment(dict):
    """The objects by name, as they were at `time`."""

    def __init__(self, objects):
        super().__init__(objects)
        self.time = time.time()


@contextlib.contextmanager
def watching(server, path):
    """Yields a list that gets a Moment after each change. It outlasts a restart of the API server."""
    history, done = [], threading.Event()

    def follow():
        while not done.is_set():
            with contextlib.suppress(OSError, AssertionError, http.client.HTTPException, ValueError):
                _watch(server, path, history, done)
            done.wait(0.1)

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        wait_until(lambda: history, f"the first list of {path}")
        yield history
    finally:
        done.set()
        thread.join()


def _watch(server, path, history, done):
    listed = server.api(path)
    objects = {item["metadata"]["name"]: item for item in listed["items"]}
    history.append(Moment(objects))
    version = listed["metadata"]["resourceVersion"]
    connection = http.client.HTTPSConnection(server.host, server.port, timeout=60, context=server.tls)
    with contextlib.closing(connection):
        with server.netns.entered():
            connection.connect()
        # One more round begins after `done`, so that no change before it is missed.
        last = False
        while not last:
            last = done.is_set()
            query = f"{path}?watch=1&timeoutSeconds=1&resourceVersion={version}"
            connection.request("GET", query, headers={"Authorization": f"Bearer {server.token}"})
            for event in map(json.loads, connection.getresponse()):
                if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    return
                name, version = (event["object"]["metadata"][key] for key in ("name", "resourceVersion"))
                objects[name] = event["object"]
                if event["type"] == "DELETED":
                    del objects[name]
                history.append(Moment(objects))
