"""Parquet tables. A column is read only when it is asked for, so the images inside cost nothing to list."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location, concurrently
from ladder_ray.data.cells import fold, text
from ladder_ray.data.listing import Archive, Listing, splits_of_files
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.strings import BATCH, STRING, Column, as_strings

_BATCH = 64
_BLOCK_ROWS = 16_384  # rows


def read_parquet(root: Location, names: Sequence[str]) -> Listing:
    """The files `names` under `root`, as one table. A column of images reads as their paths, where they have any."""
    files = [root / name for name in names]
    schemas, groups = zip(*concurrently(_outline, files), strict=True)
    counts = list(map(sum, groups))
    schema, ends = schemas[0], np.cumsum(counts)
    splits = None if "split" in map(fold, schema.names) else splits_of_files(names)
    for name, other in zip(names, schemas, strict=True):
        if set(other.names) != set(schema.names) or _class_names(other) != _class_names(schema):
            raise InputError(f"{name} and {names[0]} have different columns or classes, so they are not one table.")
    if not ends[-1]:
        raise InputError(f"{names[0]} has no rows.")
    header = [*schema.names, *["split"] * bool(splits)]
    blocks: list[_RowGroups] = []
    for name, sizes, end in zip(names, groups, ends.tolist(), strict=True):
        blocks += _blocks(root, name, sizes, end - sum(sizes))

    @cache
    def cells(at: int) -> Column:
        if at == len(schema):
            return Column.of(splits or ())[np.repeat(np.arange(len(files)), counts)]
        read = partial(_cells, schema.field(at))
        # Threads help only while a store is waited for, and each keeps buffers of its own.
        parts = concurrently(read, files) if root.is_remote else map(read, files)
        return Column.of_batches(chain.from_iterable(parts))

    def place(row: int) -> str:
        return next(one for one in blocks if row in one.rows).place(row)

    counted = list(zip(files, counts, strict=True))
    images = [column for column in schema if _holds_images(column, next(file for file, count in counted if count))]
    archives = {
        one.name: [Archive(file, n, partial(_images, one, file), one.name) for file, n in counted] for one in images
    }
    name = names[0] if len(names) == 1 else str(root)
    sheet = Sheet(name, header, np.arange(ends[-1]), cells, place, blocks)
    return Listing(sheet, root, archives, _class_names(schema))


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.filesystem.open_input_file(file.path) as stream:
            yield pq.ParquetFile(stream, buffer_size=2**22, pre_buffer=False)  # a row group may be many gigabytes
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet: {first_line(error)}") from error


def _outline(file: Location) -> tuple[pa.Schema, list[int]]:
    """Its schema, and the sizes of its row groups."""
    with _opened(file) as table:
        return table.schema_arrow, [table.metadata.row_group(at).num_rows for at in range(table.num_row_groups)]


@dataclass(frozen=True)
class _RowGroups:
    """A `RowBlock` that can be sent to a worker."""

    root: Location
    name: str
    first: int  # the table's number for the file's first row
    groups: range
    rows: range

    def place(self, row: int) -> str:
        return f"{self.name}, row {row - self.first} (from 0)"

    def numbers(self, columns: Sequence[str], rows: Ints) -> Iterator[list[Floats]]:
        start, size = self.rows.start, min(2 * _BLOCK_ROWS, int(rows[-1]) + 1 - self.rows.start)
        with _opened(self.root / self.name) as table:
            for batch in table.iter_batches(size, self.groups, list(columns), use_threads=False):
                wanted = rows[(start <= rows) & (rows < start + len(batch))]
                if len(wanted):
                    taken = batch if len(wanted) == len(batch) else batch.take(wanted - start)
                    yield [self._vectors(column, taken[column], wanted) for column in columns]
                if (start := start + len(batch)) > rows[-1]:
                    return

    def _vectors(self, column: str, values: pa.Array, rows: Ints) -> Floats:
        if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
            return np.asarray(values.to_numpy(zero_copy_only=False), np.float32)[:, None]
        if not pa.types.is_nested(values.type):
            raise InputError(f'{self.name}: "{column}" holds {values.type}, not numbers or lists of them.')
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        if (odd := rows[(lengths != lengths[0]) | (lengths == 0)]).size:
            raise InputError(f'{self.place(odd[0])}: "{column}" is empty, or not as long as the first.')
        numbers = pc.list_flatten(values).cast(pa.float32(), safe=False)
        return np.asarray(numbers.to_numpy(zero_copy_only=False).reshape(len(values), -1))


def _blocks(root: Location, name: str, sizes: Sequence[int], first: int) -> Iterator[_RowGroups]:
    begun, start, end = 0, first, first
    for at, size in enumerate(sizes, 1):
        end += size
        if end - start >= _BLOCK_ROWS or at == len(sizes):
            yield _RowGroups(root, name, first, range(begun, at), range(start, end))
            begun, start = at, end


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _has(column: pa.Field, part: str) -> bool:
    """Hugging Face keeps an image as a struct of `bytes` and `path`."""
    return bool(pa.types.is_struct(column.type) and column.type.get_field_index(part) >= 0)


def _holds_images(column: pa.Field, file: Location) -> bool:
    if not _has(column, "bytes"):
        return _is_binary(column.type)
    with _opened(file) as table:
        batches = table.iter_batches(_BATCH, columns=[f"{column.name}.bytes"])
        return any(batch[0].flatten()[0].null_count < len(batch) for batch in batches)


def _cells(column: pa.Field, file: Location) -> list[pa.Array]:
    with _opened(file) as table:
        if _has(column, "path"):
            batches = table.iter_batches(BATCH, columns=[f"{column.name}.path"], use_threads=False)
            return [_as_text(batch[0].flatten()[0]) for batch in batches]
        if _is_binary(column.type) or _has(column, "bytes"):
            return [pa.repeat("", table.metadata.num_rows)]
        batches = table.iter_batches(BATCH, columns=[column.name], use_threads=False)
        return [_as_text(batch[column.name]) for batch in batches]


def _as_text(values: pa.Array) -> pa.Array:
    """What `text` gives for each value."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_integer(values.type) or values.type in (pa.string(), STRING):
        return pc.utf8_trim_whitespace(as_strings(values)).fill_null("")
    if values.type in (pa.bool_(), pa.float32(), pa.float64()):
        encoded = values.dictionary_encode(null_encoding="encode")
        return as_strings(map(text, encoded.dictionary.to_pylist())).take(encoded.indices)
    return as_strings(map(text, values.to_pylist()))


def _images(column: pa.Field, file: Location) -> Iterator[bytes]:
    with _opened(file) as table:
        for batch in table.iter_batches(_BATCH, columns=[column.name]):
            for cell in batch[0].to_pylist():
                yield (cell["bytes"] or _beside(file, cell.get("path")) if isinstance(cell, dict) else cell) or b""


def _beside(table: Location, path: str | None) -> bytes:
    """A column may hold some images and only point to others."""
    file = table.parent / (path or "")
    return file.read() if file.is_file() else b""


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face stores a class as its index, and the names in the file's metadata."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        kinds = {name: one.get("feature", one) for name, one in features.items() if isinstance(one, dict)}  # or lists
        return {name: list(map(str, one["names"])) for name, one in kinds.items() if "names" in one}
    return {}
