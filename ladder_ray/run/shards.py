"""Extracted vectors as Parquet shards, in a folder for each model.

A shard names its own images in its footer, so whatever a killed command finished can be used by the next, and a changed
image costs that image alone. Its row groups are small, so that a sample reads little. Each page has a checksum, and so
has the footer. Whoever reads one checks it.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts, rows_by
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import DamagedShardError
from ladder_ray.core.location import Location, concurrently
from ladder_ray.core.protocols import Executor
from ladder_ray.core.share import Share
from ladder_ray.data.strings import STRING, Strings, as_strings
from ladder_ray.run import migrate

_GROUP_BYTES = 2**18
_CONTENTS, _CHECKSUM = b"ladder", b"checksum"  # keys in the footer
_BLANK = b"-" * len(digest())  # holds the checksum's place while that is computed


@dataclass(frozen=True)
class Shard:
    """What one block of images became."""

    name: str
    listing: str  # their fingerprints, a line each, since a million strings would take four times the room
    problems: Mapping[int, str]  # the places of those that could not be read, and why

    @property
    def images(self) -> list[str]:
        return self.listing.split("\n")


_SHARD = TypeAdapter(Shard)


def shard_name(images: Texts) -> str:
    """The same in any order, since corrected labels sort a block anew."""
    return f"{digest(np.sort(images))}.parquet"


def write_shard(folder: Location, images: Texts, problems: Texts, columns: Mapping[str, Floats]) -> Shard:
    """The same block always gives the same file, so a retried task does no harm."""
    shard = Shard(shard_name(images), "\n".join(images), {place: why for place, why in enumerate(problems) if why})
    table, sink = pa.table({title: _to_arrow(values) for title, values in columns.items()}), pa.BufferOutputStream()
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False, "store_schema": False}
    with pq.ParquetWriter(sink, table.schema, write_page_checksum=True, **plain) as writer:
        writer.write_table(table, max(1, _GROUP_BYTES * len(table) // table["vector"].nbytes))
        writer.add_key_value_metadata({_CONTENTS: _SHARD.dump_json(shard), _CHECKSUM: _BLANK})
    (folder / shard.name).write(_with_footer_checksum(sink.getvalue()))
    return shard


def _with_footer_checksum(content: pa.Buffer) -> bytes:
    """Parquet has none, though the footer says where each row lies and which images could not be read."""
    checksum = digest(_footer(pa.BufferReader(content))).encode()
    before, _, after = content.to_pybytes().rpartition(_BLANK)
    return b"".join((before, checksum, after))


def _footer(stream: pa.NativeFile) -> bytes:
    end = stream.size() - 8  # its length and "PAR1" follow
    length = int.from_bytes(stream.read_at(4, end), "little")
    return bytes(stream.read_at(length, end - length))


def _to_arrow(values: Floats) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(values, "<f4"))
    return pa.Array.from_buffers(pa.binary(4 * values.shape[1]), len(values), [None, content])


def open_shard(folder: Location, name: str) -> Shard | None:
    """From its footer alone. None if it is absent, or that is not as it was written."""
    try:
        with folder.filesystem.open_input_file((folder / name).path) as stream:
            file = pq.ParquetFile(stream, page_checksum_verification=True)
            metadata = file.metadata.metadata or {}
            checksum = metadata.get(_CHECKSUM)
            if checksum and checksum != digest(_footer(stream).replace(checksum, _BLANK)).encode():
                return None
            shard = _SHARD.validate_json(metadata.get(_CONTENTS) or migrate.shard_contents(file, name))
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return None
    return shard if shard.name == name == shard_name(np.array(shard.images, object)) else None


@dataclass(frozen=True)
class Places:
    """Where some rows lie. It is small enough to send to a worker, which reads them itself."""

    folder: Location
    names: Mapping[int, str]  # of the shards, by number; at least one
    numbers: Ints
    places: Ints

    def read(self, *columns: str) -> list[Floats]:
        """For each column, (n, width)"""
        blocks = rows_by(self.numbers) or [self.numbers]
        return _gathered(blocks, concurrently(lambda rows: self.take(rows).of_one_shard(columns), blocks))

    @property
    def stored_order(self) -> Ints:
        return np.lexsort((self.places, self.numbers))

    def vectors_of(self, share: Share) -> Floats:
        """Read one worker's rows, and no others."""
        return self.take(share.own(np.arange(len(self.places)))).read("vector")[0]

    def take(self, rows: Ints) -> "Places":
        numbers = self.numbers[rows]
        names = {number: self.names[number] for number in np.unique(numbers).tolist()} or self.names
        return Places(self.folder, names, numbers, self.places[rows])

    def of_one_shard(self, columns: Sequence[str]) -> list[Floats]:
        location = self.folder / next(iter(self.names.values()))
        with location.filesystem.open_input_file(location.path) as stream:
            try:
                file = pq.ParquetFile(stream, pre_buffer=location.is_remote, page_checksum_verification=True)
                size = file.metadata.row_group(0).num_rows
                groups, which = np.unique(self.places // size, return_inverse=True)
                table = file.read_row_groups(groups.tolist(), list(columns), use_threads=False)
                rows = which * size + self.places % size
                return [_from_arrow(column, table[column].take(rows)) for column in columns]
            except (OSError, LookupError, ValueError, pa.ArrowException) as error:
                if location.is_remote and "CRC" not in str(error) and isinstance(error, OSError):
                    raise  # a store may fail for a moment
                with suppress(OSError):
                    location.remove()
                raise DamagedShardError(
                    f"{location} was damaged, and has been discarded. An audit makes it anew."
                ) from error


def _from_arrow(column: str, values: pa.ChunkedArray) -> Floats:
    array, width = values.combine_chunks(), values.type.byte_width // 4
    found = np.frombuffer(array.buffers()[1] or b"", "<f4", len(array) * width).reshape(len(array), width)
    return migrate.measures(found) if column == "properties" else found


def _gathered(blocks: Sequence[Ints], parts: Sequence[Sequence[Floats]]) -> list[Floats]:
    """Put each part's columns at its block's rows."""
    found = [np.empty((sum(map(len, blocks)), values.shape[1]), np.float32) for values in parts[0]]
    for rows, columns in zip(blocks, parts, strict=True):
        for whole, values in zip(found, columns, strict=True):
            whole[rows] = values
    return found


@dataclass(frozen=True)
class Shards:
    """One model's vectors for `images`. A row is a position in `images`."""

    folder: Location
    images: Strings
    shards: tuple[Shard, ...]
    workers: Executor | None = None  # who gather a sample, if it is spread over too much for one process to read

    @classmethod
    def found(cls, folder: Location, images: Iterable[str]) -> Self:
        names = [entry.base_name for entry in folder.entries() if entry.base_name.endswith(".parquet")]
        return cls(folder, Strings.of(images), ()).including(
            list(filter(None, concurrently(partial(open_shard, folder), names)))
        )

    def including(self, more: Sequence[Shard]) -> Self:
        return replace(self, shards=tuple(sorted((*self.shards, *more), key=lambda shard: shard.name)))

    def key(self, rows: Ints) -> str:
        """Changes when the vectors of these rows would."""
        return digest(self.folder.name, self.images.take(rows).key)

    @cached_property
    def _index(self) -> Ints:
        """(rows, 2): each row's shard and its place there, or -1"""
        held = [as_strings(shard.images) for shard in self.shards]
        found = pc.index_in(self.images.arrow, pa.chunked_array(held, STRING)).fill_null(-1).to_numpy()
        starts = np.cumsum([0, *map(len, held)])
        numbers = np.searchsorted(starts, found, side="right") - 1
        return np.column_stack([numbers, np.where(found < 0, -1, found - starts[numbers])]).astype(np.int32)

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
        return self.gather(rows, column)[0]

    def gather(self, rows: Ints, *columns: str) -> list[Floats]:
        places = self.places(rows)
        if self.workers is None or len(places.names) == 1:
            return places.read(*columns)
        blocks = rows_by(places.numbers)
        return _gathered(
            blocks, self.workers(partial(Places.of_one_shard, columns=columns), [*map(places.take, blocks)])
        )
