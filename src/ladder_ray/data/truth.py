"""A table of true attributes, which only `ladder evaluate` reads."""

from collections.abc import Sequence

import pandas as pd

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.sheet import fold, read_sheet
from ladder_ray.data.table import MAX_CATEGORIES, clean_path


def read_truth(file: Location, ids: Sequence[str], attributes: Sequence[str], settings: DataSettings) -> pd.DataFrame:
    """A row for each of `ids` that the table holds, indexed by id, and a column for each attribute.

    With no `attributes` named, they are all the columns that the audit has no other use for.
    """
    sheet = read_sheet(file, (settings.id_column, settings.image_column))
    known = {clean_path(one): one for one in ids}
    keys = max(
        (sheet.column(name) for name in (settings.id_column, settings.image_column) if sheet.has(name)),
        key=lambda cells: sum(clean_path(cell) in known for cell in cells),
    )
    rows: dict[str, int] = {}
    for row, key in enumerate(map(clean_path, keys)):
        if key in known and (first := rows.setdefault(known[key], row)) != row:
            raise InputError(f'{sheet.where(row)}: "{keys[row]}" is already in {sheet.where(first)}. List it once.')
    if not rows:
        raise InputError(f"{sheet.name} holds none of the run's images, whose ids are such as {some(ids, 2)}.")
    roles = (settings.id_column, settings.image_column, settings.label_column, settings.split_column)
    used = set(map(fold, (*roles, settings.group_column or "", "")))
    names = list(attributes) or [title for title in sheet.header if fold(title) not in used]
    if not names:
        raise InputError(f"{sheet.name} has no attribute column. Its columns are: {some(sheet.header)}.")
    sheet = sheet.take(list(rows.values()))
    columns = {fold(name): [cell.casefold() for cell in sheet.column(name)] for name in names}
    for name, cells in columns.items():
        if "" in cells:
            raise InputError(f'{sheet.where(cells.index(""))}: "{name}" is empty. Fill it, or name the attributes.')
        if len(set(cells)) > MAX_CATEGORIES:
            raise InputError(f'{sheet.name}: "{name}" has over {MAX_CATEGORIES} values. Name the attributes to use.')
    return pd.DataFrame(columns, index=list(rows))
