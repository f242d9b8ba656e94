"""A table of any format as cells of text that know where they came from."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError, some
from ladder_ray.data.cells import fold, is_missing, is_number, read_numbers, spelling, text, without_decimal_commas
from ladder_ray.data.strings import Column

HEADER_WITHIN = 30  # rows


class RowBlock(Protocol):
    """Consecutive rows of a table's source, whose numbers can be read without the rest."""

    @property
    def rows(self) -> range: ...

    def numbers(self, columns: Sequence[str], rows: Ints) -> Iterator[list[Floats]]:
        """Of some of its rows, in rising order and a batch at a time: (n, width) for each column."""

    def place(self, row: int) -> str: ...


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    header: Sequence[str]
    rows: Ints  # of the source, which `cells`, `place` and `blocks` cover whole
    cells: Callable[[int], Column]  # of the column at a place in the header
    place: Callable[[int], str]  # of a row, for a message
    blocks: Sequence[RowBlock] = ()  # where the format has numbers, and not only text
    # Where it was read as text: some rows of a column, without the cost of encoding it, which features do not repay.
    plain_cells: Callable[[int, Ints], pa.Array] | None = None
    semicolons: bool = False  # between its cells, which hints at a decimal comma

    @classmethod
    def of(cls, name: str, header: Sequence[str], rows: Sequence[Sequence[str]], place: Callable[[int], str]) -> Self:
        columns = [Column.of(row[at] for row in rows) for at in range(len(header))]
        return cls(name, header, np.arange(len(rows)), columns.__getitem__, place)

    @classmethod
    def of_records(cls, name: str, records: Sequence[dict[str, object]], place: Callable[[int], str]) -> Self:
        header = list(dict.fromkeys(key for record in records for key in record))
        columns = [Column.of(text(record.get(title)) for record in records) for title in header]
        return cls(name, header, np.arange(len(records)), columns.__getitem__, place)

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, column: str) -> bool:
        return fold(column) in map(fold, self.header)

    def first(self, columns: Sequence[str]) -> str | None:
        """The first of `columns` that it has, as it spells it."""
        return next((self.header[self.find(column)] for column in columns if self.has(column)), None)

    def find(self, column: str) -> int:
        found = [at for at, title in enumerate(self.header) if fold(title) == fold(column)]
        if not found:
            raise InputError(f'{self.name} has no column "{column}". Its columns are: {some(self.header)}.')
        if len(found) > 1:
            raise InputError(f'{self.name} has {len(found)} columns called "{column}". Rename all but one.')
        return found[0]

    def column(self, column: str) -> Column:
        return self.cells(self.find(column))[self.rows]

    def strings(self, column: str) -> pa.Array:
        at = self.find(column)
        return self.plain_cells(at, self.rows) if self.plain_cells else self.cells(at).strings(self.rows)

    def filled(self, column: str) -> Column:
        cells = self.column(column)
        if "" in cells:
            raise InputError(f'{self.where(cells.index(""))}: "{column}" is empty.')
        return cells

    def numbers(self, column: str) -> Floats:
        """With NaN where one is missing."""
        cells = self.strings(column)

        def where(row: int) -> str:
            return f'{self.where(row)}: "{cells[row].as_py()[:40]}" in "{column}"'

        return read_numbers(cells, where, semicolons=self.semicolons)

    def categories(self, column: str, *, required: bool = True) -> Column:
        """Each in its commonest spelling, or "" where it is missing. Beside words, `NA` may be one of them."""
        cells = without_decimal_commas(self.filled(column) if required else self.column(column))
        counts = cells.counts
        worded = any(not is_missing(cell) and not is_number(cell) for cell in counts)
        shown = {
            spelling(cell): spelling(cell) if is_number(cell) else unicodedata.normalize("NFC", cell)
            for cell, _ in reversed(counts.most_common())
        }
        meant = {
            cell: "" if is_missing(cell) and not (worded and cell.casefold() == "na") else shown[spelling(cell)]
            for cell in counts
        }
        found = cells.rewritten(meant.__getitem__)
        if required and "" in found:
            raise InputError(f'{self.where(row := found.index(""))}: "{column}" is missing ("{cells[row]}").')
        return found

    def where(self, row: int) -> str:
        return self.place(int(self.rows[row]))

    def take(self, rows: Sequence[int] | Ints) -> Self:
        return replace(self, rows=self.rows[np.asarray(rows, int)])

    def refuse_repeats(self, cells: Column, what: str) -> None:
        if len(cells.values) < len(cells):
            first = cells.first_equal()
            row = int(np.argmax(first != np.arange(len(cells))))
            raise InputError(
                f'{self.where(row)}: {what} "{cells[row]}" is already in {self.where(first[row])}. List it once.'
            )


def is_header(cells: Iterable[str], header_names: Sequence[str]) -> bool:
    """Whether a row is a header, by one of the names that it may have. One that starts with * stands for an ending."""
    wanted = set(map(fold, header_names))
    endings = tuple(one[1:] for one in wanted if one.startswith("*"))
    return any(cell in wanted or cell.endswith(endings) for cell in map(fold, cells))
