"""Tables that are text: CSV and TSV as spreadsheets save them, and JSON."""

import csv
import io
import json
import re
from collections.abc import Sequence
from functools import partial
from itertools import islice

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data.sheet import Sheet, fold

MAX_BYTES = 2_000_000_000
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30


def read_text(file: Location) -> str:
    if not file.is_file():
        raise InputError(f"The file {file} does not exist.")
    if file.info().size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES:,} bytes for a text table or a corpus.")
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f'{file.name}, line {line}: not UTF-8 text. Save it as "CSV UTF-8" or UTF-8.') from error


def read_delimited(file: Location, landmarks: Sequence[str]) -> Sheet:
    """The header is the first row to hold one of the `landmarks`. One that starts with * stands for an ending."""
    text = read_text(file)
    delimiter, top = _find_header(file.name, text, landmarks)
    lines, start = io.StringIO(text, newline="").readlines(), 0
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    rows, numbers = [], []
    try:
        for number, record in enumerate(reader := read(lines), start=1):
            if reader.line_num > start + 1:  # a cell of several lines, or an open quote that has swallowed rows
                list(read([re.sub('" +', '"', line) for line in lines[start : reader.line_num]], strict=True))
            start = reader.line_num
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
        raise InputError(f"{file.name}, line {start + 1}: {error}. Is a quote left open?") from error
    if not rows:
        raise InputError(f"{file.name} has a header but no rows.")
    return Sheet.of(file.name, header, rows, lambda row: f"{file.name}, row {numbers[row]}")


def _find_header(name: str, text: str, landmarks: Sequence[str]) -> tuple[str, int]:
    wanted, start = set(map(fold, landmarks)), text[:100_000]
    endings = tuple(one[1:] for one in wanted if one.startswith("*"))
    found = [
        (len(cells), -number, delimiter)
        for delimiter in _DELIMITERS
        for number, cells in enumerate(
            islice(csv.reader(io.StringIO(start, newline=""), delimiter=delimiter), _HEADER_WITHIN), start=1
        )
        if any(cell in wanted or cell.endswith(endings) for cell in map(fold, cells))
    ]
    if not found:
        raise InputError(
            f"{name} has no column called {some(landmarks, 4)}. Name its columns in the settings. "
            f"It begins: {start.lstrip()[:80].splitlines()[:1]}"
        )
    _, number, delimiter = max(found, key=lambda match: (match[0] > 1, match[1], match[0]))
    return delimiter, -number


def read_json_lines(file: Location) -> dict[int, object]:
    """By line number."""
    lines = enumerate(read_text(file).split("\n"), start=1)
    return {number: parse_json(line, file.name, number) for number, line in lines if line.strip()}


def read_json_table(file: Location) -> Sheet:
    lines = read_json_lines(file)
    numbers, records = list(lines), [one for one in lines.values() if isinstance(one, dict)]
    if odd := [number for number, one in lines.items() if not isinstance(one, dict)]:
        raise InputError(f'{file.name}, line {odd[0]}: not an object, such as {{"file_name": ..., "label": ...}}.')
    if not records:
        raise InputError(f"{file.name} has no rows.")
    return Sheet.of_records(file.name, records, lambda row: f"{file.name}, line {numbers[row]}")


def parse_json(text: str | bytes, name: str, first_line: int = 1) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {first_line + error.lineno - 1}: not JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name}, line {first_line}: JSON that cannot be read ({type(error).__name__}).") from error
