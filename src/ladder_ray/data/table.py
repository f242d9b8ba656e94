"""The labelled images of an audit, from a folder with `metadata.csv` or with a folder for each class."""

import math
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.digest import digest
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.core.splits import cut
from ladder_ray.data.images import find_images
from ladder_ray.data.sheet import Sheet, fold, read_sheet

MAX_CATEGORIES = 100
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")


@dataclass(frozen=True)
class Table:
    """Rows in the order of their paths: some to learn from, and some, `is_test`, only to measure on."""

    root: Location
    ids: Texts
    paths: Texts  # relative to root
    fingerprints: Texts  # of each file's place, size and time, so they change when it does
    labels: Ints
    is_test: Bools
    groups: Ints | None  # places in `group_names`
    group_names: Texts
    columns: Mapping[str, Floats | Texts]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def witness(self) -> dict[str, Location]:
        """For `Cluster.require`: an image that a worker must be able to see."""
        return {f"the data {self.root}": self.root / self.paths[0]}

    def groups_of(self, rows: Ints) -> Ints | None:
        return None if self.groups is None else self.groups[rows]

    def check_unreadable(self, unreadable: Mapping[int, str], limit: float) -> None:
        """Refuse to skip more than a share `limit` of the images, or all that there are to learn from."""
        if len(unreadable) > limit * len(self) or all(row in unreadable for row in np.flatnonzero(~self.is_test)):
            listed = some([f"{self.paths[row]} ({why})" for row, why in unreadable.items()], 5)
            raise InputError(
                f"{len(unreadable):,} of {len(self):,} images cannot be read, which is too many to skip: {listed}. "
                "Mend them, or raise data.max_unreadable."
            )


def read_table(
    root: Location, classes: Sequence[str], settings: DataSettings, seed: int, aliases: Mapping[str, int] | None = None
) -> Table:
    """Read and check DATA's val and test rows. Train rows are never looked at. `aliases` also name the classes."""
    sheet, root = _open(root, settings)
    splits = _splits(sheet, settings.split_column)
    if splits is None:
        table = _table(sheet, root, classes, aliases or {}, settings, [False] * len(sheet.rows))
        rng = np.random.default_rng([seed, 0])
        return replace(table, is_test=cut(table.labels, table.groups, settings.test_share, rng))
    if "val" not in splits:
        raise InputError(
            f'{sheet.name} has no "val" rows, and slices are found on val. Mark as val some images that the '
            "classifier was not trained on."
        )
    rows = [row for row, split in enumerate(splits) if split != "train"]
    return _table(sheet.take(rows), root, classes, aliases or {}, settings, [splits[row] == "test" for row in rows])


def read_train_rows(
    root: Location, classes: Sequence[str], settings: DataSettings, aliases: Mapping[str, int]
) -> Table | None:
    """Those that `read_table` leaves out, if there are any."""
    sheet, root = _open(root, settings)
    rows = [row for row, split in enumerate(_splits(sheet, settings.split_column) or ()) if split == "train"]
    _refuse_repeated_images(sheet, settings)
    return _table(sheet.take(rows), root, classes, aliases, settings, [False] * len(rows)) if rows else None


def read_training_table(root: Location, settings: DataSettings) -> tuple[Table, tuple[str, ...]]:
    """For a new classifier: the train rows, with val's to measure on, and their classes. With no splits, every row."""
    sheet, root = _open(root, settings)
    splits = _splits(sheet, settings.split_column) or ["train"] * len(sheet.rows)
    if "train" not in splits:
        raise InputError(f'{sheet.name} has no "train" rows. Mark as train the images to learn from.')
    _refuse_repeated_images(sheet, settings)
    taught = _filled(sheet.take([row for row, split in enumerate(splits) if split == "train"]), settings.label_column)
    classes = tuple(sorted({fold(name): name for name, _ in reversed(Counter(taught).most_common())}.values()))
    if len(classes) < 2:
        raise InputError(f'{sheet.name}: every train image is labelled "{classes[0]}". A classifier needs two classes.')
    rows = [row for row, split in enumerate(splits) if split != "test"]
    plain = settings.model_copy(update={"group_column": None, "attribute_columns": ()})
    return _table(sheet.take(rows), root, classes, {}, plain, [splits[row] == "val" for row in rows]), classes


def _table(
    sheet: Sheet,
    root: Location,
    classes: Sequence[str],
    aliases: Mapping[str, int],
    settings: DataSettings,
    is_test: Sequence[bool],
) -> Table:
    given = _filled(sheet, settings.image_column)
    paths = [clean_path(path) for path in given]
    ids = _filled(sheet, settings.id_column) if sheet.has(settings.id_column) or settings.id_column != "id" else given
    _refuse_repeats(sheet, paths, "image")
    _refuse_repeats(sheet, ids, "id")
    order = np.argsort(paths, kind="stable")
    labels = _labels(sheet, settings.label_column, classes, aliases)[order]
    cells = _filled(sheet, settings.group_column) if settings.group_column else []
    group_names, groups = np.unique(np.array(cells, dtype=object), return_inverse=True)
    return Table(
        root=root,
        ids=np.array(ids, dtype=object)[order],
        paths=np.array(paths, dtype=object)[order],
        fingerprints=_fingerprints(sheet, root, paths)[order],
        labels=labels,
        is_test=np.array(is_test)[order],
        groups=groups[order] if cells else None,
        group_names=group_names,
        columns={name: _attribute(sheet, name, settings)[order] for name in settings.attribute_columns},
    )


