"""A server's main thread, while it has nothing to do but wait."""

import signal
import socket
import threading
import time
from contextlib import ExitStack

import pytest

from ladder_ray.web.server import Server


def test_a_signal_that_the_kernel_gives_to_another_thread_ends_the_wait():
    with socket.create_server(("127.0.0.1", 0)) as bound:
        server, began = Server(bound, ExitStack()), time.monotonic()
    (at_the_latest := threading.Timer(10, server.stop)).start()
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()  # which goes to the thread that raises it
    with pytest.raises(KeyboardInterrupt):
        server.wait()
    at_the_latest.cancel()
    assert time.monotonic() - began < 5
