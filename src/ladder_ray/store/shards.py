"""Extracted vectors as Parquet shards, in a folder for each model.

A shard names its own images and carries checksums, so whatever a killed command finished can be used by the next, and
a changed image costs that image alone. A reader asks for rows, and only the row groups that hold them are read.
A vector is one value of float32 bytes, which Parquet reads much faster than a list of numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts, rows_by
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location, concurrently

_GROUP_BYTES = 2**20  # a row group is the least that can be read, so small ones keep reading one class cheap


@dataclass(frozen=True)
class Shard:
    """What one block of images became."""

    name: str
    images: Sequence[str]  # their fingerprints
    problems: Mapping[int, str]  # the places of those that could not be read, and why


def shard_name(images: Texts) -> str:
    """The same in any order, since corrected labels sort a block anew."""
    return f"{digest(np.sort(images))}.parquet"


def write_shard(folder: Location, images: Texts, problems: Texts, columns: Mapping[str, Floats]) -> Shard:
    """The same block always gives the same file, so a retried task does no harm."""
    packed = {title: _to_arrow(values) for title, values in columns.items()}
    table, sink = pa.table({"image": images.tolist(), "problem": problems.tolist(), **packed}), pa.BufferOutputStream()
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, sink, max(1, _GROUP_BYTES // packed["vector"].type.byte_width), **plain)
    (folder / shard_name(images)).write(sink.getvalue())
    return _described(shard_name(images), table)


def _to_arrow(values: Floats) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(values, "<f4"))
    return pa.Array.from_buffers(pa.binary(4 * values.shape[1]), len(values), [None, content])


def _unpacked(column: pa.ChunkedArray) -> Floats:
    return np.frombuffer(column.combine_chunks().buffers()[1], "<f4").reshape(len(column), -1)


def open_shard(folder: Location, name: str) -> Shard | None:
    """None if it is absent, or not as it was written."""
    try:
        with folder.filesystem.open_input_file((folder / name).path) as stream:
            file = pq.ParquetFile(stream, page_checksum_verification=True)
            if set(file.schema_arrow.names) - {"header"} != {"image", "problem", "vector", "properties"}:
                return None
            groups = (file.read_row_group(at, use_threads=False) for at in range(file.num_row_groups))
            shard = _described(name, pa.concat_tables(one.select(["image", "problem"]) for one in groups))
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return None
    return shard if shard_name(np.array(shard.images, dtype=object)) == name else None


def _described(name: str, table: pa.Table) -> Shard:
    problems = {place: why for place, why in enumerate(table["problem"].to_pylist()) if why}
    return Shard(name, table["image"].to_pylist(), problems)


@dataclass(frozen=True)
class Places:
    """Where some rows lie. It is small enough to send to a worker, which reads them itself."""

    folder: Location
    names: Mapping[int, str]  # of the shards, by number; at least one
    numbers: Ints
    places: Ints

    def read(self, *columns: str) -> list[Floats]:
        """For each column, (n, width)"""
        with self._open(next(iter(self.names))) as stream:
            schema = pq.ParquetFile(stream).schema_arrow
        found = [np.empty((len(self.places), schema.field(one).type.byte_width // 4), np.float32) for one in columns]

        def fill(rows: Ints) -> None:
            with self._open(self.numbers[rows[0]]) as stream:
                file = pq.ParquetFile(stream)
                groups, places = np.divmod(self.places[rows], file.metadata.row_group(0).num_rows)
                for at in rows_by(groups):
                    group = file.read_row_group(groups[at[0]], list(columns), use_threads=False)
                    for values, column in zip(found, columns, strict=True):
                        values[rows[at]] = _unpacked(group[column])[places[at]]

        concurrently(fill, rows_by(self.numbers))
        return list(found)

    def _open(self, number: int) -> pa.NativeFile:
        return self.folder.filesystem.open_input_file((self.folder / self.names[number]).path)


@dataclass(frozen=True)
class Shards:
    """One model's vectors for `images`. A row is a position in `images`."""

    folder: Location
    images: Texts
    shards: tuple[Shard, ...]

    @classmethod
    def found(cls, folder: Location, images: Texts) -> Self:
        names = [entry.base_name for entry in folder.entries() if entry.base_name.endswith(".parquet")]
        return cls(folder, images, ()).including(list(filter(None, concurrently(partial(open_shard, folder), names))))

    def including(self, more: Sequence[Shard]) -> Self:
        return type(self)(self.folder, self.images, tuple(sorted((*self.shards, *more), key=lambda one: one.name)))

    def key(self, rows: Ints) -> str:
        """Changes when the vectors of these rows would."""
        return digest(self.folder.name, self.images[rows])

    @cached_property
    def _index(self) -> Ints:
        """(rows, 2): each row's shard and its place there, or -1"""
        held = pa.chunked_array([shard.images for shard in self.shards], pa.string())
        found = pc.index_in(pa.array(self.images, pa.string()), held).fill_null(-1).to_numpy()
        starts = np.cumsum([0, *(len(shard.images) for shard in self.shards)])
        numbers = np.searchsorted(starts, found, side="right") - 1
        return np.column_stack([numbers, np.where(found < 0, -1, found - starts[numbers])])

    @property
    def missing(self) -> Bools:
        return np.asarray(self._index[:, 0] < 0)

    @cached_property
    def unreadable(self) -> dict[int, str]:
        troubled = [number for number, shard in enumerate(self.shards) if shard.problems]
        rows = np.flatnonzero(np.isin(self._index[:, 0], troubled)).tolist()
        problems = {row: self.shards[self._index[row, 0]].problems.get(self._index[row, 1]) for row in rows}
        return {row: why for row, why in problems.items() if why}

    @cached_property
    def readable(self) -> Bools:
        readable = ~self.missing
        readable[list(self.unreadable)] = False
        return readable

    def in_stored_order(self, rows: Ints) -> Ints:
        """Reading batches in this order opens each shard about once."""
        return rows[np.lexsort(self._index[rows].T[::-1])]

    def places(self, rows: Ints) -> Places:
        """Of readable rows, in any order."""
        if not self.readable[rows].all():
            raise IndexError("asked for the vector of an unreadable image")
        numbers, places = self._index[rows].T
        names = {number: self.shards[number].name for number in np.unique(numbers).tolist() or [0]}
        return Places(self.folder, names, numbers, places)

    def read(self, column: str, rows: Ints) -> Floats:
        """(n,) -> (n, width)"""
        return self.places(rows).read(column)[0]
