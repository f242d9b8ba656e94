"""Text in Arrow arrays, so that a million cells are not a million Python objects."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from ladder_ray.core.arrays import Bools, Ints, Texts, chunks
from ladder_ray.core.digest import digest

STRING = pa.large_string()  # a column may hold more than 2 GB
BATCH = 16_384  # cells that are hashed, or are Python objects, at one time


def as_strings(cells: Iterable[str] | pa.Array) -> pa.Array:
    """Arrow holds only UTF-8, so a lone surrogate, as JSON and tar files can have, is written as its escape."""
    if isinstance(cells, pa.Array):
        return cells.cast(STRING)
    encoded = (cell.encode(errors="backslashreplace") for cell in cells)
    batches = []
    while batch := list(islice(encoded, BATCH)):
        batches.append(pa.array(batch, STRING))
    return pa.chunked_array(batches, STRING).combine_chunks()


def iterate(strings: pa.Array) -> Iterator[str]:
    for part in chunks(len(strings), BATCH):
        yield from strings[part].to_pylist()


def matches(strings: pa.Array, pattern: str) -> Bools:
    """Which strings hold a match of a regular expression, in RE2's syntax."""
    return np.asarray(pc.match_substring_regex(strings, pattern))


def rewritten(strings: pa.Array, rewrite: Callable[[str], str], where: str = "") -> pa.Array:
    """Rewrite the strings that match the pattern `where`. The others never become Python objects."""
    chosen = matches(strings, where)
    if not chosen.any():
        return strings
    return pc.replace_with_mask(strings, chosen, as_strings(map(rewrite, iterate(strings.filter(chosen)))))


