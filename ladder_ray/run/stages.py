"""A run's private cache: each stage's output under a hash of all that it depends on."""

import hashlib
from collections.abc import Callable
from typing import Generic, TypeVar

import safetensors.numpy
from pydantic import TypeAdapter

from ladder_ray.core.arrays import Tensors
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location

CACHE_VERSION = 4  # in every key, even of what finished runs need, so prefer a revision in one stage's key
T = TypeVar("T")


def stage_folder(stages: Location, name: str, *inputs: object) -> Location:
    return stages / f"{name}-{digest(CACHE_VERSION, name, *inputs)}"


class Stage(Generic[T]):
    """A folder that counts as finished once its manifest, the stage's record, has been written."""

    def __init__(self, stages: Location, name: str, kind: type[T], *inputs: object) -> None:
        self.folder = stage_folder(stages, name, *inputs)
        self.manifest = self.folder / "manifest"
        self._codec = TypeAdapter(kind)

    def load(self) -> T | None:
        """The record, or None if the stage is unfinished or damaged."""
        try:
            checksum, _, content = self.manifest.read().partition(b"\n")
            if checksum != _checksum(content):
                return None
            record, _, arrays = content.partition(b"\n")
            return self._codec.validate_json(
                record, context=Tensors(safetensors.numpy.load(arrays)) if arrays else None
            )
        except (OSError, ValueError):
            return None

    def commit(self, record: T) -> T:
        self.manifest.write(self.encoded(record))
        return record

    def encoded(self, record: T) -> bytes:
        """A line with the checksum, a line of JSON, and then the record's arrays as safetensors."""
        tensors = Tensors()
        content = self._codec.dump_json(record, context=tensors)
        if tensors.arrays:
            content += b"\n" + tensors.to_bytes()
        return _checksum(content) + b"\n" + content

    def load_or(self, compute: Callable[[], T]) -> T:
        record = self.load()
        return self.commit(compute()) if record is None else record


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
