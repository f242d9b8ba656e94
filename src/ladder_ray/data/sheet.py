"""Delimited text as spreadsheets save it, read into cells that know their row."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location

MAX_BYTES = 2_000_000_000
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    rows: list[list[str]]
    numbers: list[int]  # each row's number as a spreadsheet shows it

    def has(self, column: str) -> bool:
        return fold(column) in map(fold, self.header)

    def column(self, column: str) -> list[str]:
        found = [at for at, title in enumerate(self.header) if fold(title) == fold(column)]
        if not found:
            raise InputError(f'{self.name} has no column "{column}". Its columns are: {some(self.header)}.')
        if len(found) > 1:
            raise InputError(f'{self.name} has {len(found)} columns called "{column}". Rename all but one.')
        return [row[found[0]] for row in self.rows]

    def where(self, row: int) -> str:
        return f"{self.name}, row {self.numbers[row]}"

    def take(self, rows: Sequence[int]) -> "Sheet":
        return Sheet(self.name, self.header, [self.rows[at] for at in rows], [self.numbers[at] for at in rows])


def fold(name: str) -> str:
    """One spelling for `File Name`, `file-name` and `file_name`."""
    return "_".join(name.casefold().replace("-", " ").replace("_", " ").split())


def read_text(file: Location) -> str:
    if not file.is_file():
        raise InputError(f"The file {file} does not exist.")
    if file.filesystem.get_file_info(file.path).size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES:,} bytes for a table or a corpus.")
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f'{file.name}, line {line}: not UTF-8 text. Save it as "CSV UTF-8" or UTF-8.') from error


def read_sheet(file: Location, landmarks: Sequence[str]) -> Sheet:
    """Read a table whose header is the first row to hold one of the `landmarks` as a column's name."""
    text = read_text(file)
    delimiter, top = _find_header(file.name, text, landmarks)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    rows, numbers = [], []
    try:
        for number, record in enumerate(reader, start=1):
            cells = [cell.strip() for cell in record]
            if number == top:
                header = cells
            elif number > top and any(cells):
                if any(cells[len(header) :]):
                    raise InputError(
                        f"{file.name}, row {number}: more cells than the header's {len(header)}. "
                        f'Put quotes around a value that holds "{delimiter}".'
                    )
                rows.append(cells + [""] * (len(header) - len(cells)))
                numbers.append(number)
    except csv.Error as error:
        raise InputError(f"{file.name}, line {reader.line_num}: {error}. Is a quote left open?") from error
    if not rows:
        raise InputError(f"{file.name} has a header but no rows.")
    return Sheet(file.name, header, rows, numbers)


def _find_header(name: str, text: str, landmarks: Sequence[str]) -> tuple[str, int]:
    wanted, start = set(map(fold, landmarks)), text[:100_000]
    found = [
        (len(cells), -number, delimiter)
        for delimiter in _DELIMITERS
        for number, cells in enumerate(
            islice(csv.reader(io.StringIO(start, newline=""), delimiter=delimiter), _HEADER_WITHIN), start=1
        )
        if wanted & set(map(fold, cells))
    ]
    if not found:
        raise InputError(
            f"{name} has no column called {' or '.join(landmarks)}. It begins: {start.lstrip()[:80].splitlines()[:1]}"
        )
    _, number, delimiter = max(found, key=lambda match: (match[0] > 1, match[1], match[0]))
    return delimiter, -number
