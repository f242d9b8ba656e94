"""From DATA to a `Table`: its rows, checked against the classifier and against each other."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location, refuse_unusable
from ladder_ray.core.settings import AUTO, DataSettings
from ladder_ray.data import columns
from ladder_ray.data.batches import ArchiveBatch, Batch, archive_batches, file_batches
from ladder_ray.data.cells import fold, is_missing, spellings
from ladder_ray.data.columns import IMAGE_COLUMNS, LABEL_COLUMNS, MAX_CATEGORIES, Roles, clean_path
from ladder_ray.data.corrections import LabelList
from ladder_ray.data.folders import resolve_paths
from ladder_ray.data.images import may_be_dicom
from ladder_ray.data.labels import UNLABELLED, LabelCells, has_several_labels, names_in, read_labels, read_outputs
from ladder_ray.data.listing import Archive, LeftOut
from ladder_ray.data.pairs import read_reports, text_columns
from ladder_ray.data.patients import patients_in, patients_in_archives
from ladder_ray.data.precomputed import LANDMARKS
from ladder_ray.data.reports import Report
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.sources import open_listing
from ladder_ray.data.table import Table


@dataclass(frozen=True)
class Files:
    """Some rows of DATA, and their images."""

    rows: Ints
    order: Ints  # that of their paths
    listed: Texts  # the paths, as the table has them
    paths: Texts
    archives: Sequence[Archive]


class Data:
    """DATA, listed. Its methods give the rows that one command needs, and look at no other row's label."""

    def __init__(
        self,
        place: Location,
        settings: DataSettings,
        *,
        images: bool = True,
        train: bool = False,
        unzipped: Location | None = None,
        repeats: bool = False,
    ) -> None:
        """`unzipped` is read in place of a zip file. With `repeats`, an image may have several rows."""
        self._repeats = repeats
        self.place, self._settings, self._images, self._unzipped = place, settings, images, unzipped
        names = (*columns.header_names(settings), *(() if images else LANDMARKS))
        self._listing = open_listing(unzipped or place, names, settings.encoding, with_train=train)
        self.sheet = self._listing.sheet
        inside = (self.sheet.first([name]) for name in IMAGE_COLUMNS)
        if not settings.image_column and (packed := [name for name in inside if name in self._listing.archives]):
            self._settings = settings.model_copy(update={"image_column": packed[0]})  # not a file name beside them
        self._root = Location.of(settings.root) if settings.root else self._listing.root

    def with_train(self) -> "Data":
        """List it again if its train shards were passed over, as they are unless they are sure to be needed."""
        if not self._listing.train_archives:
            return self
        return Data(
            self.place, self._settings, images=self._images, train=True, unzipped=self._unzipped, repeats=self._repeats
        )

    def roles(self, classes: Classes | None = None) -> Roles:
        return Roles.of(self.sheet, self._settings, images=self._images, classes=classes)

    @cached_property
    def splits(self) -> list[str] | None:
        return columns.read_splits(self.sheet, Roles.split_of(self.sheet, self._settings), self._settings)

    @cached_property
    def group_column(self) -> str | None:
        chosen = self._settings
        taken = (chosen.label_column, chosen.split_column, chosen.id_column, chosen.image_column, *chosen.named_columns)
        return columns.group_column(self.sheet, chosen.group_column, taken)

    def patients(self, rows: Sequence[int]) -> list[str]:
        """Each row's group, or "". Unlike `group_column`, this reads a table with one image for each patient too."""
        unnamed = self._settings.group_column == AUTO
        column = self.group_column or (columns.distinct_group_column(self.sheet) if unnamed else None)
        return list(spellings(self.sheet.take(rows).column(column))) if column else self._from_headers(rows)

    def _from_headers(self, rows: Sequence[int]) -> list[str]:
        return [self._header_patients[row] for row in rows] if self._header_patients else [""] * len(rows)

    @cached_property
    def _header_patients(self) -> list[str]:
        """Every row's patient by its DICOM header, if the table names none. Otherwise it is empty."""
        if not self._images or self._settings.group_column != AUTO or self.group_column:
            return []
        if self._archives:
            return patients_in_archives(archive_batches(self._archives, np.arange(len(self.sheet))))
        if not any(map(may_be_dicom, self._paths[1])):
            return []
        return patients_in(self._root, [path or "" for path in self._located(self._paths[1])])

    @cached_property
    def groups_by_header(self) -> bool:
        """Whether the groups are the patients in the DICOM headers."""
        known = list(filter(None, self._header_patients))
        return len(set(known)) < len(known)

    @cached_property
    def audited_files(self) -> Files:
        """The val and test rows, as far as they can be checked without the classifier, which is slow to load."""
        if self.splits is not None and "val" not in self.splits:
            raise InputError(
                f'{self.sheet.name} has no "val" rows, and slices are found on val. Mark as val some images that '
                "the classifier was not trained on, or name their split with data.val."
            )
        self._refuse_overlap()
        return self._files(range(len(self.sheet)) if self.splits is None else self.rows_in("val", "test"))

    def audited(self, classes: Classes) -> Table:
        """The val and test rows. With no splits all are val, until copies are known and test is cut from them."""
        table = self._table(self.audited_files, classes, "test", self._settings, self.group_column)
        return self._with_left_out(table)

    @cached_property
    def corrections(self) -> LabelList | None:
        if not (file := self._settings.corrections):
            return None
        listed, column = (
            LabelList.read(Location.of(file), self._settings.encoding),
            Roles.id_of(self.sheet, self._settings),
        )
        ids = self.sheet.column(column) if column else [name or str(row) for row, name in enumerate(self._paths[0])]
        listed.require_among(ids, f"in {self.sheet.name}")
        return listed

    def _corrected(self, table: Table, labels: Ints, outputs: Sequence[Classes]) -> Ints:
        """(n, outputs) -> the same"""
        if self.corrections is None:
            return labels
        stated = self.corrections.of(table.ids.tolist(), outputs)
        return np.where(stated == UNLABELLED, labels, stated)

    def _as_spelt(self, classes: Classes, rows: Ints, labels: Ints) -> Classes:
        """With the cells that these rows use for each class as its aliases, so that a correction may use them too."""
        column = self.roles(classes).label
        if self.corrections is None or not self.sheet.has(column):
            return classes
        cells = self.sheet.take(rows.tolist()).column(column)
        used = {cell: label for cell, label in zip(cells, labels.tolist(), strict=True) if label != UNLABELLED}
        return replace(classes, aliases={**classes.aliases, **used})

    def audited_outputs(self, outputs: Sequence[Classes]) -> Table:
        """The same for a multi-label model. An output that the table has no column for is unlabelled."""
        files, labelled = self.audited_files, self.labelled(outputs)
        table = self._unlabelled(files, "test", self.group_column, self._attributes(files, labelled[0], self._settings))
        labels = self._corrected(table, self._output_labels(table, outputs), outputs)
        # A row's stratum is its rarest finding, so that a split or a sample gives each output its share.
        rarity = 1 + np.argsort(np.argsort(-(labels[~table.is_test] == 1).sum(axis=0), kind="stable"))
        table = replace(table, labels=((labels == 1) * rarity).max(axis=1), outputs=labels).take(files.order)
        return self._with_left_out(table.without((labels[files.order] == UNLABELLED).all(axis=1), "They have no label"))

    def labelled(self, outputs: Sequence[Classes]) -> Sequence[Classes]:
        """The outputs that have a column of their own or, if none has or a label column is named, all of them."""
        own = [one for one in outputs if self.sheet.has(str(one.finding))]
        return own if own and not self._settings.label_column else outputs

    def is_multi_label(self, classes: Classes) -> bool:
        """Whether val gives any image several of these classes."""
        sheet = self.sheet.take(self.rows_in("val") or range(len(self.sheet)))
        own = self.roles(classes).label
        return has_several_labels(LabelCells.of(sheet, own, classes, self._names(own)), classes)

    def _with_left_out(self, table: Table) -> Table:
        return replace(table, left_out=(*self._listing.left_out, *self._unlisted(), *table.left_out))

    def train(self, classes: Classes) -> Table | None:
        rows = self.rows_in("train")
        return self._table(self._files(rows), classes, "", self._settings, self.group_column) if rows else None

    def to_learn(self) -> tuple[Table, tuple[str, ...]]:
        """For a new classifier: the train rows, with val's to measure on, and their classes. With no splits, all."""
        everything = range(len(self.sheet))
        if not (taught := self.rows_in("train") if self.splits else everything):
            raise InputError(f'{self.sheet.name} has no "train" rows. Mark as train the images to learn from.')
        if len(classes := self.class_names(taught)) < 2:
            problem = f'every train image is labelled "{classes[0]}"' if classes else "no train image has a label"
            raise InputError(f"{self.sheet.name}: {problem}. It needs two classes.")
        plain = self._settings.model_copy(update={"attribute_columns": (), "category_columns": ()})
        files = self._files(self.rows_in("train", "val") if self.splits else everything)
        table = self._table(files, Classes(classes), "val", plain, None)
        return replace(table, left_out=(*self._listing.left_out, *table.left_out)), classes

    def paired(self, column: str | None, are_reports: bool | None = None) -> tuple[Table, dict[int, Report]]:
        """For a new encoder: the train rows (with no splits, all) that have a report, and those by row."""
        if not (rows := self.rows_in("train") if self.splits else range(len(self.sheet))):
            raise InputError(f'{self.sheet.name} has no "train" rows. Mark as train the images to learn from.')
        if not (reports := self.reports(column, rows, are_reports)):
            raise InputError(f"{self.sheet.name}: no train image has a report.")
        self._refuse_overlap()
        files = self._files(rows)
        labels = np.array([0 if row in reports else UNLABELLED for row in rows])
        table = self._unlabelled(files, "", self.group_column, {})
        table = replace(table, labels=labels).take(files.order)
        return table.without(table.labels == UNLABELLED, "They have no report"), reports

    def reports(self, column: str | None, rows: Sequence[int], are_reports: bool | None = None) -> dict[int, Report]:
        """The reports of those of these rows that have one. With no `column`, it is found by its name."""
        columns = text_columns(self.sheet, column)
        found = read_reports(self.sheet.take(rows), columns, self._root, self._settings.encoding, are_reports)
        return {row: report for row, report in zip(rows, found, strict=True) if report}

    @cached_property
    def _train_files(self) -> dict[int, str]:
        """The paths of those train rows whose files exist."""
        rows = [] if self._archives else self.rows_in("train")
        paths = self._located([self._paths[1][row] for row in rows])
        return {row: path for row, path in zip(rows, paths, strict=True) if path}

    @property
    def train_batches(self) -> list[Batch]:
        """The train images, unchecked."""
        paths, rows = np.array([*self._train_files.values()], object), np.array([*self._train_files], int)
        listed = archive_batches(self._archives, np.array(self.rows_in("train"), int))
        return [*file_batches(self._root, paths, rows), *listed, *map(ArchiveBatch, self._listing.train_archives)]

    def labels_differ(self, rows: Ints, others: Ints) -> Bools:
        """Whether the table gives each row another label than the other row. A row of -1 is not listed."""
        if not len(rows) or (names := self.label_names(np.concatenate([rows.clip(0), others]))) is None:
            return np.zeros(len(rows), bool)
        first, second = np.split(names, 2)
        return np.asarray((rows >= 0) & (first != "") & (second != "") & (first != second))

    def attribute_values(self, names: Sequence[str], rows: Ints, classes: Classes | None = None) -> Ints:
        """For each of these rows of DATA, a number from 0 for its values in `columns` taken together."""
        sheet = self.sheet.take(rows.tolist())
        if labels := [column for column in names if fold(column) == fold(self.roles(classes).label)]:
            raise InputError(f'baseline.attributes: "{labels[0]}" is the label, which is part of every group already.')
        cells = list(zip(*map(sheet.categories, names), strict=True))
        numbers = {values: at for at, values in enumerate(sorted(set(cells)))}
        if len(numbers) > MAX_CATEGORIES:
            raise InputError(
                f"baseline.attributes: {sheet.name} has {len(numbers):,} values of {' and '.join(names)}, and groups "
                f"take at most {MAX_CATEGORIES}. Put numbers into bands."
            )
        return np.array([numbers[values] for values in cells], int)

    def class_names(self, rows: Sequence[int] | None = None) -> tuple[str, ...]:
        """As the table has them: in these rows, or else in val's."""
        if self._settings.positive:
            return f"non-{self._settings.positive}", self._settings.positive
        if names := self.own_class_names():
            return tuple(names)
        sheet = self.sheet.take(rows or self.rows_in("val") or range(len(self.sheet)))
        return names_in(LabelCells.of(sheet, self.roles().label, None))

    def label_names(self, rows: Ints) -> Texts | None:
        """These rows' labels as the table spells them, unchecked. None if it has no column of labels."""
        if not (column := self._settings.label_column or self.sheet.first(LABEL_COLUMNS)):
            return None
        names = {str(at): name for at, name in enumerate(self._names(column))}
        cells = self.sheet.take(rows.tolist()).categories(column, required=False)
        return np.array([names.get(cell, cell) for cell in cells], object)

    def own_class_names(self) -> Sequence[str]:
        """In the order of their indices, if the table's format records them."""
        return self._names(self._settings.label_column or self.sheet.first(LABEL_COLUMNS) or "")

    @cached_property
    def overlap(self) -> str | None:
        """In words, if a group has images in two splits."""
        column, first = self.group_column, dict[str, int]()
        if not (self.splits and (column or self.groups_by_header)):
            return None
        groups = spellings(self.sheet.column(column)) if column else self._header_patients
        pairs = ((first.setdefault(group, row), row) for row, group in enumerate(groups) if group)
        both = [(one, other) for one, other in pairs if self.splits[one] != self.splits[other]]
        if not both:
            return None
        (one, other), count = both[0], len({one for one, _ in both})
        group = f'{column} "{self.sheet.column(column)[one]}"' if column else "the patient with this file's PatientID"
        return (
            f"{self.sheet.where(other)}: {group} is in {self.splits[other]} here, and in "
            f"{self.splits[one]} at {self.sheet.where(one)}.{f' {count - 1:,} more are in two.' * (count > 1)}"
        )

    def _refuse_overlap(self) -> None:
        if (overlap := self.overlap) and not self._settings.allow_overlap:
            unnamed = (
                f" If that {'column' if self.group_column else 'id'} does not group images, set data.group_column=null."
            )
            unnamed *= self._settings.group_column == AUTO
            raise InputError(f"{overlap} Put each in one split, or set data.allow_overlap=true.{unnamed}")

    def rows_in(self, *splits: str) -> list[int]:
        return [row for row, split in enumerate(self.splits or ()) if split in splits]

    def _names(self, column: str) -> Sequence[str]:
        return self._listing.names.get(self.sheet.first([column]) or "", ())

    @property
    def _image_column(self) -> str | None:
        return Roles.image_of(self.sheet, self._settings) if self._images else None

    @property
    def _archives(self) -> Sequence[Archive]:
        column = self._image_column
        return self._listing.archives.get(self.sheet.first([column]) or "", ()) if column else ()

    def _files(self, rows: Sequence[int]) -> Files:
        at = np.asarray(rows)
        listed, paths = (np.array(cells, dtype=object)[at] for cells in self._paths)
        order = np.argsort(paths, kind="stable")
        if self._archives or not self._images:
            return Files(at, order, listed, np.full(len(rows), "", object), self._archives)
        return Files(at, order, listed, np.array(self._existing(self.sheet.take(rows), paths.tolist()), object), ())

    def _table(self, files: Files, classes: Classes, held_out: str, settings: DataSettings, group: str | None) -> Table:
        table = self._unlabelled(files, held_out, group, self._attributes(files, classes, settings))
        read = self._labels(table, classes, settings)
        labels = self._corrected(table, read[:, None], [self._as_spelt(classes, table.rows, read)])
        table = replace(table, labels=labels[:, 0]).take(files.order)
        return table.without(table.labels == UNLABELLED, "They have no label")

    def _labels(self, table: Table, classes: Classes, settings: DataSettings) -> Ints:
        sheet, column = self.sheet.take(table.rows.tolist()), self.roles(classes).label
        labels = read_labels(
            LabelCells.of(sheet, column, classes, self._names(column)), classes, settings, table.is_test
        )
        if (labels[~table.is_test] == UNLABELLED).all() and not classes.among_others:
            raise InputError(f'{sheet.name}: "{column}" holds no labels to work from.')
        return labels

    def _output_labels(self, table: Table, outputs: Sequence[Classes]) -> Ints:
        """A column that several outputs share is read once. -> (n, outputs)"""
        sheet, labelled = self.sheet.take(table.rows.tolist()), {classes.output for classes in self.labelled(outputs)}
        labels, by_column = np.full((len(table), len(outputs)), UNLABELLED), dict[str, list[int]]()
        for at, classes in enumerate(outputs):
            if classes.output in labelled:
                by_column.setdefault(self.roles(classes).label, []).append(at)
        for column, places in by_column.items():
            cells = LabelCells.of(sheet, column, None, self._names(column))
            labels[:, places] = read_outputs(cells, [outputs[at] for at in places], self._settings, table.is_test)
        return labels

    def _attributes(self, files: Files, classes: Classes, settings: DataSettings) -> dict[str, Floats | Texts]:
        sheet, roles = self.sheet.take(files.rows.tolist()), self.roles(classes)
        return {
            name: columns.read_attribute(sheet, name, roles, coded=name in settings.category_columns)
            for name in settings.named_columns
        }

    def _unlabelled(
        self, files: Files, held_out: str, group: str | None, attributes: Mapping[str, Floats | Texts]
    ) -> Table:
        """In the order of DATA."""
        rows = files.rows.tolist()
        sheet, id_column = self.sheet.take(rows), Roles.id_of(self.sheet, self._settings)
        ids = [name or str(row) for name, row in zip(files.listed, rows, strict=True)]
        ids = sheet.filled(id_column) if id_column else ids
        if not self._repeats:
            sheet.refuse_repeats(ids, "id")
        groups, group_names = _groups(sheet, group, ids) if group else (None, np.array([], object))
        if not group and self.groups_by_header:
            groups, group_names = _patient_groups(self._from_headers(rows), ids)
        return Table(
            root=self._root,
            ids=np.array(ids, dtype=object),
            paths=files.paths,
            fingerprints=np.full(len(rows), "", object),
            labels=np.full(len(rows), UNLABELLED),
            is_test=np.array([self.splits is not None and self.splits[row] == held_out for row in rows], bool),
            groups=groups,
            group_names=group_names,
            columns=attributes,
            rows=files.rows,
            ranks=np.argsort(files.order),
            archives=files.archives,
            label_names=self.own_class_names(),
        )

    @cached_property
    def _paths(self) -> tuple[list[str], list[str]]:
        """Every row's path, as given and under the root. One path in two splits is refused here."""
        column = self._image_column
        if column is None or self._archives:  # inside an archive, a name need not be there or be unique
            names = self.sheet.column(column) if column else [""]
            names = names if "" not in names and len(set(names)) == len(names) else [""] * len(self.sheet)
            return names, names
        listed = columns.image_paths(self.sheet, column)
        paths = list(map(clean_path, listed))
        if self._settings.path_prefix:
            prefix = clean_path(self._settings.path_prefix).rstrip("/") + "/"
            if not any(path.startswith(prefix) for path in paths):
                raise InputError(f'data.path_prefix: no path starts with "{prefix}". The first is "{listed[0]}".')
            paths = [path.removeprefix(prefix) for path in paths]
        if self._repeats:
            self._refuse_two_splits(paths)
        else:
            self.sheet.refuse_repeats(paths, "image")
        for path in paths:
            refuse_unusable(path)
        return listed, paths

    def _refuse_two_splits(self, paths: Sequence[str]) -> None:
        first, where = dict[str, int](), self.sheet.where
        for row, path in enumerate(paths):
            if self.splits and self.splits[earlier := first.setdefault(path, row)] != self.splits[row]:
                raise InputError(
                    f'{where(row)}: image "{path}" is in another split at {where(earlier)}. Put it in one.'
                )

    def _located(self, paths: Sequence[str]) -> list[str | None]:
        """Each path as the disk spells it, or None if there is no such file."""
        found = [path if entry.is_file else None for path, entry in zip(paths, self._root.infos(paths), strict=True)]
        lost = [at for at, path in enumerate(found) if path is None]
        for at, path in zip(lost, resolve_paths(self._root, [paths[at] for at in lost]), strict=True):
            found[at] = path if path and (self._root / path).is_file() else None
        return found

    def _existing(self, sheet: Sheet, paths: Sequence[str]) -> list[str | None]:
        found = self._located(paths)
        if missing := [row for row, path in enumerate(found) if path is None]:
            others = f" Nor do {len(missing) - 1:,} more." if len(missing) > 1 else ""
            if len(missing) == len(paths):
                others += " Give their folder with data.root, and any part of the paths to drop with data.path_prefix."
                if not posixpath.splitext(paths[0])[1]:
                    others += f" To add an extension, set data.image_column to a pattern: {{{self._image_column}}}.png"
            image = self._root / paths[missing[0]]
            raise InputError(f"{sheet.where(missing[0])}: the image {image} does not exist.{others}")
        return found

    def _unlisted(self) -> Iterator[LeftOut]:
        """The images in DATA's folder that its table does not name."""
        if self._listing.images and self._images and not self._archives:
            paths = (*self._paths[1], *self.audited_files.paths, *self._train_files.values())
            named = {posixpath.normpath(posixpath.join(self._root.path, path)) for path in paths}
            for name in self._listing.images:
                if posixpath.join(self._listing.root.path, name) not in named:
                    yield LeftOut(name, "The table does not list them", True)


def _groups(sheet: Sheet, column: str, ids: Sequence[str]) -> tuple[Ints, Texts]:
    """Each row's place among the groups' names, and those. A row that names none is a group by itself."""
    written = sheet.column(column)
    keys = [group or f"only {name}" for group, name in zip(spellings(written), ids, strict=True)]
    _, first, places = np.unique(np.array(keys, dtype=object), return_index=True, return_inverse=True)
    return places, np.array([keys[row] if is_missing(written[row]) else written[row] for row in first], object)


def _patient_groups(patients: Sequence[str], ids: Sequence[str]) -> tuple[Ints, Texts]:
    """The same from DICOM headers. A group is named for its first image, so that no patient's id is stored."""
    first = dict[str, str]()
    owners = [first.setdefault(patient, name) if patient else name for patient, name in zip(patients, ids, strict=True)]
    names, places = np.unique(np.array([f"patient of {name}" for name in owners], object), return_inverse=True)
    return places, names
