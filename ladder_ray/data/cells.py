"""Parsing of table cells. Every column reader asks here whether a cell is missing, a number or a list."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.errors import InputError
from ladder_ray.data.strings import Column, iterate, matches, rewritten

SEPARATOR = "|"  # between the items of a cell that is a list
# How R, pandas, SQL, Stata, spreadsheets and people write that there is no value.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "\\n", ".", "?", "-", "--"}
    | {"#n/a", "#na", "#value!", "#ref!", "#div/0!", "#name?", "#null!", "#num!"}
)
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?")
# Lower-case cells that `spelling` may change: all that are not ASCII, and numbers that are not plain integers.
_MAY_BE_RESPELT = r"[[:^ascii:]]|^[+\-.0]|^[0-9]+[.e]"
_WHOLE_WITH_COMMA = re.compile(r"[+-]?[0-9]+,(?!000$)0+")
_BETWEEN_ITEMS = re.compile(f"[{SEPARATOR};,]")
_BETWEEN_THOUSANDS = "[ '\u00a0\u202f\u2019]"


def text(value: object) -> str:
    """Write a typed value as a CSV file would. `1.0` becomes `1`, since pandas turns integers beside NaN to floats."""
    if isinstance(value, list | tuple):
        return SEPARATOR.join(map(text, value)) if value else "[]"
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


@lru_cache(maxsize=2**14)  # each of many outputs is looked for among many columns
def fold(name: str) -> str:
    """Normalise a name, so that `File Name`, `file-name` and `file_name` are equal, and so are Unicode variants."""
    return "_".join(_caseless(name).replace("-", " ").replace("_", " ").split())


def class_key(cell: str) -> str:
    """Normalise a class's number or name. A minus is kept, since -1 is not 1 and `B-` is not `B`."""
    return spelling(cell) if is_number(cell) else fold(cell) + "-" * cell.endswith("-")


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def are_missing(cells: pa.Array) -> Bools:
    return np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING, cells.type)))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_caseless(cell)))


def spelling(cell: str) -> str:
    """Return a value's canonical spelling: "1" for `01`, `+1` and `1.00`, and lower case for words."""
    plain = _caseless(cell)
    return f"{Decimal(plain).normalize() + 0:f}" if len(plain) < 28 and _NUMBER.fullmatch(plain) else plain


def spellings(cells: Column) -> Column:
    """Return the canonical spelling of each cell of a column, and "" for a missing one."""
    cells = without_decimal_commas(cells)
    lower = pc.if_else(are_missing(cells.values), "", pc.ascii_lower(cells.values))
    return cells.with_values(rewritten(lower, spelling, _MAY_BE_RESPELT))


def without_decimal_commas(cells: Column) -> Column:
    """Rewrite `1,0` as `1`, unless the column has other commas, which show that its cells are lists."""
    with_commas = cells.values.filter(matches(cells.values, ","))
    if not all(map(_WHOLE_WITH_COMMA.fullmatch, iterate(with_commas))):
        return cells
    return cells.rewritten(lambda cell: cell.partition(",")[0], where=",")


def items(cell: str) -> list[str] | None:
    """Split a list such as `a|b`, `a, b`, `['a', 'b']` or NumPy's `[0. 1.]`. Return None for any other cell."""
    bracketed = cell[:1] + cell[-1:] in ("[]", "()", "{}")
    inner = cell[1:-1].strip() if bracketed else cell
    if _BETWEEN_ITEMS.search(inner):
        parts = _BETWEEN_ITEMS.split(inner)
    elif len(words := inner.split()) > 1 and (all(map(is_number, words)) or "' '" in inner):
        parts = inner.split("' '") if "' '" in inner else words
    elif bracketed:
        parts = [inner] if inner else []
    else:
        return None
    return [part.strip("'\" ") for part in parts]


def read_numbers(cells: pa.Array, where: Callable[[int], str], *, semicolons: bool = False) -> Floats:
    """Parse a column of text as (n,) numbers, with NaN where one is missing. `where` names a row in a message.

    The decimal mark is a point or a comma, whichever fits every cell. Where both do, `1.200` is 1.2, except in a file
    with semicolons, which spreadsheets write where the mark is a comma.
    """
    missing = are_missing(cells)
    commas = pc.any(pc.match_substring(cells, ",")).as_py()
    readings = [_with_mark(cells, ".", ","), *([_with_mark(cells, ",", ".")] if commas or semicolons else [])]
    unread = [np.flatnonzero(np.isnan(values) & ~missing) for values in readings]
    fitting = [values for values, rows in zip(readings, unread, strict=True) if not len(rows)]
    if not fitting:
        row = int(min(unread, key=len)[0])
        raise InputError(f"{where(row)} is not a number, such as 1234.5.")
    if (differing := np.flatnonzero((fitting[0] != fitting[-1]) & ~missing)).size:
        row = int(differing[0])
        raise InputError(
            f"{where(row)} is ambiguous: it is {fitting[0][row]:g} with a decimal point, and {fitting[-1][row]:g} with "
            "a decimal comma. Save the column with no thousands separator, or with another number of decimals."
        )
    return fitting[0]


def numeric(cells: pa.Array) -> Bools:
    """Tell which cells are numbers, with either decimal mark."""
    return np.asarray(~np.isnan(_with_mark(cells, ".", ",")) | ~np.isnan(_with_mark(cells, ",", ".")))


def _with_mark(cells: pa.Array, decimal: str, thousands: str) -> Floats:
    """Parse the cells with these decimal and thousands marks. A cell that does not fit them becomes NaN."""
    point, between = re.escape(decimal), f"(?:{re.escape(thousands)}|{_BETWEEN_THOUSANDS})"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{between}\d{{3}})+)"
    fits = pc.match_substring_regex(cells, rf"^[+\-\x{{2212}}]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?$")
    plain = pc.replace_substring_regex(pc.if_else(fits, cells, None), rf"^\+|{between}", "")
    plain = pc.replace_substring(pc.replace_substring(plain, decimal, "."), "\u2212", "-")
    return np.asarray(plain.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _caseless(cell: str) -> str:
    return cell.lower() if cell.isascii() else unicodedata.normalize("NFKC", cell.casefold()).replace("\u2212", "-")
