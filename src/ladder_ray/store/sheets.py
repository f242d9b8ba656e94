"""A table for the user to open: Parquet, or CSV in which text stays text."""

import csv
import posixpath
from collections.abc import Sequence
from contextlib import suppress

import pandas as pd
import pyarrow as pa

from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, WriteError
from ladder_ray.core.location import Location, user_cache
from ladder_ray.store.runs import parquet

_FORMULA_STARTS = ("=", "+", "-", "@")


def check_out(out: Location, inputs: Sequence[Location]) -> None:
    """A file that exists is replaced only if it is a table that Ladder wrote there, unchanged, and is not an input."""
    if posixpath.splitext(out.name)[1].lower() not in (".csv", ".parquet") or out.is_folder():
        raise InputError(f"{out} must be a file whose name ends in .csv or .parquet.")
    if not out.exists():
        return
    if any(out.is_at(one) for one in inputs):
        raise InputError(f"{out} is an input of this command, which would replace it. Give --out a new file.")
    if not _receipt(out, out.read()).is_file():
        raise InputError(
            f"{out} exists, and Ladder cannot show that it wrote it as it is now. Give --out a new file, or delete it."
        )


def write_sheet(
    frame: pd.DataFrame, out: Location, inputs: Sequence[Location], schema: pa.Schema | None = None
) -> None:
    if out.name.lower().endswith(".csv"):
        cells = frame.astype(object).map(_cell, na_action="ignore")
        text = cells.to_csv(index=False, lineterminator="\n")
        if "\r" in text:  # Python quotes a cell for a line feed alone, and spreadsheets end a row at either
            text = cells.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_ALL)
        content = text.encode()
    else:
        content = parquet(pa.Table.from_pandas(frame, schema, preserve_index=False))
    check_out(out, inputs)
    try:
        out.write(content)
    except WriteError as error:
        raise InputError(str(error)) from error
    with suppress(OSError):  # with a read-only home, the file is only never replaced
        _receipt(out, content).write(b"")


def _receipt(out: Location, content: bytes) -> Location:
    """A CSV file has no room for a mark, so the user's cache keeps a hash of each table's place and content."""
    return user_cache() / "tables" / digest(str(out), content)


def _cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    value = "; ".join(value) if isinstance(value, list) else value
    if not isinstance(value, str):
        return str(value)
    return "'" * (value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))) + value
