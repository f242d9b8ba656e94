"""Extracted vectors as Parquet shards, in a folder for each model.

A shard names its own images and carries checksums, so whatever a killed command finished can be used by the next, and
a changed image costs that image alone. A reader asks for rows, and only the shards that hold them are opened.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts, rows_by
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location, concurrently


@dataclass(frozen=True)
class Shard:
    """What one block of images became."""

    name: str
    images: Sequence[str]  # their fingerprints
    problems: Mapping[int, str]  # the places of those that could not be read, and why


def shard_name(images: Texts) -> str:
    return f"{digest(images)}.parquet"


def write_shard(folder: Location, images: Texts, problems: Texts, columns: Mapping[str, Floats]) -> Shard:
    """The same block always gives the same file, so a retried task does no harm."""
    lists = {
        title: pa.FixedSizeListArray.from_arrays(pa.array(values.astype(np.float32).ravel()), values.shape[1])
        for title, values in columns.items()
    }
    table, sink = pa.table({"image": images.tolist(), "problem": problems.tolist(), **lists}), pa.BufferOutputStream()
    pq.write_table(table, sink, compression="none", use_dictionary=False, write_page_checksum=True)
    (folder / shard_name(images)).write(sink.getvalue().to_pybytes())
    return _described(shard_name(images), table)


def open_shard(folder: Location, name: str) -> Shard | None:
    """None if it is absent, or not as it was written."""
    try:
        table = pq.ParquetFile(pa.BufferReader((folder / name).read()), page_checksum_verification=True).read()
        shard = _described(name, table.select(["image", "problem", "vector", "properties"]))
    except (OSError, KeyError, pa.ArrowException):
        return None
    return shard if shard_name(np.array(shard.images, dtype=object)) == name else None


def _described(name: str, table: pa.Table) -> Shard:
    problems = {place: why for place, why in enumerate(table["problem"].to_pylist()) if why}
    return Shard(name, table["image"].to_pylist(), problems)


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
        rows, index = {image: row for row, image in enumerate(self.images)}, np.full((len(self.images), 2), -1)
        for number, shard in enumerate(self.shards):
            held = np.array([rows.get(image, -1) for image in shard.images])
            places = np.flatnonzero(held >= 0)
            index[held[places]] = np.column_stack([np.full(len(places), number), places])
        return index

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

    def read(self, column: str, rows: Ints) -> Floats:
        """(n,) readable rows, in any order -> (n, width)"""
        if not self.readable[rows].all():
            raise IndexError("asked for the vector of an unreadable image")
        numbers, places = self._index[rows].T
        wanted = rows_by(numbers)
        if not wanted:
            return self._column(self.shards[0], column)[:0]
        parts = concurrently(lambda at: self._column(self.shards[numbers[at[0]]], column)[places[at]], wanted)
        return np.concatenate(parts)[np.argsort(np.concatenate(wanted))]

    def _column(self, shard: Shard, column: str) -> Floats:
        with self.folder.filesystem.open_input_file((self.folder / shard.name).path) as file:
            lists = pq.ParquetFile(file).read([column])[column].combine_chunks()
        return np.asarray(lists.flatten().to_numpy().reshape(len(lists), -1))
