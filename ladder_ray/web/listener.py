"""The gateway in this process. On one machine, Ray Serve's proxy would only add two hops to every request."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from ladder_ray.core.errors import LadderError

REQUEST_SECONDS = 120  # for a body to arrive, and again for the model to answer
DRAIN_SECONDS = 2 * REQUEST_SECONDS + 10  # what is stopping waits this long at most for the requests that it has


@contextmanager
def listening(app: FastAPI, bound: socket.socket) -> Iterator[None]:
    """On leaving, the requests that are under way are answered first."""
    options = {"log_config": None, "log_level": "critical", "access_log": False, "proxy_headers": False, "ws": "none"}
    server = uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=DRAIN_SECONDS, **options))  # type: ignore[arg-type]
    thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise LadderError("The HTTP server could not start.")
        yield
    finally:
        server.should_exit = True
        thread.join()