def clean_path(path: str) -> str:
    """One spelling for `./a/b.jpg` and `a\\b.jpg`."""
    return posixpath.normpath(path.replace("\\", "/"))


def _open(data: Location, settings: DataSettings) -> tuple[Sheet, Location]:
    landmarks = (settings.image_column, settings.label_column)
    if data.is_file():
        return read_sheet(data, landmarks), data.parent
    if not data.is_folder():
        raise InputError(f"The data folder {data} does not exist.")
    for entry in data.entries():
        if entry.base_name.lower() == "metadata.csv":
            return read_sheet(data / entry.base_name, landmarks), data
    return _from_folders(data, settings), data


def _from_folders(root: Location, settings: DataSettings) -> Sheet:
    files = [path.split("/") for path in find_images(root)]
    if not any(len(parts) > 1 for parts in files):
        raise InputError(f"{root} holds neither metadata.csv nor a folder of images for each class.")
    by_split = all(fold(parts[0]) in _SPLITS for parts in files if len(parts) > 1)
    depth = 2 if by_split else 1
    for parts in files:
        if len(parts) <= depth:
            raise InputError(f"{root / '/'.join(parts)} is in no class's folder. Move it into one, or away.")
    header = [settings.image_column, settings.label_column, settings.split_column][: depth + 1]
    return _Folders(str(root), header, [["/".join(parts), *reversed(parts[:depth])] for parts in files], [])


class _Folders(Sheet):
    """Class folders as a sheet whose messages point at a file, not a row."""

    def where(self, row: int) -> str:
        return f"{self.name}/{self.rows[row][0]}"

    def take(self, rows: Sequence[int]) -> Sheet:
        return _Folders(self.name, self.header, [self.rows[at] for at in rows], [])


def _filled(sheet: Sheet, column: str) -> list[str]:
    cells = sheet.column(column)
    if "" in cells:
        raise InputError(f'{sheet.where(cells.index(""))}: "{column}" is empty.')
    return cells


def _splits(sheet: Sheet, column: str) -> list[str] | None:
    if column == "split" and not sheet.has(column):
        return None
    cells = sheet.column(column)
    for row, cell in enumerate(cells):
        if cell.casefold() not in _SPLITS:
            raise InputError(f'{sheet.where(row)}: split "{cell}" is not one of train, val and test.')
    return [_SPLITS[cell.casefold()] for cell in cells]


def _refuse_repeated_images(sheet: Sheet, settings: DataSettings) -> None:
    """Over all the splits, or a network could learn from an image that it is then measured on."""
    _refuse_repeats(sheet, list(map(clean_path, _filled(sheet, settings.image_column))), "image")


def _refuse_repeats(sheet: Sheet, values: Sequence[str], what: str) -> None:
    seen: dict[str, int] = {}
    for row, value in enumerate(values):
        if (first := seen.setdefault(value, row)) != row:
            raise InputError(f'{sheet.where(row)}: {what} "{value}" is already in {sheet.where(first)}. List it once.')


def _labels(sheet: Sheet, column: str, classes: Sequence[str], aliases: Mapping[str, int]) -> Ints:
    spellings = Counter(map(fold, classes))
    known = {fold(name): at for at, name in enumerate(classes) if spellings[fold(name)] == 1}
    exact = {**aliases, **{name: at for at, name in enumerate(classes)}}
    labels = []
    for row, cell in enumerate(_filled(sheet, column)):
        label = exact[cell] if cell in exact else known.get(fold(cell))
        if label is None:
            raise InputError(
                f'{sheet.where(row)}: label "{cell}" is not one of the model\'s classes ({some(classes)}).'
            )
        labels.append(label)
    return np.array(labels)


def _fingerprints(sheet: Sheet, root: Location, paths: Sequence[str]) -> Texts:
    entries = root.infos(paths)
    missing = [row for row, entry in enumerate(entries) if not entry.is_file]
    if missing:
        others = f" Nor do {len(missing) - 1} more of its images." if len(missing) > 1 else ""
        raise InputError(f"{sheet.where(missing[0])}: the image {root / paths[missing[0]]} does not exist.{others}")
    return np.array([digest(root.prefix + one.path, one.size, one.mtime_ns) for one in entries], dtype=object)


def _attribute(sheet: Sheet, column: str, settings: DataSettings) -> Floats | Texts:
    """Numbers, with NaN where one is missing; or categories, with an empty string."""
    if fold(column) == fold(settings.label_column):
        raise InputError(f'data.attribute_columns: "{column}" is the label, so it cannot split a class.')
    cells = ["" if cell.casefold() in _MISSING else cell for cell in sheet.column(column)]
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
    commonest = {cell.casefold(): cell for cell, _ in reversed(Counter(cells).most_common())}
    return np.array([commonest[cell.casefold()] for cell in cells], dtype=object)


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
