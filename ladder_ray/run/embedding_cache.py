"""The encoder's embeddings of images, kept in the user's cache so that another run need not compute them again.

A run still holds all its own, so it can be moved, and workers never need to see this folder.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ladder_ray.core.arrays import Ints, chunks
from ladder_ray.core.errors import DamagedShardError
from ladder_ray.core.location import Location, user_cache
from ladder_ray.data.strings import Strings
from ladder_ray.run.shards import Shard, Shards, open_shard, write_shard

_ROWS_IN_A_FILE = 10_000


@dataclass(frozen=True)
class EmbeddingCache:
    """A cache that cannot be read or written costs time, and never the command."""

    most_bytes: float

    @property
    def _root(self) -> Location:
        return user_cache() / "embeddings"

    def fill(self, wanted: Shards) -> Shards:
        """Copy into its folder those that it lacks and the cache has."""
        if not self.most_bytes or self._root.is_remote:
            return wanted
        folder, lacking, copied = self._root / wanted.folder.name, set(wanted.images[wanted.missing]), []
        for file in Path(folder.path).glob("*.parquet") if lacking else ():
            with suppress(OSError, DamagedShardError):
                if (shard := open_shard(folder, file.name)) and (images := sorted(lacking.intersection(shard.images))):
                    cached = Shards(folder, Strings.of(images), (shard,))
                    copied.append(_copy(cached, np.arange(len(images)), wanted.folder))
                    lacking.difference_update(images)
                    file.touch()
        return wanted.including(copied)

    def add(self, folder: Location, written: Sequence[Shard]) -> None:
        """Copy these shards in, and delete the files that were used longest ago until the cache fits."""
        images = Strings.of(dict.fromkeys(image for shard in written for image in shard.images))
        fresh = Shards(folder, images, tuple(written))
        if not self.most_bytes or self._root.is_remote or not len(rows := np.flatnonzero(fresh.readable)):
            return
        if len(rows) * fresh.read("vector", rows[:1]).nbytes > self.most_bytes / 2:  # it would push all else out
            return
        with suppress(OSError):
            for at in chunks(len(rows), _ROWS_IN_A_FILE):
                _copy(fresh, rows[at], self._root / folder.name)
            trim(self._root, self.most_bytes)


def trim(cache: Location, most_bytes: float) -> None:
    """Of a folder on a disk, with a folder for each encoder: delete the oldest files until it fits."""
    size = 0
    files = (file for ending in ("parquet", "safetensors") for file in Path(cache.path).glob(f"*/*.{ending}"))
    for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
        if (size := size + file.stat().st_size) > most_bytes:
            file.unlink()


def _copy(shards: Shards, rows: Ints, folder: Location) -> Shard:
    columns = dict(zip(names := ("vector", "properties"), shards.places(rows).read(*names), strict=True))
    return write_shard(folder, shards.images[rows], np.full(len(rows), "", object), columns)
