"""Text tables: CSV and TSV as spreadsheets save them, and JSON. Any of them may be compressed."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ladder_ray.core.arrays import Bools, Ints, chunks
from ladder_ray.core.errors import InputError, first_line, some
from ladder_ray.core.location import Location
from ladder_ray.data.sheet import HEADER_WITHIN, Sheet, is_header
from ladder_ray.data.strings import BATCH, Column, as_strings, rewritten

MAX_BYTES = 2_000_000_000
_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 2**20  # pyarrow parses one block at a time, so no row may be longer
_NOT_UTF8 = 'not UTF-8 text. Save it as "CSV UTF-8", or name its encoding, such as data.encoding=cp1252 for Windows.'
_QUOTED_AFTER_A_SPACE = r'(?s)^ +".*" *$'  # pyarrow leaves the quotes on such a cell
_records = partial(csv.reader, skipinitialspace=True)
csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))


class NoRowsError(InputError):
    def __init__(self, name: str, header: Sequence[str]) -> None:
        super().__init__(f"{name} has a header but no rows.")
        self.header = header


def read_text(file: Location, encoding: str | None = None) -> str:
    with _opened(file, encoding) as stream:
        content = stream.read()
    try:
        return str(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{file.name}, line {line}: {_NOT_UTF8}") from error


def _opened(file: Location, encoding: str | None) -> pa.NativeFile:
    """Open the file as a UTF-8 stream. It is transcoded if `encoding` or a byte-order mark says that it must be."""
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


def read_delimited(file: Location, header_names: Sequence[str], encoding: str | None = None) -> Sheet:
    """Read a CSV or TSV file. Its header is the first row with one of `header_names`. Empty rows are skipped."""
    try:
        with _opened(file, encoding) as stream:
            start = stream.read(_BLOCK_BYTES).decode("utf-8-sig", "replace")
        delimiter, top, header = _find_header(file.name, start, header_names)
        table = _parsed(file, encoding, delimiter, top, len(header))
        if any(pc.any(pc.match_substring_regex(column, "[\r\n]")).as_py() for column in table.columns):
            _refuse_open_quote(file, encoding, delimiter)
    except UnicodeError as error:
        raise InputError(f"{file.name} is not {encoding or 'Unicode'} text: {first_line(error)}") from error
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise InputError(f"{file.name} cannot be read as a table: {first_line(error)}") from error
    rows = top + np.flatnonzero(_non_empty_rows(table.slice(top)))
    if not len(rows):
        raise NoRowsError(file.name, header)
    numbers: range | Ints = rows
    if rows[-1] - rows[0] + 1 == len(rows):  # rows that follow one another are a slice, which needs no copy
        numbers = range(rows[0], rows[-1] + 1)
        table = table.slice(rows[0], len(rows))
    else:
        table = table.take(rows)

    def place(row: int) -> str:
        return f"{file.name}, row {numbers[row] + 1}"

    columns = _TextColumns(table, header, place)
    return Sheet(
        file.name, header, np.arange(len(table)), columns.encoded, place, (), columns.plain, semicolons=delimiter == ";"
    )


class _TextColumns:
    """A parsed file's columns. Each is kept as it was parsed until it is encoded, and then only in that form."""

    def __init__(self, table: pa.Table, header: Sequence[str], place: Callable[[int], str]) -> None:
        self._header = header
        self._place = place
        self._parsed = dict(enumerate(table.columns))
        self._encoded: dict[int, Column] = {}

    def encoded(self, at: int) -> Column:
        if at not in self._encoded:
            self._encoded[at] = Column.of_batches(self._drained(at))
        return self._encoded[at]

    def plain(self, at: int, rows: Ints) -> pa.Array:
        if at in self._encoded:
            return self._encoded[at].strings(rows)
        span = self._parsed[at][rows.min() : rows.max() + 1]  # `take` copies all the chunks that it is given
        cells = span.take(rows - rows.min()).combine_chunks()
        self._require_utf8(cells, at, rows)
        return pc.utf8_trim_whitespace(rewritten(as_strings(cells), _unquoted, _QUOTED_AFTER_A_SPACE))

    def _drained(self, at: int) -> Iterator[pa.Array]:
        for part in chunks(len(self._parsed[at]), BATCH):
            yield self.plain(at, np.arange(part.start, part.stop))
        del self._parsed[at]

    def _require_utf8(self, cells: pa.Array, at: int, rows: Ints) -> None:
        """Checked only as cells are read, since a column that is never read does no harm."""
        try:
            cells.validate(full=True)
        except pa.ArrowInvalid as error:
            contents = cells.cast(pa.binary()).to_pylist()
            invalid = [content.decode(errors="ignore").encode() != content for content in contents]
            raise InputError(f'{self._place(rows[invalid][0])}: "{self._header[at]}" is {_NOT_UTF8}') from error