def prefixed(prefix: str, strings: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(as_strings(strings), 0, 0, prefix)


@dataclass(frozen=True, eq=False, repr=False)
class Strings(Sequence[str]):
    """A text for each row, such as its id. Only the rows that are asked for become Python objects."""

    arrow: pa.Array

    @classmethod
    def of(cls, cells: "Iterable[str] | pa.Array") -> "Strings":
        return cells if isinstance(cells, Strings) else cls(as_strings(cells))

    def __len__(self) -> int:
        return len(self.arrow)

    def __iter__(self) -> Iterator[str]:
        return iterate(self.arrow)

    @overload  # type: ignore[override]
    def __getitem__(self, rows: int | np.integer[Any]) -> str: ...

    @overload
    def __getitem__(self, rows: slice | Ints | Bools) -> Texts: ...

    def __getitem__(self, rows: int | np.integer[Any] | slice | Ints | Bools) -> str | Texts:
        if isinstance(rows, int | np.integer):
            return str(self.arrow[int(rows)].as_py())
        part = self.arrow[rows] if isinstance(rows, slice) else self.take(rows).arrow
        return np.asarray(part.to_numpy(zero_copy_only=False), object)

    def take(self, rows: Ints | Bools) -> "Strings":
        return Strings(self.arrow.filter(rows) if rows.dtype == bool else self.arrow.take(rows))

    def isin(self, cells: Iterable[str] | pa.Array) -> Bools:
        return np.asarray(pc.is_in(self.arrow, Strings.of(cells).arrow))

    def codes(self) -> Ints:
        """A number that equal texts share, in the order in which they first occur."""
        return np.asarray(self.arrow.dictionary_encode().indices)

    def __repr__(self) -> str:
        """It stands for the whole content in the key of a stage."""
        return f"Strings({self.key})"

    @property
    def key(self) -> str:
        return digest(*(digest(self[part]) for part in chunks(len(self), BATCH)))


@dataclass(frozen=True, eq=False)
class Column(Sequence[str]):
    """Cells of text, dictionary-encoded: ["dog", "cat", "dog"] has the values ["cat", "dog"] and the codes [1, 0, 1].

    Codes compare and sort as their cells do, and a rule for cells is applied once to each value.
    """

    values: pa.Array  # the distinct cells, sorted
    codes: Ints  # each row's index in `values`

    @classmethod
    def of(cls, cells: Iterable[str] | pa.Array) -> Self:
        return cls.of_batches([as_strings(cells)])

    @classmethod
    def of_batches(cls, batches: Iterable[pa.Array]) -> Self:
        values, codes = _encoded(batches)
        _release_freed(len(codes))
        column = cls._sorted(values, codes)
        del values, codes
        _release_freed(len(column))
        return column

    @classmethod
    def repeat(cls, cell: str, count: int) -> Self:
        return cls(as_strings([cell] if count else []), np.broadcast_to(np.int32(0), count))

    @classmethod
    def joined(cls, columns: Sequence["Column"], separator: str) -> Self:
        """Each row's cells, with `separator` between them."""
        between = pa.scalar(separator, STRING)
        batches = ([column.strings(part) for column in columns] for part in chunks(len(columns[0]), BATCH))
        return cls.of_batches(pc.binary_join_element_wise(*batch, between) for batch in batches)

    @classmethod
    def _sorted(cls, values: pa.Array, codes: Ints) -> Self:
        """From values that are in any order, and may repeat."""
        ranks = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32)
        ranks -= 1
        examples = np.empty(ranks.max(initial=-1) + 1, np.int32)
        examples[ranks] = np.arange(len(ranks), dtype=np.int32)
        _release_freed(len(ranks))
        return cls(values.take(examples), ranks[codes])

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[str]:
        for part in chunks(len(self), BATCH):
            yield from self.strings(part).to_pylist()

    @overload
    def __getitem__(self, rows: int) -> str: ...

    @overload
    def __getitem__(self, rows: slice | Ints | Bools) -> Self: ...

    def __getitem__(self, rows: int | slice | Ints | Bools) -> str | Self:
        codes = self.codes[rows]
        if not np.ndim(codes):
            return str(self.values[int(codes)].as_py())
        used = np.zeros(len(self.values), bool)
        used[codes] = True
        if used.all():
            return type(self)(self.values, codes)
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        return type(self)(self.values.filter(used), renumbered[codes])

    def __contains__(self, cell: object) -> bool:
        return bool(pc.index(self.values, pa.scalar(cell, STRING)).as_py() >= 0)

    def count(self, value: str) -> int:
        return int(self.isin([value]).sum())

    def strings(self, rows: slice | Ints) -> pa.Array:
        return self.values.take(self.codes[rows])

    def arrow(self) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(self.codes, self.values)

    def isin(self, cells: Collection[str]) -> Bools:
        """(rows,)"""
        found: Bools = np.asarray(pc.is_in(self.values, as_strings(cells)))
        return found[self.codes]

    def first_rows(self) -> Ints:
        """The row in which each value first occurs. -> (values,)"""
        first = np.full(len(self.values), len(self), np.int32)
        np.minimum.at(first, self.codes, np.arange(len(self), dtype=np.int32))
        return first

    def first_equal(self) -> Ints:
        """For each row, the first row with the same cell, which may be itself. -> (rows,)"""
        return self.first_rows()[self.codes]

    @cached_property
    def counts(self) -> Counter[str]:
        """In the order in which the values first occur. They become Python objects, so this suits labels, not ids."""
        order = np.argsort(self.first_rows())
        counts = np.bincount(self.codes)[order]
        return Counter(dict(zip(self.values.take(order).to_pylist(), counts.tolist(), strict=True)))

    def map(self, function: Callable[[str], object], dtype: DTypeLike) -> NDArray[Any]:
        """(rows,)"""
        return np.fromiter(map(function, iterate(self.values)), dtype)[self.codes]

    def rewritten(self, rewrite: Callable[[str], str], where: str = "") -> Self:
        return self.with_values(rewritten(self.values, rewrite, where))

    def with_values(self, values: pa.Array) -> Self:
        """With each value replaced by the one at its index."""
        return self if values.equals(self.values) else self._sorted(values, self.codes)

    def with_cells(self, rows: Ints, cells: pa.Array) -> Self:
        """With the cells of these rows replaced."""
        if not len(rows):
            return self
        codes = self.codes.copy()
        codes[rows] = len(self.values) + np.arange(len(rows))
        return self._sorted(pa.concat_arrays([self.values, cells]), codes)[:]  # which drops the values that no row has


def _encoded(batches: Iterable[pa.Array]) -> tuple[pa.Array, Ints]:
    """Values and codes. Each batch is hashed by itself, since a hash table of a million paths outweighs them."""
    values: list[pa.Array] = []
    codes = [np.empty(0, np.int32)]
    count = 0
    for strings in batches:
        for part in chunks(len(strings), BATCH):
            encoded = as_strings(strings[part]).dictionary_encode()
            values.append(encoded.dictionary)
            codes.append(encoded.indices.to_numpy() + count)
            count += len(encoded.dictionary)
    _release_freed(count)
    return pa.chunked_array(values, STRING).combine_chunks(), np.concatenate(codes)


def _release_freed(cells: int) -> None:
    """Arrow's allocator is slow to hand memory back, so each step's copy of a large column would add to the peak."""
    if cells > BATCH:
        pa.default_memory_pool().release_unused()
