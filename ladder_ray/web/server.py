"""A server's socket, and the handle by which its caller stops it."""

import html
import socket
import threading
from contextlib import ExitStack
from typing import Self

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.web.access import TOKEN_VARIABLE, Access


class Server:
    """A running server at `url`. `link` has any `token` that it made too. Leaving a `with` block stops it."""

    def __init__(self, bound: socket.socket, running: ExitStack, token: str | None = None) -> None:
        address, port = bound.getsockname()[:2]
        self.url: str = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        self.token: str | None = token
        # A browser sends a fragment to no server, so the token stays out of logs and referrers.
        self.link: str = f"{self.url}/#token={token}" if token else self.url
        self._running, self._stopped = running, threading.Event()

    def _repr_html_(self) -> str:
        link = html.escape(self.link)
        return f'<a href="{link}" target="_blank" rel="noreferrer">{link}</a>'

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def wait(self) -> None:
        """Until `stop` is called, or the program is interrupted."""
        while not self._stopped.is_set():
            self._stopped.wait(0.2)  # a signal that lands on another thread is handled only once this one wakes

    def stop(self) -> None:
        """Requests that are under way are answered first."""
        self._running.close()
        self._stopped.set()


def bind(host: str, port: int, access: Access) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"The port cannot be {port}. Give one from 1 to 65535, or 0 for any that is free.")
    try:
        family, *_, (address, *_) = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError) as error:
        raise InputError(f'The host "{host}" is no address of this machine: {first_line(error)}') from error
    if not access.allows(str(address)):
        raise InputError(
            f"On {host}, other machines could reach the server. Put a secret in ${TOKEN_VARIABLE} for them to send, "
            "or pass --no-auth to go without."
        )
    try:
        bound = socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(f"Port {port} of {address} cannot be used: {first_line(error)}") from error
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits for its header's ACK
    return bound
