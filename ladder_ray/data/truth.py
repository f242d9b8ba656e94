"""Attributes from a table of the user's, by each image's id. Only `evaluate` and a probe of a column read these."""

from collections.abc import Sequence

import pandas as pd

from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.cells import fold
from ladder_ray.data.columns import IMAGE_COLUMNS, LABEL_COLUMNS, MAX_CATEGORIES, Roles, id_key, read_attribute
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.sources import open_table
from ladder_ray.data.strings import Column


def read_truth(file: Location, ids: Sequence[str], attributes: Sequence[str], settings: DataSettings) -> pd.DataFrame:
    """A row for each of `ids` that the table holds, indexed by id, and a column for each attribute.

    With no `attributes` named, they are all the columns that the audit has no other use for.
    """
    naming = _naming(settings)
    sheet, rows = _rows_by_id(file, ids, settings)
    label, split = settings.label_column or sheet.first(LABEL_COLUMNS), Roles.split_of(sheet, settings)
    used = {fold(name or "") for name in (*naming, label, split, settings.group_column, "")}
    names = list(attributes) or [title for title in sheet.header if fold(title) not in used]
    if not names:
        raise InputError(f"{sheet.name} has no attribute column. Its columns are: {some(sheet.header)}.")
    sheet = sheet.take(list(rows.values()))
    columns = {fold(name): [cell.casefold() for cell in sheet.categories(name, required=False)] for name in names}
    for name, cells in columns.items():
        if "" in cells:
            where = sheet.where(cells.index(""))
            raise InputError(f'{where}: "{name}" is empty or missing. Fill it, or name the attributes.')
        if len(set(cells)) > MAX_CATEGORIES:
            raise InputError(f'{sheet.name}: "{name}" has over {MAX_CATEGORIES} values. Name the attributes to use.')
    return pd.DataFrame(columns, index=list(rows))


def read_column(file: Location, name: str, ids: Sequence[str], settings: DataSettings) -> pd.Series:
    """Numbers or categories, read as an audit reads a named column, for those of `ids` that the table holds."""
    sheet, rows = _rows_by_id(file, ids, settings)
    label = settings.label_column or sheet.first(LABEL_COLUMNS) or ""
    values = read_attribute(sheet.take(list(rows.values())), name, label, coded=name in settings.category_columns)
    return pd.Series(list(values), index=list(rows), name=name)


def _naming(settings: DataSettings) -> tuple[str, ...]:
    return (settings.id_column or "id", *([settings.image_column] if settings.image_column else IMAGE_COLUMNS))


def _rows_by_id(file: Location, ids: Sequence[str], settings: DataSettings) -> tuple[Sheet, dict[str, int]]:
    sheet = open_table(file, _naming(settings), settings.encoding).sheet
    known = {id_key(one): one for one in ids}
    candidates = (sheet.column(name) for name in _naming(settings) if sheet.has(name))
    keys = max(candidates, key=lambda cells: sum(id_key(cell) in known for cell in cells), default=Column.of([]))
    rows: dict[str, int] = {}
    for row, key in enumerate(map(id_key, keys)):
        if key in known and (first := rows.setdefault(known[key], row)) != row:
            raise InputError(f'{sheet.where(row)}: "{keys[row]}" is already in {sheet.where(first)}. List it once.')
    if not rows:
        raise InputError(f"{sheet.name} holds none of the run's images, whose ids are such as {some(ids, 2)}.")
    return sheet, rows
