"""A table of any format as cells of text that know where they came from."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import pyarrow as pa

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError, some
from ladder_ray.data.cells import fold, is_missing, is_number, read_numbers, spelling, text, without_decimal_commas

HEADER_WITHIN = 30  # rows


class RowBlock(Protocol):
    """Consecutive rows of a table's source, whose numbers can be read without the rest."""

    @property
    def rows(self) -> range: ...

    def numbers(self, columns: Sequence[str], rows: Ints) -> Iterator[list[Floats]]:
        """Of some of its rows, in rising order and a batch at a time: (n, width) for each column."""

    def place(self, row: int) -> str: ...


@dataclass(frozen=True)
class Sheet:
    name: str
    header: Sequence[str]
    rows: Sequence[int]  # of the source, which `cells`, `place` and `blocks` cover whole
    cells: Callable[[int], Sequence[str]]  # of the column at a place in the header
    place: Callable[[int], str]  # of a row, for a message
    blocks: Sequence[RowBlock] = ()  # where the format has numbers, and not only text
    table: pa.Table | None = None  # where it was read as text: the cells as they were, which take less room
    semicolons: bool = False  # between its cells, which hints at a decimal comma

    @classmethod
    def of(cls, name: str, header: Sequence[str], rows: Sequence[Sequence[str]], place: Callable[[int], str]) -> Self:
        return cls(name, header, range(len(rows)), lambda at: [row[at] for row in rows], place)

    @classmethod
    def of_records(cls, name: str, records: Sequence[dict[str, object]], place: Callable[[int], str]) -> Self:
        header = list(dict.fromkeys(key for record in records for key in record))
        return cls(name, header, range(len(records)), lambda at: [text(one.get(header[at])) for one in records], place)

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

    def column(self, column: str) -> list[str]:
        cells = self.cells(self.find(column))
        return [cells[row] for row in self.rows]

    def filled(self, column: str) -> list[str]:
        cells = self.column(column)
        if "" in cells:
            raise InputError(f'{self.where(cells.index(""))}: "{column}" is empty.')
        return cells

    def numbers(self, column: str) -> Floats:
        """With NaN where one is missing."""
        cells = self.column(column)

        def where(row: int) -> str:
            return f'{self.where(row)}: "{cells[row][:40]}" in "{column}"'

        return read_numbers(pa.array(cells, pa.string()), where, semicolons=self.semicolons)

    def categories(self, column: str, *, required: bool = True) -> list[str]:
        """Each in its commonest spelling, or "" where it is missing. Beside words, `NA` may be one of them."""
        cells = without_decimal_commas(self.filled(column) if required else self.column(column))
        counts = Counter(cells)
        worded = any(not is_missing(cell) and not is_number(cell) for cell in counts)
        shown = {
            spelling(cell): spelling(cell) if is_number(cell) else unicodedata.normalize("NFC", cell)
            for cell, _ in reversed(counts.most_common())
        }
        meant = {
            cell: "" if is_missing(cell) and not (worded and cell.casefold() == "na") else shown[spelling(cell)]
            for cell in counts
        }
        found = [meant[cell] for cell in cells]
        if required and "" in found:
            raise InputError(f'{self.where(row := found.index(""))}: "{column}" is missing ("{cells[row]}").')
        return found

    def where(self, row: int) -> str:
        return self.place(self.rows[row])

    def take(self, rows: Sequence[int]) -> Self:
        return replace(self, rows=[self.rows[at] for at in rows])

    def refuse_repeats(self, values: Sequence[str], what: str) -> None:
        seen: dict[str, int] = {}
        for row, value in enumerate(values):
            if (first := seen.setdefault(value, row)) != row:
                raise InputError(
                    f'{self.where(row)}: {what} "{value}" is already in {self.where(first)}. List it once.'
                )


def is_header(cells: Iterable[str], header_names: Sequence[str]) -> bool:
    """Whether a row is a header, by one of the names that it may have. One that starts with * stands for an ending."""
    wanted = set(map(fold, header_names))
    endings = tuple(one[1:] for one in wanted if one.startswith("*"))
    return any(cell in wanted or cell.endswith(endings) for cell in map(fold, cells))
