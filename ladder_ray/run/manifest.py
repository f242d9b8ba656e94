"""The list of the files that Ladder wrote in a folder. It replaces or deletes no others."""

import hashlib
import json
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from ladder_ray.run.findings import Record

NAME = "ladder-manifest.json"
FORMAT = 1
UNCHECKED = ""  # in place of the checksum of a file that was written before there were manifests
_Inside = Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")]  # a manifest from elsewhere may say anything


class Manifest(Record):
    format: Literal[1] = 1
    kind: str  # "run" or "model"
    origin: str | None = None  # where the folder was when its results were written
    files: dict[_Inside, str] = Field(default_factory=dict)  # each one's checksum, by its path in the folder
    pending: dict[_Inside, str] = Field(default_factory=dict)  # those that a stopped command was putting in place
    named: tuple[str, ...] = ()  # keyed hashes of the places outside it that its user named

    def matches(self, name: str, content: bytes) -> bool:
        """Whether this is a file as Ladder wrote it."""
        return bool({self.files.get(name), self.pending.get(name)} & {UNCHECKED, checksum(name, content)})

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"


def checksum(name: str, content: bytes) -> str:
    """SHA-256. That of `findings.json` covers its results, and not its layout or the settings, which may be edited."""
    if name == "findings.json":
        with suppress(ValueError, TypeError):
            content = json.dumps(json.loads(content) | {"settings": None}, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()
