"""From DATA to a `Table`: its rows, checked against the classifier and against each other."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ladder_ray.core.arrays import Bools, Floats, Ints, Texts, chunks
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location, refuse_unusable
from ladder_ray.core.settings import AUTO, DataSettings
from ladder_ray.data import columns
from ladder_ray.data.batches import ArchiveBatch, Batch, archive_batches, file_batches
from ladder_ray.data.cells import fold, spellings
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
from ladder_ray.data.strings import BATCH, Column, Strings, as_strings, iterate, matches, prefixed, rewritten
from ladder_ray.data.table import Table

_NEVER_DICOM = r"(?i)[^./]\.(jpe?g|png)$"  # the commonest names, which need not be looked at one by one


@dataclass(frozen=True)
class Files:
    """Some rows of DATA, and their images."""

    sheet: Sheet
    order: Ints | slice  # that of their paths
    paths: Column
    archives: Sequence[Archive]

    @property
    def rows(self) -> Ints:
        return self.sheet.rows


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
    def splits(self) -> Column | None:
        return columns.read_splits(self.sheet, Roles.split_of(self.sheet, self._settings), self._settings)

    @cached_property
    def group_column(self) -> str | None:
        chosen = self._settings
        taken = (chosen.label_column, chosen.split_column, chosen.id_column, chosen.image_column, *chosen.named_columns)
        return columns.group_column(self.sheet, chosen.group_column, taken)

    def patients(self, rows: Sequence[int] | Ints) -> list[str]:
        """Each row's group, or "". Unlike `group_column`, this reads a table with one image for each patient too."""
        unnamed = self._settings.group_column == AUTO
        column = self.group_column or (columns.distinct_group_column(self.sheet) if unnamed else None)
        sheet = self.sheet.take(rows)
        return list(spellings(sheet.column(column)) if column else self._header_patients[sheet.rows])

    @cached_property
    def _header_patients(self) -> Column:
        """Every row's patient by its DICOM header, if the table names none. Otherwise each is empty."""
        nobody = Column.repeat("", len(self.sheet))
        if not self._images or self._settings.group_column != AUTO or self.group_column:
            return nobody
        if self._archives:
            return Column.of(patients_in_archives(archive_batches(self._archives, self.sheet.rows))) or nobody
        names = self._paths.values
        if not any(map(may_be_dicom, iterate(names.filter(~matches(names, _NEVER_DICOM))))):
            return nobody
        return Column.of(patients_in(self._root, list(self._located(self._paths))))

    @cached_property
    def groups_by_header(self) -> bool:
        """Whether the groups are the patients in the DICOM headers."""
        known = self._header_patients[~self._header_patients.isin([""])]
        return len(known.values) < len(known)

    @cached_property
    def audited_files(self) -> Files:
        """The val and test rows, as far as they can be checked without the classifier, which is slow to load."""
        if self.splits is not None and "val" not in self.splits:
            raise InputError(
                f'{self.sheet.name} has no "val" rows, and slices are found on val. Mark as val some images that '
                "the classifier was not trained on, or name their split with data.val."
            )
        self._refuse_overlap()
        return self._files(self.in_splits("val", "test") if self.splits else self.sheet)

    def audited(self, classes: Classes) -> Table:
        """The val and test rows. With no splits all are val, until copies are known and test is cut from them."""
        table = self._table(self.audited_files, classes, "test", self._settings, self.group_column)
        return self._with_left_out(table)

    @cached_property
    def corrections(self) -> LabelList | None:
        if not (file := self._settings.corrections):
            return None
        listed = LabelList.read(Location.of(file), self._settings.encoding)
        listed.require_among(self._ids(self.sheet.rows), f"in {self.sheet.name}")
        return listed

    def _corrected(self, rows: Ints, labels: Ints, outputs: Sequence[Classes]) -> Ints:
        """(n, outputs) -> the same"""
        if self.corrections is None:
            return labels
        stated = self.corrections.of(self._ids(rows), outputs)
        return np.where(stated == UNLABELLED, labels, stated)

    def _as_spelt(self, classes: Classes, rows: Ints, labels: Ints) -> Classes:
        """With the cells that these rows use for each class as its aliases, so that a correction may use them too."""
        column = self.roles(classes).label
        if self.corrections is None or not self.sheet.has(column):
            return classes
        labelled = labels != UNLABELLED
        cells = self.sheet.take(rows[labelled]).column(column)
        used = dict(zip(iterate(cells.values), labels[labelled][cells.first_rows()].tolist(), strict=True))
        return replace(classes, aliases={**classes.aliases, **used})

    def audited_outputs(self, outputs: Sequence[Classes]) -> Table:
        """The same for a multi-label model. An output that the table has no column for is unlabelled."""
        files, labelled = self.audited_files, self.labelled(outputs)
        table = self._unlabelled(files, "test", self.group_column, self._attributes(files, labelled[0], self._settings))
        labels = self._corrected(files.rows, self._output_labels(files.sheet, outputs), outputs)[files.order]
        # A row's stratum is its rarest finding, so that a split or a sample gives each output its share.
        rarity = 1 + np.argsort(np.argsort(-(labels[~table.is_test] == 1).sum(axis=0), kind="stable"))
        table = replace(table, labels=((labels == 1) * rarity).max(axis=1), outputs=labels)
        return self._with_left_out(table.without((labels == UNLABELLED).all(axis=1), "They have no label"))

    def labelled(self, outputs: Sequence[Classes]) -> Sequence[Classes]:
        """The outputs that have a column of their own or, if none has or a label column is named, all of them."""
        own = [one for one in outputs if self.sheet.has(str(one.finding))]
        return own if own and not self._settings.label_column else outputs

    def is_multi_label(self, classes: Classes) -> bool:
        """Whether val gives any image several of these classes."""
        sheet = self.in_splits("val") or self.sheet
        own = self.roles(classes).label
        return has_several_labels(LabelCells.of(sheet, own, classes, self._names(own)), classes)

    def _with_left_out(self, table: Table) -> Table:
        return replace(table, left_out=(*self._listing.left_out, *self._unlisted(), *table.left_out))

    def train(self, classes: Classes) -> Table | None:
        sheet = self.in_splits("train")
        return self._table(self._files(sheet), classes, "", self._settings, self.group_column) if sheet else None

    def every_image(self) -> Table:
        """The rows of all splits, without their labels."""
        sheet = self.in_splits("train", "val", "test") if self.splits else self.sheet
        return self._unlabelled(self._files(sheet), "", None, {})

    def to_learn(self) -> tuple[Table, tuple[str, ...]]:
        """For a new classifier: the train rows, with val's to measure on, and their classes. With no splits, all."""
        if not (taught := self.in_splits("train") if self.splits else self.sheet):
            raise InputError(f'{self.sheet.name} has no "train" rows. Mark as train the images to learn from.')
        if len(classes := self.class_names(taught)) < 2:
            problem = f'every train image is labelled "{classes[0]}"' if classes else "no train image has a label"
            raise InputError(f"{self.sheet.name}: {problem}. It needs two classes.")
        plain = self._settings.model_copy(update={"attribute_columns": (), "category_columns": ()})
        files = self._files(self.in_splits("train", "val") if self.splits else self.sheet)
        table = self._table(files, Classes(classes), "val", plain, None)
        return replace(table, left_out=(*self._listing.left_out, *table.left_out)), classes

    def paired(self, column: str | None, are_reports: bool | None = None) -> tuple[Table, dict[int, Report]]:
        """For a new encoder: the train rows (with no splits, all) that have a report, and those by row."""
        if not (sheet := self.in_splits("train") if self.splits else self.sheet):
            raise InputError(f'{self.sheet.name} has no "train" rows. Mark as train the images to learn from.')
        if not (reports := self.reports(column, sheet.rows, are_reports)):
            raise InputError(f"{self.sheet.name}: no train image has a report.")
        self._refuse_overlap()
        table = self._unlabelled(self._files(sheet), "", self.group_column, {})
        table = replace(table, labels=np.where(np.isin(table.rows, list(reports)), 0, UNLABELLED))
        return table.without(table.labels == UNLABELLED, "They have no report"), reports

    def reports(self, column: str | None, rows: Ints, are_reports: bool | None = None) -> dict[int, Report]:
        """The reports of those of these rows that have one. With no `column`, it is found by its name."""
        columns = text_columns(self.sheet, column)
        found = read_reports(self.sheet.take(rows), columns, self._root, self._settings.encoding, are_reports)
        return {row: report for row, report in zip(rows.tolist(), found, strict=True) if report}

    @cached_property
    def _train_paths(self) -> Column:
        """Each train row's file, or "" if there is none."""
        paths = self._paths[self.in_splits("train").rows]
        return Column.repeat("", len(paths)) if self._archives else self._located(paths)

    @property
    def train_batches(self) -> list[Batch]:
        """The train images, unchecked."""
        rows = self.in_splits("train").rows
        exists = ~self._train_paths.isin([""])
        files = file_batches(self._root, _texts(self._train_paths[exists].arrow()), rows[exists])
        listed = archive_batches(self._archives, rows)
        return [*files, *listed, *map(ArchiveBatch, self._listing.train_archives)]

    def labels_differ(self, rows: Ints, others: Ints) -> Bools:
        """Whether the table gives each row another label than the other row. A row of -1 is not listed."""
        if not len(rows) or (names := self.label_names(np.concatenate([rows.clip(0), others]))) is None:
            return np.zeros(len(rows), bool)
        first, second = np.split(names, 2)
        return np.asarray((rows >= 0) & (first != "") & (second != "") & (first != second))

    def attribute_values(self, names: Sequence[str], rows: Ints, classes: Classes | None = None) -> Ints:
        """For each of these rows of DATA, a number from 0 for its values in `columns` taken together."""
        sheet = self.sheet.take(rows)
        if labels := [column for column in names if fold(column) == fold(self.roles(classes).label)]:
            raise InputError(f'baseline.attributes: "{labels[0]}" is the label, which is part of every group already.')
        numbers = np.zeros(len(sheet), int)
        for cells in map(sheet.categories, names):
            numbers = np.unique(numbers * len(cells.values) + cells.codes, return_inverse=True)[1]
        if (count := numbers.max(initial=0) + 1) > MAX_CATEGORIES:
            raise InputError(
                f"baseline.attributes: {sheet.name} has {count:,} values of {' and '.join(names)}, and groups "
                f"take at most {MAX_CATEGORIES}. Put numbers into bands."
            )
        return numbers

    def class_names(self, sheet: Sheet | None = None) -> tuple[str, ...]:
        """As the table has them: in this sheet's rows, or else in val's."""
        if self._settings.positive:
            return f"non-{self._settings.positive}", self._settings.positive
        if names := self.own_class_names():
            return tuple(names)
        sheet = sheet or self.in_splits("val") or self.sheet
        return names_in(LabelCells.of(sheet, self.roles().label, None))

    def label_names(self, rows: Ints) -> Texts | None:
        """These rows' labels as the table spells them, unchecked. None if it has no column of labels."""
        if not (column := self._settings.label_column or self.sheet.first(LABEL_COLUMNS)):
            return None
        names = {str(at): name for at, name in enumerate(self._names(column))}
        cells = self.sheet.take(rows).categories(column, required=False)
        return cells.map(lambda cell: names.get(cell, cell), object)

    def own_class_names(self) -> Sequence[str]:
        """In the order of their indices, if the table's format records them."""
        return self._names(self._settings.label_column or self.sheet.first(LABEL_COLUMNS) or "")

    @cached_property
    def overlap(self) -> str | None:
        """In words, if a group has images in two splits."""
        column = self.group_column
        if not (self.splits and (column or self.groups_by_header)):
            return None
        groups = spellings(self.sheet.column(column)) if column else self._header_patients
        rows, earlier = self._in_another_split(groups)
        if not len(rows):
            return None
        row, first = int(rows[0]), int(earlier[0])
        count = len(np.unique(earlier))
        group = f'{column} "{self.sheet.column(column)[first]}"' if column else "the patient with this file's PatientID"
        return (
            f"{self.sheet.where(row)}: {group} is in {self.splits[row]} here, and in "
            f"{self.splits[first]} at {self.sheet.where(first)}.{f' {count - 1:,} more are in two.' * (count > 1)}"
        )

    def _in_another_split(self, cells: Column) -> tuple[Ints, Ints]:
        """The rows that are in another split than the first row with the same cell, and that row for each."""
        splits = (self.splits or Column.repeat("", len(cells))).codes
        first = cells.first_equal()
        rows = np.flatnonzero((splits != splits[first]) & ~cells.isin([""]))
        return rows, first[rows]

    def _refuse_overlap(self) -> None:
        if (overlap := self.overlap) and not self._settings.allow_overlap:
            unnamed = (
                f" If that {'column' if self.group_column else 'id'} does not group images, set data.group_column=null."
            )
            unnamed *= self._settings.group_column == AUTO
            raise InputError(f"{overlap} Put each in one split, or set data.allow_overlap=true.{unnamed}")

    def in_splits(self, *splits: str) -> Sheet:
        """The rows of these splits. There are none if DATA has no splits."""
        return self.sheet.take(np.flatnonzero(self._is_in(*splits)))

    def _is_in(self, *splits: str) -> Bools:
        return self.splits.isin(splits) if self.splits else np.zeros(len(self.sheet), bool)

    def _names(self, column: str) -> Sequence[str]:
        return self._listing.names.get(self.sheet.first([column]) or "", ())

    @property
    def _image_column(self) -> str | None:
        return Roles.image_of(self.sheet, self._settings) if self._images else None

    @property
    def _archives(self) -> Sequence[Archive]:
        column = self._image_column
        return self._listing.archives.get(self.sheet.first([column]) or "", ()) if column else ()

    def _files(self, sheet: Sheet) -> Files:
        paths = self._paths[sheet.rows]
        is_sorted = (paths.codes[:-1] <= paths.codes[1:]).all()
        order = slice(None) if is_sorted else np.argsort(paths.codes, kind="stable")  # a slice copies nothing
        if self._archives or not self._images:
            return Files(sheet, order, Column.repeat("", len(sheet)), self._archives)
        return Files(sheet, order, self._existing(sheet, paths), ())

    def _table(self, files: Files, classes: Classes, held_out: str, settings: DataSettings, group: str | None) -> Table:
        table = self._unlabelled(files, held_out, group, self._attributes(files, classes, settings))
        read = self._labels(files.sheet, classes, settings, held_out)
        labels = self._corrected(files.rows, read[:, None], [self._as_spelt(classes, files.rows, read)])
        table = replace(table, labels=labels[files.order, 0])
        return table.without(table.labels == UNLABELLED, "They have no label")

    def _labels(self, sheet: Sheet, classes: Classes, settings: DataSettings, held_out: str) -> Ints:
        column = self.roles(classes).label
        is_test = self._is_in(held_out)[sheet.rows]
        labels = read_labels(LabelCells.of(sheet, column, classes, self._names(column)), classes, settings, is_test)
        if (labels == UNLABELLED)[~is_test].all() and not classes.among_others:
            raise InputError(f'{sheet.name}: "{column}" holds no labels to work from.')
        return labels

    def _output_labels(self, sheet: Sheet, outputs: Sequence[Classes]) -> Ints:
        """A column that several outputs share is read once. -> (n, outputs)"""
        labelled = {classes.output for classes in self.labelled(outputs)}
        is_test = self._is_in("test")[sheet.rows]
        labels, by_column = np.full((len(sheet), len(outputs)), UNLABELLED), dict[str, list[int]]()
        for at, classes in enumerate(outputs):
            if classes.output in labelled:
                by_column.setdefault(self.roles(classes).label, []).append(at)
        for column, places in by_column.items():
            cells = LabelCells.of(sheet, column, None, self._names(column))
            labels[:, places] = read_outputs(cells, [outputs[at] for at in places], self._settings, is_test)
        return labels

    def _attributes(self, files: Files, classes: Classes, settings: DataSettings) -> dict[str, Floats | Column]:
        roles = self.roles(classes)
        return {
            name: columns.read_attribute(files.sheet, name, roles.label, coded=name in settings.category_columns)
            for name in settings.named_columns
        }

    def _unlabelled(
        self, files: Files, held_out: str, group: str | None, attributes: Mapping[str, Floats | Column]
    ) -> Table:
        """In the order of the paths. The rows are checked in that of DATA, so that a message names the first."""
        if id_column := Roles.id_of(self.sheet, self._settings):
            ids = files.sheet.filled(id_column)
            if not self._repeats:
                files.sheet.refuse_repeats(ids, "id")
        groups, group_names = self._groups(files.sheet, group)
        order = files.order
        rows = files.rows[order]
        return Table(
            root=self._root,
            ids=Strings.of(self._ids(rows)),
            paths=Strings(files.paths.strings(order)),
            fingerprints=Strings.of(pa.repeat("", len(rows))),
            labels=np.broadcast_to(UNLABELLED, len(rows)),
            is_test=self._is_in(held_out)[rows],
            groups=None if groups is None else groups[order].astype(int),
            group_names=Strings.of(group_names),
            columns={
                name: _texts(values[order].arrow()) if isinstance(values, Column) else values[order]
                for name, values in attributes.items()
            },
            rows=rows,
            ranks=np.arange(len(rows)),
            archives=files.archives,
            label_names=self.own_class_names(),
        )

    def _ids(self, rows: Ints) -> pa.Array:
        """From the column of ids. Without one they are the paths as listed, or else the rows' numbers."""
        if column := Roles.id_of(self.sheet, self._settings):
            return self.sheet.take(rows).column(column).arrow()
        return as_strings(pa.array(rows)) if "" in self._listed else self._listed[rows].arrow()

    def _groups(self, sheet: Sheet, column: str | None) -> tuple[Ints | None, pa.Array]:
        """Each row's place among the groups' names, and those. A row that names none is a group by itself."""
        if column:
            written = sheet.column(column)
            spelt = spellings(written)
            alone = np.flatnonzero(spelt.isin([""]))
            own_names = prefixed("only ", self._ids(sheet.rows[alone]))
            groups = spelt.with_cells(alone, own_names)
            return groups.codes, written.with_cells(alone, own_names).strings(groups.first_rows())
        if not self.groups_by_header:
            return None, as_strings([])
        # A group is named for its first image, so that no patient's id is stored.
        patients = self._header_patients[sheet.rows]
        owners = np.where(patients.isin([""]), sheet.rows, sheet.rows[patients.first_equal()])
        groups = Column.of(prefixed("patient of ", self._ids(owners)))
        return groups.codes, groups.values

    @cached_property
    def _listed(self) -> Column:
        """Every row's path as the table has it. If the images have no names to tell them apart, each is empty."""
        column = self._image_column
        if column and not self._archives:
            return columns.image_paths(self.sheet, column)
        # Inside an archive, a name need not be there or be unique.
        if column and "" not in (names := self.sheet.column(column)) and len(names.values) == len(names):
            return names
        return Column.repeat("", len(self.sheet))

    @cached_property
    def _paths(self) -> Column:
        """Every row's path under the root. One path in two splits is refused here."""
        if self._archives or not self._images:
            return self._listed
        paths = self._without_prefix(columns.clean_paths(self._listed))
        if self._repeats:
            self._refuse_two_splits(paths)
        else:
            self.sheet.refuse_repeats(paths, "image")
        if (has_nul := matches(paths.values, r"\x00")).any():
            refuse_unusable(paths[int(has_nul[paths.codes].argmax())])
        return paths

    def _without_prefix(self, paths: Column) -> Column:
        if not self._settings.path_prefix:
            return paths
        prefix = clean_path(self._settings.path_prefix).rstrip("/") + "/"
        has_prefix = pc.starts_with(paths.values, prefix)
        if not has_prefix.true_count:
            raise InputError(f'data.path_prefix: no path starts with "{prefix}". The first is "{self._listed[0]}".')
        shortened = pc.utf8_replace_slice(paths.values, 0, len(prefix), "")
        return paths.with_values(pc.if_else(has_prefix, shortened, paths.values))

    def _refuse_two_splits(self, paths: Column) -> None:
        rows, earlier = self._in_another_split(paths)
        if len(rows):
            row, where = int(rows[0]), self.sheet.where
            raise InputError(
                f'{where(row)}: image "{paths[row]}" is in another split at {where(earlier[0])}. Put it in one.'
            )

    def _located(self, paths: Column) -> Column:
        """Each path as the disk spells it, or "" if there is no such file."""
        names = paths.values
        size = len(names) + 1 if self._root.is_remote else BATCH  # a store's folders would be listed for each batch
        batches = (self._root.infos(names[part].to_pylist()) for part in chunks(len(names), size))
        lost = np.fromiter((not entry.is_file for batch in batches for entry in batch), bool)
        if not lost.any():
            return paths
        resolved = resolve_paths(self._root, names.filter(lost).to_pylist())
        found = as_strings(path if path and (self._root / path).is_file() else "" for path in resolved)
        return paths.with_values(pc.replace_with_mask(names, lost, found))

    def _existing(self, sheet: Sheet, paths: Column) -> Column:
        found = self._located(paths)
        if missing := found.count(""):
            others = f" Nor do {missing - 1:,} more." if missing > 1 else ""
            if missing == len(paths):
                others += " Give their folder with data.root, and any part of the paths to drop with data.path_prefix."
                if not posixpath.splitext(paths[0])[1]:
                    others += f" To add an extension, set data.image_column to a pattern: {{{self._image_column}}}.png"
            row = found.index("")
            raise InputError(f"{sheet.where(row)}: the image {self._root / paths[row]} does not exist.{others}")
        return found

    def _unlisted(self) -> list[LeftOut]:
        """The images in DATA's folder that its table does not name."""
        images = self._listing.images
        if not images or not self._images or self._archives:
            return []
        images = self._not_among(images, self._paths)
        if images:  # the disk may spell a name in another way
            images = self._not_among(self._not_among(images, self.audited_files.paths), self._train_paths)
        names = (name.decode(errors="surrogateescape") for name in images.to_pylist())
        return [LeftOut(name, "The table does not list them", True) for name in names]

    def _not_among(self, images: pa.Array, paths: Column) -> pa.Array:
        """`images` are relative to DATA's folder, and `paths` to the root, which may be another."""
        folder = posixpath.join(self._listing.root.path, "")

        def in_folder(path: str) -> str:
            whole = posixpath.normpath(posixpath.join(self._root.path, path))
            return whole.removeprefix(folder) if whole.startswith(folder) else ""

        may_differ = r"^/|^\.\." if self._root.path == self._listing.root.path else ""
        named = rewritten(paths.values, in_folder, may_differ).cast(images.type)
        return images.filter(pc.invert(pc.is_in(images, named)))


def _texts(strings: pa.Array) -> Texts:
    """Rows of a dictionary array share one object for each value."""
    return np.asarray(strings.to_numpy(zero_copy_only=False), object)
