"""A table of any format as cells of text that know where they came from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError, some

SEPARATOR = "|"  # between the items of a cell that is a list


class Stretch(Protocol):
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
    rows: Sequence[int]  # of the source, which `cells`, `place` and `stretches` cover whole
    cells: Callable[[int], Sequence[str]]  # of the column at a place in the header
    place: Callable[[int], str]  # of a row, for a message
    stretches: Sequence[Stretch] = ()  # where the format has numbers, and not only text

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


def fold(name: str) -> str:
    """One spelling for `File Name`, `file-name` and `file_name`."""
    return "_".join(name.casefold().replace("-", " ").replace("_", " ").split())


def text(value: object) -> str:
    """A typed value as a CSV file would hold it. pandas turns whole numbers into floats beside a missing one."""
    if isinstance(value, list):
        return SEPARATOR.join(map(text, value))
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return "" if value is None else str(value).strip()
