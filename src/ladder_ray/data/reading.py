"""From DATA to a `Table`: its rows, checked against the classifier and against each other."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Ints, Texts
from ladder_ray.core.classes import Classes
from ladder_ray.core.digest import digest, distinct
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.core.splits import cut
from ladder_ray.data.columns import (
    IMAGE_COLUMNS,
    MAX_CATEGORIES,
    Roles,
    clean_path,
    given_paths,
    landmarks,
    read_attribute,
    read_splits,
)
from ladder_ray.data.labels import read_labels
from ladder_ray.data.listing import Pack
from ladder_ray.data.sheet import Sheet, fold
from ladder_ray.data.sources import open_listing
from ladder_ray.data.table import Table


@dataclass(frozen=True)
class Files:
    """Some rows of DATA, and their images."""

    rows: Ints
    order: Ints  # that of their paths
    given: Texts  # the paths, as the table has them
    paths: Texts
    fingerprints: Texts
    packs: Sequence[Pack]


class Data:
    """DATA, listed. Its methods give the rows that one command needs, and look at no other row's image or label."""

    def __init__(self, place: Location, settings: DataSettings, *, images: bool = True, train: bool = False) -> None:
        self.place, self._settings, self._images = place, settings, images
        self._listing = open_listing(place, landmarks(settings), with_train=train)
        self.sheet = self._listing.sheet
        inside = (self.sheet.first([name]) for name in IMAGE_COLUMNS)
        if not settings.image_column and (packed := [name for name in inside if name in self._listing.packs]):
            self._settings = settings.model_copy(update={"image_column": packed[0]})  # not a file name beside them
        self._root = Location.of(settings.root) if settings.root else self._listing.root

    def roles(self, classes: Classes | None = None) -> Roles:
        return Roles.of(self.sheet, self._settings, images=self._images, finding=classes.finding if classes else None)

    @cached_property
    def splits(self) -> list[str] | None:
        return read_splits(self.sheet, Roles.split_of(self.sheet, self._settings), self._settings)

    @cached_property
    def audited_files(self) -> Files:
        """The val and test rows, as far as they can be checked without the classifier, which is slow to load."""
        if self.splits is None:
            return self._files(range(len(self.sheet)))
        if "val" not in self.splits:
            raise InputError(
                f'{self.sheet.name} has no "val" rows, and slices are found on val. Mark as val some images that '
                "the classifier was not trained on, or name their split with data.val."
            )
        if (overlap := self.overlap()) and not self._settings.allow_overlap:
            raise InputError(f"{overlap} Put each in one split, or set data.allow_overlap=true.")
        return self._files(self._rows("val", "test"))

    def audited(self, classes: Classes, seed: int) -> Table:
        """The val and test rows. With no splits, they are cut here."""
        table = self._table(self.audited_files, classes, "test", self._settings)
        if self.splits is not None:
            return table
        rng = np.random.default_rng([seed, 0])
        return replace(table, is_test=cut(table.labels, table.groups, self._settings.test_share, rng))

    def train(self, classes: Classes) -> Table | None:
        rows = self._rows("train")
        return self._table(self._files(rows), classes, "", self._settings) if rows else None

    def to_learn(self) -> tuple[Table, tuple[str, ...]]:
        """For a new classifier: the train rows, with val's to measure on, and their classes. With no splits, all."""
        everything = range(len(self.sheet))
        if not (taught := self._rows("train") if self.splits else everything):
            raise InputError(f'{self.sheet.name} has no "train" rows. Mark as train the images to learn from.')
        if len(classes := self.class_names(taught)) < 2:
            raise InputError(f'{self.sheet.name}: every train image is labelled "{classes[0]}". It needs two classes.')
        plain = self._settings.model_copy(
            update={"group_column": None, "attribute_columns": (), "category_columns": ()}
        )
        rows = self._rows("train", "val") if self.splits else everything
        return self._table(self._files(rows), Classes(classes), "val", plain), classes

    def attribute_values(self, columns: Sequence[str], rows: Ints, classes: Classes | None = None) -> Ints:
        """For each of these rows of DATA, a number from 0 for its values in `columns` taken together."""
        sheet = self.sheet.take(rows.tolist())
        if labels := [column for column in columns if fold(column) == fold(self.roles(classes).label)]:
            raise InputError(f'baseline.attributes: "{labels[0]}" is the label, which is part of every group already.')
        cells = list(zip(*(map(_group, sheet.filled(column)) for column in columns), strict=True))
        numbers = {values: at for at, values in enumerate(sorted(set(cells)))}
        if len(numbers) > MAX_CATEGORIES:
            raise InputError(
                f"baseline.attributes: {sheet.name} has {len(numbers):,} values of {' and '.join(columns)}, and groups "
                f"take at most {MAX_CATEGORIES}. Put numbers into bands."
            )
        return np.array([numbers[values] for values in cells], int)

    def class_names(self, rows: Sequence[int] | None = None) -> tuple[str, ...]:
        """As the table has them: in these rows, or else in val's."""
        column, rows = self.roles().label, rows or self._rows("val") or range(len(self.sheet))
        if self._settings.positive:
            return f"non-{self._settings.positive}", self._settings.positive
        if names := self.own_class_names():
            return tuple(names)
        counts = Counter(self.sheet.take(rows).filled(column))
        return tuple(sorted({fold(name): name for name, _ in reversed(counts.most_common())}.values()))

    def own_class_names(self) -> Sequence[str]:
        """In the order of their indices, if the table's format records them."""
        return self._names(self.roles().label) if self._listing.names else ()

    def overlap(self) -> str | None:
        """In words, if a group has images in two splits."""
        column, first = self._settings.group_column, dict[str, int]()
        if not (column and self.splits):
            return None
        cells = self.sheet.column(column)
        pairs = ((first.setdefault(_group(cell), row), row) for row, cell in enumerate(cells) if cell)
        both = [(one, other) for one, other in pairs if self.splits[one] != self.splits[other]]
        if not both:
            return None
        (one, other), count = both[0], len({one for one, _ in both})
        return (
            f'{self.sheet.where(other)}: {column} "{cells[one]}" is in {self.splits[other]} here, and in '
            f"{self.splits[one]} at {self.sheet.where(one)}.{f' {count - 1:,} more are in two.' * (count > 1)}"
        )

    def _rows(self, *splits: str) -> list[int]:
        return [row for row, split in enumerate(self.splits or ()) if split in splits]

    def _names(self, column: str) -> Sequence[str]:
        return self._listing.names.get(self.sheet.first([column]) or "", ())

    def _files(self, rows: Sequence[int]) -> Files:
        column, at = Roles.image_of(self.sheet, self._settings) if self._images else None, np.asarray(rows)
        packs = self._listing.packs.get(self.sheet.first([column]) or "", ()) if column else ()
        given, paths = (np.array(cells, dtype=object)[at] for cells in self._named(column, bool(packs)))
        order, blank = np.argsort(paths, kind="stable"), np.full(len(rows), "", object)
        if packs or not column:
            return Files(at, order, given, blank, blank, packs)
        return Files(at, order, given, paths, self._fingerprints(self.sheet.take(rows), paths.tolist()), ())

    def _table(self, files: Files, classes: Classes, held_out: str, settings: DataSettings) -> Table:
        rows, order = files.rows.tolist(), files.order
        sheet, roles = self.sheet.take(rows), self.roles(classes)
        ids = (
            sheet.filled(roles.id)
            if roles.id
            else [name or str(row) for name, row in zip(files.given, rows, strict=True)]
        )
        sheet.refuse_repeats(ids, "id")
        labels = read_labels(sheet, roles.label, classes, settings.positive, self._names(roles.label))
        cells = list(map(_group, sheet.filled(settings.group_column))) if settings.group_column else []
        group_names, groups = np.unique(np.array(cells, dtype=object), return_inverse=True)
        return Table(
            root=self._root,
            ids=np.array(ids, dtype=object)[order],
            paths=files.paths[order],
            fingerprints=files.fingerprints[order],
            labels=labels[order],
            is_test=np.array([self.splits is not None and self.splits[row] == held_out for row in rows])[order],
            groups=groups[order] if cells else None,
            group_names=group_names,
            columns={
                name: read_attribute(sheet, name, roles, coded=name in settings.category_columns)[order]
                for name in settings.named_columns
            },
            rows=files.rows[order],
            packs=files.packs,
        )

    def _named(self, column: str | None, packed: bool) -> tuple[list[str], list[str]]:
        """Every row's path, as given and under the root. One image in two splits is refused here."""
        if column is None or packed:  # a name inside a pack is only a name, and need not be there or be unique
            names = self.sheet.column(column) if column else [""]
            return (
                (names, names) if "" not in names and len(set(names)) == len(names) else ([""] * len(self.sheet),) * 2
            )
        given = given_paths(self.sheet, column)
        paths = list(map(clean_path, given))
        if self._settings.path_prefix:
            prefix = clean_path(self._settings.path_prefix).rstrip("/") + "/"
            if not any(path.startswith(prefix) for path in paths):
                raise InputError(f'data.path_prefix: no path starts with "{prefix}". The first is "{given[0]}".')
            paths = [path.removeprefix(prefix) for path in paths]
        self.sheet.refuse_repeats(paths, "image")
        return given, paths

    def _fingerprints(self, sheet: Sheet, paths: Sequence[str]) -> Texts:
        entries = self._root.infos(paths)
        if missing := [row for row, entry in enumerate(entries) if not entry.is_file]:
            others = f" Nor do {len(missing) - 1:,} more." if len(missing) > 1 else ""
            if len(missing) == len(paths):
                others += " Give their folder with data.root, and any part of the paths to drop with data.path_prefix."
            image = self._root / paths[missing[0]]
            raise InputError(f"{sheet.where(missing[0])}: the image {image} does not exist.{others}")
        marks = [(self._root.prefix + one.path, one.size, one.mtime_ns) for one in entries]
        if self._listing.by_folders:  # a label is corrected by moving the file, and it is still the same image
            moved = [(str(self._root), posixpath.basename(path), *rest) for path, *rest in marks]
            counts = Counter(moved)
            return distinct([digest(one if counts[one] == 1 else own) for one, own in zip(moved, marks, strict=True)])
        return distinct([digest(*mark) for mark in marks])


def _group(cell: str) -> str:
    """One patient, however two exports spelt them."""
    return cell.casefold().removesuffix(".0")
