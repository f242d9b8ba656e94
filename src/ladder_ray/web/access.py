"""Who may call: whoever has the token; with none, this machine alone; or, if the user says so, anyone."""

import hashlib
import hmac
import ipaddress
import os
from dataclasses import dataclass
from typing import Self

from ladder_ray.core.errors import InputError
from ladder_ray.web.errors import RequestError

TOKEN_VARIABLE = "LADDER_SERVE_TOKEN"


@dataclass(frozen=True)
class Access:
    token_hash: bytes | None = None  # Ray stores and shows a deployment's arguments, so it is never given the token
    anyone: bool = False

    @classmethod
    def from_environment(cls, no_auth: bool) -> Self:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if no_auth or not token:
            return cls(anyone=no_auth)
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"${TOKEN_VARIABLE} holds characters that an HTTP header cannot carry.")
        return cls(_hash(token))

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


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
