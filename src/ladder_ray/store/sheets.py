"""A table for the user to open: Parquet, or CSV in which text stays text."""

import posixpath

import pandas as pd
import pyarrow as pa

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.location import Location
from ladder_ray.store.runs import parquet

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_name(out: Location) -> None:
    if posixpath.splitext(out.name)[1].lower() not in (".csv", ".parquet") or out.is_folder():
        raise InputError(f"{out} must be a file whose name ends in .csv or .parquet.")


def write_sheet(frame: pd.DataFrame, out: Location, schema: pa.Schema | None = None) -> None:
    if out.name.lower().endswith(".csv"):
        content = frame.astype(object).map(_cell, na_action="ignore").to_csv(index=False).encode()
    else:
        content = parquet(pa.Table.from_pandas(frame, schema, preserve_index=False))
    try:
        out.write(content)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {first_line(error)}") from error


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    value = "; ".join(value) if isinstance(value, list) else value
    return "'" * value.startswith(_FORMULA_STARTS) + value if isinstance(value, str) else str(value)
