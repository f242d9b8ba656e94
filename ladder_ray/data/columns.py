"""The role of each column of a table: the image, the label, the split, the group and the user's attributes."""

import posixpath
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ladder_ray.core.arrays import Floats
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import AUTO, DataSettings
from ladder_ray.data.cells import are_missing, fold, numeric, spelling, spellings
from ladder_ray.data.labels import class_columns
from ladder_ray.data.listing import SPLITS
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.strings import BATCH, Column, iterate, rewritten

# The usual names of each role's column. If a table has two of them, the earlier one is taken.
IMAGE_COLUMNS = (
    *("file_name", "filename", "image", "image_path", "img_path", "img_filename", "image_file", "image_name"),
    *("filepath", "file_path", "path", "file", "img", "image_id"),
)
LABEL_COLUMNS = ("label", "labels", "y", "target", "class", "class_name", "cls", "category", "synset")
SPLIT_COLUMNS = ("split", "partition", "subset", "set")
MAX_CATEGORIES = 100  # an attribute with more values is more likely an id than a category
_NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}
_UNCLEAN_PATH = r"^$|\\|//|/$|(^|/)\.\.?(/|$)"  # all that `clean_path` changes
_FIELD = re.compile(r"\{([^{}]+)\}")
# The names of columns that say which images belong together, and so are not independent evidence.
_PEOPLE = "patient|subject|participant|person|donor|mrn"
_FOOTAGE = "video|clip"
_THINGS = "lesion|study|case|exam|series|slide|specimen|group"
_GROUP_NAME = re.compile(f"{_PEOPLE}|{_FOOTAGE}|{_THINGS}")
_GROUP_ID_NAME = re.compile(
    f".*(?:{_PEOPLE}|{_FOOTAGE}|{_THINGS})(?:id|uid|instanceuid|no|nr|num|number|code|key)|patientname"
    f"|.*(?:{_FOOTAGE})(?:name|file|filename|path)|(?:source|src)video|(?:sequence|seq|recording|scan|volume)u?id"
)
_MIN_GROUPS = 10  # a column of fewer values may as well hold categories
_ADVICE = "Name the column whose images belong together with data.group_column, or set it to null if none does."


@dataclass(frozen=True)
class Roles:
    """The names of the columns that hold the image, the label, the split and the id."""

    image: str | None
    label: str
    split: str | None
    id: str | None

    @classmethod
    def of(cls, sheet: Sheet, settings: DataSettings, *, images: bool = True, classes: Classes | None = None) -> Self:
        """Find the columns. Labels may also be under a one-logit model's finding, or in one column per class."""
        own = sheet.first([classes.finding]) if classes and classes.finding else None
        label = settings.label_column or own or sheet.first(LABEL_COLUMNS)
        one_hot = list(filter(None, class_columns(sheet, classes))) if classes and not label else []
        return cls(
            cls.image_of(sheet, settings) if images else None,
            label or some(one_hot) or _required_column(sheet, "label", LABEL_COLUMNS),
            cls.split_of(sheet, settings),
            cls.id_of(sheet, settings),
        )

    @staticmethod
    def id_of(sheet: Sheet, settings: DataSettings) -> str | None:
        return settings.id_column or sheet.first(["id"])

    @staticmethod
    def image_of(sheet: Sheet, settings: DataSettings) -> str:
        return settings.image_column or _required_column(sheet, "image", IMAGE_COLUMNS)

    @staticmethod
    def split_of(sheet: Sheet, settings: DataSettings) -> str | None:
        """Find the split column. One not called `split` counts only if it holds a split's name or number."""
        present = (sheet.header[sheet.find(name)] for name in SPLIT_COLUMNS if sheet.has(name))
        values = {*SPLITS, *_NUMBERED_SPLITS}
        likely = (name for name in present if fold(name) == "split" or spellings(sheet.column(name)).isin(values).any())
        return settings.split_column or next(likely, None)


def _required_column(sheet: Sheet, what: str, usual: tuple[str, ...]) -> str:
    if found := sheet.first(usual):
        return found
    one_hot = ", or give one-hot columns the names of the model's classes" * (what == "label")
    raise InputError(
        f'{sheet.name} has no column "{usual[0]}". Name the {what}\'s column with data.{what}_column{one_hot}. '
        f"Its columns are: {some(sheet.header)}."
    )


def header_names(settings: DataSettings) -> tuple[str, ...]:
    """Return the column names by which a table's header row is recognised."""
    named = (settings.image_column, settings.label_column, *_FIELD.findall(settings.image_column or ""))
    return (*filter(None, named), IMAGE_COLUMNS[0], *LABEL_COLUMNS, *IMAGE_COLUMNS[1:])


def image_paths(sheet: Sheet, column: str) -> Column:
    """Return each row's image path. `column` may be a pattern over several columns: `{patient}/{scan}.dcm`."""
    parts = _FIELD.split(column)
    if sheet.has(column) or len(parts) == 1:
        return sheet.filled(column)
    cells = [sheet.filled(part) if at % 2 else Column.repeat(part, len(sheet)) for at, part in enumerate(parts)]
    return Column.joined(cells, "")


def id_key(name: str) -> str:
    """By which another table's row finds its image, however that table spells the path."""
    return unicodedata.normalize("NFC", clean_path(name))


