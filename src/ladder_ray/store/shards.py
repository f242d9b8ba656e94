"""Extracted vectors as Parquet shards. A reader asks for rows, and only the shards that hold them are opened."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.core.location import Location


@dataclass(frozen=True)
class Shard:
    """What one block of images became."""

    name: str
    rows: Ints
    checksum: int
    unreadable: Mapping[int, str]  # the block's other rows, and why each could not be read

    @property
    def images(self) -> int:
        return len(self.rows) + len(self.unreadable)


def write_shard(
    folder: Location, name: str, rows: Ints, columns: Mapping[str, Floats], unreadable: Mapping[int, str]
) -> Shard:
    """The same block always gives the same file, so a retried task does no harm."""
    lists = {
        title: pa.FixedSizeListArray.from_arrays(pa.array(values.astype(np.float32).ravel()), values.shape[1])
        for title, values in columns.items()
    }
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"row": rows, **lists}), sink, compression="none", use_dictionary=False)
    content = sink.getvalue().to_pybytes()
    (folder / name).write(content)
    return Shard(name, rows, zlib.crc32(content), unreadable)


@dataclass(frozen=True)
class Shards:
    folder: Location
    shards: tuple[Shard, ...]

    @cached_property
    def unreadable(self) -> dict[int, str]:
        return dict(sorted(item for shard in self.shards for item in shard.unreadable.items()))

    @cached_property
    def _index(self) -> Ints:
        """(rows, 2): each row's shard and its place there, or -1"""
        index = np.full((sum(shard.images for shard in self.shards), 2), -1)
        for number, shard in enumerate(self.shards):
            index[shard.rows] = np.column_stack([np.full(len(shard.rows), number), np.arange(len(shard.rows))])
        return index

    @property
    def readable(self) -> Bools:
        return np.asarray(self._index[:, 0] >= 0)

    def in_stored_order(self, rows: Ints) -> Ints:
        """Reading batches in this order opens each shard about once."""
        return rows[np.lexsort(self._index[rows].T[::-1])]

    def whole(self) -> bool:
        """Whether every shard is as it was written."""
        try:
            return all(zlib.crc32((self.folder / shard.name).read()) == shard.checksum for shard in self.shards)
        except OSError:
            return False

    def read(self, column: str, rows: Ints) -> Floats:
        """(n,) readable rows, in any order -> (n, width)"""
        numbers, places = self._index[rows].T
        if (numbers < 0).any():
            raise IndexError("asked for the vector of an unreadable image")
        wanted = rows_by(numbers)
        if not wanted:
            return self._column(self.shards[int(self._index[:, 0].max())], column)[:0]
        parts = [self._column(self.shards[numbers[at[0]]], column)[places[at]] for at in wanted]
        return np.concatenate(parts)[np.argsort(np.concatenate(wanted))]

    def _column(self, shard: Shard, column: str) -> Floats:
        with self.folder.filesystem.open_input_file((self.folder / shard.name).path) as file:
            lists = pq.ParquetFile(file).read([column])[column].combine_chunks()
        return np.asarray(lists.flatten().to_numpy().reshape(len(lists), -1))
