"""The user's secret. It is in no folder that gets passed on, so its hashes can be neither guessed nor forged."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

VARIABLE = "LADDER_KEY"
_FOR_THIS_PROCESS = secrets.token_hex(32).encode()  # where none can be kept


def key_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "ladder", "key").expanduser()


def keyed_hashes(texts: Iterable[str]) -> list[str]:
    """HMAC-SHA-256, cut to 80 bits."""
    key = _key()
    return [hmac.digest(key, text.encode(errors="surrogatepass"), "sha256")[:10].hex() for text in texts]


def _key() -> bytes:
    if given := os.environ.get(VARIABLE, "").strip():
        return os.fsencode(given)
    file = key_file()
    with suppress(OSError):
        if not file.exists():
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=file.parent, buffering=0) as draft, suppress(FileExistsError):
                draft.write(secrets.token_hex(32).encode() + b"\n")
                os.link(draft.name, file)  # of two commands that start together, one wins
        return file.read_bytes().strip() or _FOR_THIS_PROCESS
    return _FOR_THIS_PROCESS


def key_id() -> str:
    """Tells whether a key is the one that made some hashes."""
    return keyed_hashes(["key"])[0]
