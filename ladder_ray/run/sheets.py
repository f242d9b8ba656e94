"""A table for the user to open: Parquet, or CSV in which text stays text."""

import csv
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from ladder_ray.core.location import Location
from ladder_ray.run.out_files import write_out
from ladder_ray.run.runs import parquet

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_sheet(
    frame: pd.DataFrame, out: Location, inputs: Sequence[Location], schema: pa.Schema | None = None
) -> None:
    is_csv = out.name.lower().endswith(".csv")
    content = as_csv(frame) if is_csv else parquet([pa.Table.from_pandas(frame, schema, preserve_index=False)])
    write_out(content, out, inputs)


def as_csv(frame: pd.DataFrame) -> bytes:
    cells = frame.astype(object).map(_cell, na_action="ignore")
    text = cells.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # Python quotes a cell for a line feed alone, and spreadsheets end a row at either
        text = cells.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_ALL)
    return str(text).encode()


def unescaped(cell: str) -> str:
    return cell[1:] if _cell(cell[1:]) == cell else cell


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    value = "; ".join(value) if isinstance(value, list) else value
    if not isinstance(value, str):
        return str(value)
    return "'" * (value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))) + value