def id_keys(names: pa.Array) -> pa.Array:
    return rewritten(names, id_key, where=f"{_UNCLEAN_PATH}|[[:^ascii:]]")


def clean_path(path: str) -> str:
    """Normalise a path, so that `./a/b.jpg` and `a\\b.jpg` are equal."""
    return posixpath.normpath(path.replace("\\", "/"))


def clean_paths(paths: Column) -> Column:
    return paths.rewritten(clean_path, where=_UNCLEAN_PATH)


def read_splits(sheet: Sheet, column: str | None, settings: DataSettings) -> Column | None:
    """Return "train", "val" or "test" for each row, or None if the table has no split column."""
    stated = [(spelling(value), split) for split in _NUMBERED_SPLITS.values() for value in getattr(settings, split)]
    if len(dict(stated)) < len(stated):
        raise InputError("data.train, data.val and data.test name one value twice.")
    if column is None:
        if stated:
            raise InputError(f"{sheet.name} has no split column for data.{stated[0][1]}. Name it: data.split_column.")
        return None
    cells = spellings(sheet.column(column))
    known = SPLITS | (dict(stated) or _NUMBERED_SPLITS)
    advice = "Say which values mean what with data.train, data.val and data.test."
    if (unknown := ~cells.isin(known)).any():
        row = int(unknown.argmax())
        raise InputError(f'{sheet.where(row)}: split "{cells[row]}" is not one of train, val and test. {advice}')
    if not stated and 0 < cells.count("0") < cells.count("1"):
        raise InputError(f"{sheet.name}: split 0 usually means train and 1 val, but here 1 is the larger. {advice}")
    return cells.rewritten(known.__getitem__)


def read_attribute(sheet: Sheet, column: str, label: str, *, coded: bool = False) -> Floats | Column:
    """Read (n,) numbers with NaN for missing, or categories with "". `coded` numbers are read as categories."""
    if fold(column) == fold(label):
        raise InputError(f'The column "{column}" is the label, so it cannot be an attribute that splits a class.')
    values = sheet.column(column).values
    values = values.filter(~are_missing(values))
    numbers = int(numeric(values).sum())
    spelt = set(map(spelling, iterate(values[:BATCH])))  # enough of them to tell whether there are more than two
    # A word among many numbers is a typo, which `read_numbers` will report. Two numbers are two categories.
    if not coded and numbers > max(2, len(values) - numbers) and len(spelt) > 2:
        return sheet.numbers(column)
    categories = sheet.categories(column, required=False)
    if (count := _count_values(categories)) > MAX_CATEGORIES:
        raise InputError(
            f'{sheet.name}: "{column}" has {count:,} categories, over the limit of {MAX_CATEGORIES}. '
            "Merge the rare ones. If it says which images belong together, name it in data.group_column."
        )
    return categories


def group_column(sheet: Sheet, setting: str | None, taken: Collection[str | None]) -> str | None:
    """Return the group column: the one set or, for `auto`, one named like a group and not `taken` by another role."""
    if setting != AUTO:
        return setting
    found = dict[str, Column]()
    for title, name in _named_like_groups(sheet, taken).items():
        cells = spellings(sheet.column(title))
        count = _count_values(cells)
        if count == len(cells) - cells.count(""):
            continue
        if count >= _MIN_GROUPS:
            found[title] = cells
        # A few values under a name such as `study` or `group` are categories, as in a fairness benchmark.
        elif not (re.fullmatch(_THINGS, name) or "group" in name):
            raise InputError(f'{sheet.name}: "{title}" is named like a group, but has only {count} values. {_ADVICE}')
    widest = [title for title, cells in found.items() if all(_is_nested(cells, other) for other in found.values())]
    if found and not widest:
        raise InputError(f"{sheet.name}: {some(list(found))} group the images in different ways. {_ADVICE}")
    return widest[0] if widest else None


def distinct_group_column(sheet: Sheet) -> str | None:
    """Return a column named like a group, a patient's by preference, that has another value in every row."""
    names = _named_like_groups(sheet, ())
    for title in sorted(names, key=lambda title: not re.search(_PEOPLE, names[title])):
        cells = spellings(sheet.column(title))
        if 0 < _count_values(cells) == len(cells) - cells.count(""):
            return title
    return None


def _named_like_groups(sheet: Sheet, taken: Collection[str | None]) -> dict[str, str]:
    """Those columns' titles, each with its letters and digits."""
    used = {fold(name) for name in taken if name}
    names = {title: re.sub(r"[\W_]", "", fold(title)) for title in sheet.header if fold(title) not in used}
    return {title: one for title, one in names.items() if _GROUP_NAME.fullmatch(one) or _GROUP_ID_NAME.fullmatch(one)}


def _count_values(cells: Column) -> int:
    """How many distinct cells it has, apart from the empty one."""
    return len(cells.values) - ("" in cells)


def _is_nested(outer: Column, inner: Column) -> bool:
    """Tell whether each inner group lies within one outer group, as a lesion belongs to one patient."""
    first = inner.first_equal()
    alone_or_first = inner.isin([""]) | (first == np.arange(len(inner)))
    with_first = (outer.codes == outer.codes[first]) & ~outer.isin([""])
    return bool((alone_or_first | with_first).all())
