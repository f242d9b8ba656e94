"""Extracted vectors as Parquet shards, in a folder for each model.

A shard names its own images and carries checksums, so whatever a killed command finished can be used by the next, and
a changed image costs that image alone. A vector is one value of float32 bytes, and each column of a row group is one
uncompressed page, which ends with its values. So a reader can fetch any row by its offset, whereas PyArrow would read
the whole group, and a sample of 2% of the rows would cost nearly as much as all of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts, rows_by
from ladder_ray.core.digest import digest
from ladder_ray.core.location import Location, concurrently

_TEXTS = ["image", "problem"]  # the other columns hold numbers
_GROUP_ROWS = 1024  # PyArrow writes this many at once, and so never ends a page among them
_PAGE_OVERHEAD = 56  # bytes. One page's header and levels take fewer, and two pages' take more
_NEAR_ON_DISK, _NEAR_IN_A_STORE = 2**16, 2**21  # wanted rows that are closer than so many bytes are fetched together
_FETCHED_WHOLE = 2**25  # bytes. A smaller shard is checked in memory, and not fetched a second time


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
    pq.write_table(table, sink, _GROUP_ROWS, write_batch_size=_GROUP_ROWS, **plain)
    (folder / shard_name(images)).write(sink.getvalue())
    return _described(shard_name(images), table)


def _to_arrow(values: Floats) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(values, "<f4"))
    return pa.Array.from_buffers(pa.binary(4 * values.shape[1]), len(values), [None, content])


def _values(file: pq.ParquetFile, group: int, column: str) -> range:
    """Where in the file each of a row group's values starts."""
    place = file.schema.names.index(column)
    chunk, width = file.metadata.row_group(group).column(place), file.schema.column(place).length
    overhead = chunk.total_compressed_size - chunk.num_values * width
    if chunk.compression != "UNCOMPRESSED" or chunk.has_dictionary_page or not 0 < overhead < _PAGE_OVERHEAD:
        raise ValueError(f"{column} is not stored as one plain page")
    return range(chunk.data_page_offset + overhead, chunk.data_page_offset + chunk.total_compressed_size, width)


def open_shard(folder: Location, name: str) -> Shard | None:
    """None if it is absent, or not as it was written."""
    try:
        with folder.filesystem.open_input_file((folder / name).path) as opened:
            stream = pa.BufferReader(opened.read_buffer()) if opened.size() < _FETCHED_WHOLE else opened
            file = pq.ParquetFile(stream, page_checksum_verification=True)
            if set(file.schema_arrow.names) - {"header"} != {*_TEXTS, "vector", "properties"}:
                return None
            shard = _described(name, pa.concat_tables(_checked(file, stream, at) for at in range(file.num_row_groups)))
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return None
    return shard if shard_name(np.array(shard.images, dtype=object)) == name else None


def _checked(file: pq.ParquetFile, stream: pa.NativeFile, at: int) -> pa.Table:
    """A row group's texts. The footer has no checksum, so its offsets must lead to the values that pass theirs."""
    group = file.read_row_group(at, use_threads=False)  # first, since `_values` aborts on a footer that this refuses
    for column in set(group.column_names) - set(_TEXTS):
        values, checked = _values(file, at, column), group[column].combine_chunks().buffers()[1]
        size = values.stop - values.start
        if len(values) != len(group) or not checked[:size].equals(pa.py_buffer(stream.read_at(size, values.start))):
            raise ValueError(f"{column} is not where the footer says")
    return group.select(_TEXTS)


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
        widths = [schema.field(column).type.byte_width for column in columns]
        found = [np.empty((len(self.places), width // 4), np.float32) for width in widths]
        near = _NEAR_IN_A_STORE if self.folder.is_remote else _NEAR_ON_DISK

        def fill(rows: Ints) -> None:
            rows = rows[np.argsort(self.places[rows])]
            with self._open(self.numbers[rows[0]]) as stream:
                file = pq.ParquetFile(stream)
                groups, places = np.divmod(self.places[rows], file.metadata.row_group(0).num_rows)
                for values, column, width in zip(found, columns, widths, strict=True):
                    firsts = np.array([_values(file, at, column).start for at in range(file.num_row_groups)])
                    starts = firsts[groups] + width * places
                    breaks = np.flatnonzero((np.diff(starts) > width + near) | (np.diff(groups) > 0)) + 1
                    for first, end in pairwise([0, *breaks, len(rows)]):
                        own = starts[first:end] - starts[first]
                        span = np.frombuffer(stream.read_at(own[-1] + width, starts[first]), "<f4")
                        values[rows[first:end]] = span.reshape(-1, width // 4)[own // width]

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
