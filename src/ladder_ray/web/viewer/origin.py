"""Keeping other sites' pages away from the viewer, which a browser would let them reach on loopback."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ladder_ray.web.errors import RequestError
from ladder_ray.web.guard import refusal

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # the images are private, and the next run on this port has others
}


class SameOrigin:
    def __init__(self, app: ASGIApp, host: str | None) -> None:
        """`host` is the name that the user gave. With None any will do, since a token keeps strangers out."""
        self._app, self._host = app, host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        problem = self._problem(Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal(RequestError(403, problem)) if problem else self._app)(scope, receive, with_headers)

    def _problem(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if self._host and not _is_own(host, self._host):
            return "The viewer does not answer by this name. Open the address that it printed."
        # A link from another site may open the page, but that site may not ask for anything itself.
        foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if (foreign and headers.get("sec-fetch-mode") != "navigate") or (origin and origin.partition("://")[2] != host):
            return "The viewer answers only its own page."
        return None


def _is_own(header: str, given: str) -> bool:
    """A stranger can point any name of theirs at this machine, but an address is not theirs to point."""
    try:
        name = urlsplit(f"//{header}").hostname or ""
        return name in ("localhost", given.lower()) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