def _unquoted(cell: str) -> str:
    return cell.strip(" ")[1:-1].replace('""', '"')


def _parsed(file: Location, encoding: str | None, delimiter: str, top: int, width: int) -> pa.Table:
    """Parse every row of the file as text, and pad short rows to `width` cells."""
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


def _non_empty_rows(table: pa.Table) -> Bools:
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        if not filled.all():
            filled |= pc.match_substring_regex(column.cast(pa.binary()), r"\S").to_numpy()
    return filled


def _refuse_open_quote(file: Location, encoding: str | None, delimiter: str) -> None:
    """Report a quote that is never closed, since pyarrow would read the following rows as a single cell."""
    with io.TextIOWrapper(_opened(file, encoding), "utf-8-sig", "replace", newline="") as lines:
        reader, start = _records((re.sub('" +', '"', line) for line in lines), delimiter=delimiter, strict=True), 0
        while True:
            try:
                if next(reader, None) is None:
                    return
            except csv.Error as error:
                if reader.line_num > start + 1:
                    raise InputError(f"{file.name}, line {start + 1}: {error}. Is a quote left open?") from error
            start = reader.line_num


def _find_header(name: str, start: str, header_names: Sequence[str]) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's row number (from 1) and the header's cells."""
    found = []
    for delimiter in _DELIMITERS:
        rows = islice(_records(io.StringIO(start, newline=""), delimiter=delimiter), HEADER_WITHIN)
        headers = ((number, cells) for number, cells in enumerate(rows, start=1) if is_header(cells, header_names))
        found += [(len(cells) > 1, -number, len(cells), delimiter, cells) for number, cells in headers]
    if not found:
        raise InputError(
            f"{name} has no column called {some(header_names, 4)}. Name its columns in the settings. "
            f"It begins: {start.lstrip()[:80].splitlines()[:1]}"
        )
    _, number, _, delimiter, cells = max(found)
    return delimiter, -number, [cell.strip() for cell in cells]


def read_json_lines(file: Location, encoding: str | None = None) -> dict[int, object]:
    """Return the parsed value of each line that is not blank, by line number."""
    lines = enumerate(re.split("\r\n?|\n", read_text(file, encoding)), start=1)
    return {number: parse_json(line, file.name, number) for number, line in lines if line.strip()}


def read_json_table(file: Location, encoding: str | None, *, lines: bool) -> Sheet:
    """Read JSON Lines, or else one JSON list, with an object for each row."""
    if lines:
        found = read_json_lines(file, encoding)
    else:
        whole = parse_json(read_text(file, encoding), file.name)
        found = dict(enumerate(whole if isinstance(whole, list) else [None], start=1))
    numbers = np.fromiter(found, int)

    def place(row: int) -> str:
        return f"{file.name}, {'line' if lines else 'record'} {numbers[row]}"

    records = [record for record in found.values() if isinstance(record, dict)]
    if odd := [row for row, record in enumerate(found.values()) if not isinstance(record, dict)]:
        raise InputError(f'{place(odd[0])}: not an object, such as {{"file_name": ..., "label": ...}}.')
    if not records:
        raise InputError(f"{file.name} has no rows.")
    return Sheet.of_records(file.name, records, place)


def parse_json(text: str | bytes, name: str, first_line: int = 1) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {first_line + error.lineno - 1}: not JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name}, line {first_line}: JSON that cannot be read ({type(error).__name__}).") from error
