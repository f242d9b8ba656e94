"""What a table's columns mean: the image, the label, the split, and the attributes that the user names."""

import math
import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Floats, Texts
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.listing import SPLITS
from ladder_ray.data.sheet import Sheet, fold

# The usual names. Of two that a table has, the earlier is taken.
IMAGE_COLUMNS = (
    *("file_name", "filename", "image", "image_path", "img_path", "img_filename", "image_file", "image_name"),
    *("filepath", "file_path", "path", "file", "img"),
)
LABEL_COLUMNS = ("label", "labels", "y", "target", "class", "class_name", "cls", "category", "synset")
SPLIT_COLUMNS = ("split", "partition", "subset", "set")
MAX_CATEGORIES = 100
_NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class Roles:
    """The column that serves each purpose."""

    image: str | None
    label: str
    split: str | None
    id: str | None

    @classmethod
    def of(cls, sheet: Sheet, settings: DataSettings, *, images: bool = True, finding: str | None = None) -> Self:
        """`finding` is what a one-logit model looks for, and a column of that name holds its labels."""

        return cls(
            cls.image_of(sheet, settings) if images else None,
            settings.label_column or (finding and sheet.first([finding])) or _needed(sheet, "label", LABEL_COLUMNS),
            cls.split_of(sheet, settings),
            settings.id_column or sheet.first(["id"]),
        )

    @staticmethod
    def image_of(sheet: Sheet, settings: DataSettings) -> str:
        return settings.image_column or _needed(sheet, "image", IMAGE_COLUMNS)

    @staticmethod
    def split_of(sheet: Sheet, settings: DataSettings) -> str | None:
        """Only `split` is sure to be one. The other names are taken if they hold a split's name or number."""
        present = (sheet.header[sheet.find(name)] for name in SPLIT_COLUMNS if sheet.has(name))
        values = {*SPLITS, *_NUMBERED_SPLITS}
        likely = (
            name for name in present if fold(name) == "split" or values & set(map(str.casefold, sheet.column(name)))
        )
        return settings.split_column or next(likely, None)


def _needed(sheet: Sheet, what: str, usual: tuple[str, ...]) -> str:
    if found := sheet.first(usual):
        return found
    raise InputError(
        f'{sheet.name} has no column "{usual[0]}". Name the {what}\'s column with data.{what}_column. '
        f"Its columns are: {some(sheet.header)}."
    )


def landmarks(settings: DataSettings) -> tuple[str, ...]:
    """Names by which to know the header."""
    named = (settings.image_column, settings.label_column, *_FIELD.findall(settings.image_column or ""))
    return (*filter(None, named), IMAGE_COLUMNS[0], *LABEL_COLUMNS, *IMAGE_COLUMNS[1:])


def given_paths(sheet: Sheet, column: str) -> list[str]:
    """`column` may be a pattern over several, such as `{patient}/{scan}.dcm`."""
    parts = _FIELD.split(column)
    if sheet.has(column) or len(parts) == 1:
        return sheet.filled(column)
    cells = [sheet.filled(part) if at % 2 else [part] * len(sheet) for at, part in enumerate(parts)]
    return list(map("".join, zip(*cells, strict=True)))


def clean_path(path: str) -> str:
    """One spelling for `./a/b.jpg` and `a\\b.jpg`."""
    return posixpath.normpath(path.replace("\\", "/"))


def read_splits(sheet: Sheet, column: str | None, settings: DataSettings) -> list[str] | None:
    """Each row's "train", "val" or "test"."""
    stated = [(value.casefold(), split) for split in _NUMBERED_SPLITS.values() for value in getattr(settings, split)]
    if len(dict(stated)) < len(stated):
        raise InputError("data.train, data.val and data.test name one value twice.")
    if column is None:
        if stated:
            raise InputError(f"{sheet.name} has no split column for data.{stated[0][1]}. Name it: data.split_column.")
        return None
    cells = [cell.casefold().removesuffix(".0") for cell in sheet.column(column)]
    known, counts = SPLITS | (dict(stated) or _NUMBERED_SPLITS), Counter(cells)
    advice = "Say which values mean what with data.train, data.val and data.test."
    for row, cell in enumerate(cells):
        if cell not in known:
            raise InputError(f'{sheet.where(row)}: split "{cell}" is not one of train, val and test. {advice}')
    if not stated and 0 < counts["0"] < counts["1"]:
        raise InputError(f"{sheet.name}: split 0 usually means train and 1 val, but here 1 is the larger. {advice}")
    return [known[cell] for cell in cells]


def read_attribute(sheet: Sheet, column: str, roles: Roles, *, coded: bool = False) -> Floats | Texts:
    """Numbers, with NaN where one is missing; or categories, with an empty string. `coded` numbers are categories."""
    if fold(column) == fold(roles.label):
        raise InputError(f'The column "{column}" is the label, so it cannot be an attribute that splits a class.')
    cells = ["" if cell.casefold() in _MISSING else cell for cell in sheet.column(column)]
    if coded:
        categories = _categories([cell.removesuffix(".0") for cell in cells])
        if len(values := set(categories) - {""}) > MAX_CATEGORIES:
            raise InputError(f'data.category_columns: "{column}" has {len(values):,} values, over {MAX_CATEGORIES}.')
        return categories
    values = set(cells) - {""}
    words = {value for value in values if not _is_number(value)}
    if not words and len(values) > 2:
        return np.array([float(cell or "nan") for cell in cells])
    ambiguous = {word for word in words if _is_number("".join(word.replace(",", " ").split()))}  # 1,200 or 1 200
    if ambiguous or len(values) > MAX_CATEGORIES or len(values) - len(words) > max(2, len(words)):
        row = next(row for row, cell in enumerate(cells) if cell in (ambiguous or words))
        raise InputError(
            f'{sheet.where(row)}: "{cells[row]}" in "{column}" is not a number. An attribute column holds either '
            f"plain numbers, such as 1234.5, or at most {MAX_CATEGORIES} categories."
        )
    return _categories(cells)


def _categories(cells: list[str]) -> Texts:
    """Each in its commonest spelling."""
    commonest = {cell.casefold(): cell for cell, _ in reversed(Counter(cells).most_common())}
    return np.array([commonest[cell.casefold()] for cell in cells], dtype=object)


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
