"""Tables that are text, read by pyarrow: CSV and TSV as spreadsheets save them, and JSON. Any may be compressed."""

import codecs
import csv
import io
import json
import re
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ladder_ray.core.arrays import Bools
from ladder_ray.core.errors import InputError, first_line, some
from ladder_ray.core.location import Location
from ladder_ray.data.sheet import HEADER_WITHIN, NOT_UTF8, Sheet, holds_landmark

MAX_BYTES = 2_000_000_000
_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 2**20  # no row may be longer
_records = partial(csv.reader, skipinitialspace=True)
csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))


def read_text(file: Location, encoding: str | None = None) -> str:
    with _opened(file, encoding) as stream:
        content = stream.read()
    try:
        return str(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{file.name}, line {line}: {NOT_UTF8}") from error


def _opened(file: Location, encoding: str | None) -> pa.NativeFile:
    """Its text in UTF-8. Without an `encoding`, it is that already unless its byte-order mark says UTF-16."""
    if not file.is_file():
        raise InputError(f"The file {file} does not exist.")
    too_large = InputError(f"{file} is over the limit of {MAX_BYTES:,} bytes for a text table or a corpus.")
    if file.info().size > MAX_BYTES:
        raise too_large
    size = 0

    def counted(part: pa.Buffer) -> pa.Buffer:  # a small compressed file may hold any amount
        nonlocal size
        if (size := size + len(part)) > MAX_BYTES:
            raise too_large
        return part

    try:
        with file.filesystem.open_input_stream(file.path) as start:
            marked = json.detect_encoding(start.read(4))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {first_line(error)}") from error
    stream = pa.TransformInputStream(file.filesystem.open_input_stream(file.path), counted)
    chosen = encoding if encoding and marked == "utf-8" else marked.removesuffix("-sig")
    return pa.transcoding_input_stream(stream, codecs.lookup(chosen).name, "utf-8")


def read_delimited(file: Location, landmarks: Sequence[str], encoding: str | None = None) -> Sheet:
    """The header is the first row to hold one of the `landmarks`. Empty rows, and any above it, are passed over."""
    try:
        with _opened(file, encoding) as stream:
            start = stream.read(_BLOCK_BYTES).decode("utf-8-sig", "replace")
        delimiter, top, header = _find_header(file.name, start, landmarks)
        table = _parsed(file, encoding, delimiter, top, len(header))
        if any(pc.any(pc.match_substring_regex(column, "[\r\n]")).as_py() for column in table.columns):
            _refuse_open_quote(file, encoding, delimiter)
    except UnicodeError as error:
        raise InputError(f"{file.name} is not {encoding or 'Unicode'} text: {first_line(error)}") from error
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise InputError(f"{file.name} cannot be read as a table: {first_line(error)}") from error
    rows = top + np.flatnonzero(_filled(table.slice(top)))
    if not len(rows):
        raise InputError(f"{file.name} has a header but no rows.")
    # Rows that follow one another are a slice, which needs no copy.
    table = table.slice(rows[0], len(rows)) if rows[-1] - rows[0] + 1 == len(rows) else table.take(rows)
    return Sheet.of_text(file.name, header, table, lambda row: f"{file.name}, row {rows[row] + 1}", delimiter == ";")


def _parsed(file: Location, encoding: str | None, delimiter: str, top: int, width: int) -> pa.Table:
    """Every row of the file, as text, with short rows filled out."""
    names, ragged = list(map(str, range(width))), dict[int, str]()

    def keep(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    with _opened(file, encoding) as stream:
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    pa.default_memory_pool().release_unused()  # the parser's buffers, which are half the table's size again
    if not ragged:
        return table
    rows = {at: next(_records([line], delimiter=delimiter), []) for at, line in ragged.items()}
    if long := [at for at, cells in rows.items() if at >= top and "".join(cells[width:]).strip()]:
        raise InputError(
            f"{file.name}, row {long[0] + 1}: more cells than the header's {width}. "
            f'Put quotes around a value that holds "{delimiter}".'
        )
    fitted = pa.table(list(zip(*((cells + [""] * width)[:width] for cells in rows.values()), strict=True)), names)
    places = np.concatenate([np.setdiff1d(np.arange(len(table) + len(rows)), list(rows)), list(rows)])
    return pa.concat_tables([table, fitted]).take(np.argsort(places))


def _filled(table: pa.Table) -> Bools:
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        if not filled.all():
            filled |= pc.match_substring_regex(column.cast(pa.binary()), r"\S").to_numpy()
    return filled


def _refuse_open_quote(file: Location, encoding: str | None, delimiter: str) -> None:
    """pyarrow would take the rows after one for a cell of several lines."""
    with io.TextIOWrapper(_opened(file, encoding), "utf-8-sig", "replace", newline="") as lines:
        reader, start = _records((re.sub('" +', '"', line) for line in lines), delimiter=delimiter, strict=True), 0
        while True:
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if reader.line_num > start + 1:
                    raise InputError(f"{file.name}, line {start + 1}: {error}. Is a quote left open?") from error
            start = reader.line_num


def _find_header(name: str, start: str, landmarks: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the header's row from 1, and its cells."""
    found = [
        (len(cells) > 1, -number, len(cells), delimiter, cells)
        for delimiter in _DELIMITERS
        for number, cells in enumerate(
            islice(_records(io.StringIO(start, newline=""), delimiter=delimiter), HEADER_WITHIN), start=1
        )
        if holds_landmark(cells, landmarks)
    ]
    if not found:
        raise InputError(
            f"{name} has no column called {some(landmarks, 4)}. Name its columns in the settings. "
            f"It begins: {start.lstrip()[:80].splitlines()[:1]}"
        )
    _, number, _, delimiter, cells = max(found)
    return delimiter, -number, [cell.strip() for cell in cells]


def read_json_lines(file: Location, encoding: str | None = None) -> dict[int, object]:
    """By line number."""
    lines = enumerate(re.split("\r\n?|\n", read_text(file, encoding)), start=1)
    return {number: parse_json(line, file.name, number) for number, line in lines if line.strip()}


def read_json_table(file: Location, encoding: str | None, *, lines: bool) -> Sheet:
    """JSON Lines, or else one JSON list, with an object for each row."""
    if lines:
        found = {f"line {number}": one for number, one in read_json_lines(file, encoding).items()}
    else:
        whole = parse_json(read_text(file, encoding), file.name)
        found = {f"record {at}": one for at, one in enumerate(whole if isinstance(whole, list) else [None], start=1)}
    places, records = list(found), [one for one in found.values() if isinstance(one, dict)]
    if odd := [place for place, one in found.items() if not isinstance(one, dict)]:
        raise InputError(f'{file.name}, {odd[0]}: not an object, such as {{"file_name": ..., "label": ...}}.')
    if not records:
        raise InputError(f"{file.name} has no rows.")
    return Sheet.of_records(file.name, records, lambda row: f"{file.name}, {places[row]}")


def parse_json(text: str | bytes, name: str, first_line: int = 1) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {first_line + error.lineno - 1}: not JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name}, line {first_line}: JSON that cannot be read ({type(error).__name__}).") from error
