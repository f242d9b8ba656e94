"""Who may call: whoever has the token; with none, this machine alone; or, if the user says so, anyone."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import urlsplit

from ladder_ray.core.errors import InputError
from ladder_ray.web.errors import RequestError

TOKEN_VARIABLE = "LADDER_SERVE_TOKEN"


@dataclass(frozen=True)
class Access:
    token_hash: bytes | None = None  # Ray stores and shows a deployment's arguments, so it is never given the token
    anyone: bool = False
    # The server's name, beside "localhost" and any IP address. With None, any will do, as behind a proxy.
    host: str | None = "localhost"
    any_site: bool = False  # whether other sites' pages may call. Only the token then keeps them out

    @classmethod
    def from_environment(cls, no_auth: bool, host: str = "localhost") -> Self:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if no_auth or not token:
            return cls(anyone=no_auth, host=None if no_auth else host)
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"${TOKEN_VARIABLE} holds characters that an HTTP header cannot carry.")
        return cls(_hash(token), host=None, any_site=True)

    def for_page(self, host: str, token: str | None) -> Self:
        """For a server that only its own page calls, with any `token` that it has made."""
        token_hash = _hash(token) if token else self.token_hash
        return replace(self, token_hash=token_hash, host=None if self.token_hash else host, any_site=False)

    def allows(self, address: str) -> bool:
        """Whether callers may come by this address of the server's."""
        return self.anyone or self.token_hash is not None or ipaddress.ip_address(address).is_loopback

    def check(self, address: str, authorization: str) -> None:
        """The address is checked for each request, because under `serve deploy` it is Ray that chooses it."""
        if not self.allows(address):
            raise RequestError(403, f"This server answers on loopback alone, because it has no ${TOKEN_VARIABLE}.")
        scheme, _, token = authorization.partition(" ")
        sent = _hash(token.strip() if scheme.lower() == "bearer" else "")
        if self.token_hash and not hmac.compare_digest(sent, self.token_hash):
            raise RequestError(401, 'Send the server\'s token in the header "Authorization: Bearer TOKEN".')

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Keep other sites' pages out, which a browser would let reach loopback."""
        if self.any_site:
            return
        host, origin = headers.get("host", ""), headers.get("origin")
        if self.host and not _is_own(host, self.host):
            advice = f"Use the address that it printed, or start it with a secret in ${TOKEN_VARIABLE}."
            raise RequestError(403, f"This server does not answer by this name. {advice}")
        # A link from another site may open a page, but that site may not ask for anything itself.
        foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if (foreign and headers.get("sec-fetch-mode") != "navigate") or (origin and origin.partition("://")[2] != host):
            raise RequestError(403, "This server does not answer other sites' pages.")


def _is_own(header: str, name: str) -> bool:
    """A stranger can point any name of theirs at this machine, but an address is not theirs to point."""
    try:
        asked = urlsplit(f"//{header}").hostname or ""
        return asked in ("localhost", name.lower()) or bool(ipaddress.ip_address(asked))
    except ValueError:
        return False


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
