"""From DATA to a `Table`: its rows, checked against the classifier and against each other."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Texts
from ladder_ray.core.classes import Classes
from ladder_ray.core.digest import digest, distinct
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import DataSettings
from ladder_ray.core.splits import cut
from ladder_ray.data.columns import Roles, clean_path, given_paths, landmarks, read_attribute, read_splits
from ladder_ray.data.labels import read_labels
from ladder_ray.data.sheet import Sheet, fold
from ladder_ray.data.sources import open_listing
from ladder_ray.data.table import Table


class Data:
    """DATA, listed. Its methods give the rows that one command needs, and look at no other row's image or label."""

    def __init__(self, place: Location, settings: DataSettings, *, images: bool = True, train: bool = False) -> None:
        self.place, self._settings, self._images = place, settings, images
        self._listing = open_listing(place, landmarks(settings), with_train=train)
        self.sheet = self._listing.sheet
        self._root = Location.of(settings.root) if settings.root else self._listing.root

    def roles(self, classes: Classes | None = None) -> Roles:
        return Roles.of(self.sheet, self._settings, images=self._images, finding=classes.finding if classes else None)

    @cached_property
    def splits(self) -> list[str] | None:
        return read_splits(self.sheet, Roles.split_of(self.sheet, self._settings), self._settings)

    def audited(self, classes: Classes, seed: int) -> Table:
        """The val and test rows. With no splits, they are cut here."""
        if self.splits is None:
            table = self._table(range(len(self.sheet)), classes, "", self._settings)
            rng = np.random.default_rng([seed, 0])
            return replace(table, is_test=cut(table.labels, table.groups, self._settings.test_share, rng))
        if "val" not in self.splits:
            raise InputError(
                f'{self.sheet.name} has no "val" rows, and slices are found on val. Mark as val some images that '
                "the classifier was not trained on, or name their split with data.val."
            )
        if (overlap := self.overlap()) and not self._settings.allow_overlap:
            raise InputError(f"{overlap} Put each in one split, or set data.allow_overlap=true.")
        return self._table(self._rows("val", "test"), classes, "test", self._settings)

    def audited_sheet(self) -> Sheet:
        rows = self._rows("val", "test")
        return self.sheet.take(rows) if rows else self.sheet

    def train(self, classes: Classes) -> Table | None:
        rows = self._rows("train")
        return self._table(rows, classes, "", self._settings) if rows else None

    def to_learn(self) -> tuple[Table, tuple[str, ...]]:
        """For a new classifier: the train rows, with val's to measure on, and their classes. With no splits, all."""
        everything = range(len(self.sheet))
        if not (taught := self._rows("train") if self.splits else everything):
            raise InputError(f'{self.sheet.name} has no "train" rows. Mark as train the images to learn from.')
        if len(classes := self.class_names(taught)) < 2:
            raise InputError(f'{self.sheet.name}: every train image is labelled "{classes[0]}". It needs two classes.')
        plain = self._settings.model_copy(update={"group_column": None, "attribute_columns": ()})
        rows = self._rows("train", "val") if self.splits else everything
        return self._table(rows, Classes(classes), "val", plain), classes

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

    def _table(self, rows: Sequence[int], classes: Classes, held_out: str, settings: DataSettings) -> Table:
        sheet, roles, at = self.sheet.take(rows), self.roles(classes), np.asarray(rows)
        packs = self._listing.packs.get(self.sheet.first([roles.image]) or "", ()) if roles.image else ()
        given, paths = (np.array(cells, dtype=object)[at] for cells in self._named(roles.image, bool(packs)))
        ids = sheet.filled(roles.id) if roles.id else [name or str(row) for name, row in zip(given, rows, strict=True)]
        sheet.refuse_repeats(ids, "id")
        labels = read_labels(sheet, roles.label, classes, settings.positive, self._names(roles.label))
        cells = list(map(_group, sheet.filled(settings.group_column))) if settings.group_column else []
        group_names, groups = np.unique(np.array(cells, dtype=object), return_inverse=True)
        order, files = np.argsort(paths, kind="stable"), bool(roles.image and not packs)
        return Table(
            root=self._root,
            ids=np.array(ids, dtype=object)[order],
            paths=paths[order] if files else np.full(len(rows), "", object),
            fingerprints=self._fingerprints(sheet, paths.tolist())[order] if files else np.full(len(rows), "", object),
            labels=labels[order],
            is_test=np.array([self.splits is not None and self.splits[row] == held_out for row in rows])[order],
            groups=groups[order] if cells else None,
            group_names=group_names,
            columns={name: read_attribute(sheet, name, roles)[order] for name in settings.attribute_columns},
            rows=at[order],
            packs=packs,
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
