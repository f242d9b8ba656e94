"""Tables in Excel and OpenDocument workbooks."""

import io
from collections.abc import Sequence

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from ladder_ray.core.errors import InputError, first_line, some
from ladder_ray.core.location import Location
from ladder_ray.data.cells import text
from ladder_ray.data.sheet import HEADER_WITHIN, Sheet, is_header

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 200_000_000


def read_workbook(file: Location, header_names: Sequence[str]) -> Sheet:
    """The one sheet whose header holds one of the `header_names`."""
    if file.info().size > MAX_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_BYTES:,} bytes for a workbook. Save it as CSV or Parquet.")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise InputError(f"{file} cannot be read as a workbook: {first_line(error)}") from error
    headers = {
        name: [at for at, row in enumerate(rows[:HEADER_WITHIN]) if is_header(map(text, row), header_names)]
        for name, rows in sheets.items()
    }
    tops = {name: found[0] for name, found in headers.items() if found}
    if not tops:
        raise InputError(f"{file.name} has no column called {some(header_names, 4)}. Name its columns in the settings.")
    if len(tops) > 1:
        raise InputError(f"{file.name} has a table on each of its sheets {some(list(tops))}. Save one by itself.")
    ((name, top),) = tops.items()
    header, *below = ([text(cell) for cell in row] for row in sheets[name][top:])
    rows = {number: cells for number, cells in enumerate(below, start=top + 2) if any(cells)}
    if not rows:
        raise InputError(f"{file.name} has a header but no rows.")
    numbers = np.fromiter(rows, int)
    return Sheet.of(file.name, header, list(rows.values()), lambda row: f"{file.name}, row {numbers[row]}")
