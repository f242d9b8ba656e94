"""Tables that come after an audit, such as traffic and its labels. They are read as the audited table was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ladder_ray.core.arrays import Ints, Texts
from ladder_ray.core.classes import Classes
from ladder_ray.core.settings import AUTO, DataSettings
from ladder_ray.data import columns
from ladder_ray.data.cells import class_key, is_number, spellings
from ladder_ray.data.labels import UNLABELLED, LabelCells, class_columns, read_labels
from ladder_ray.data.listing import Listing
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.strings import Column


@dataclass(frozen=True)
class Conventions:
    """What an audit learnt of how the user writes tables. A column that this command names overrules the audit's."""

    settings: DataSettings  # this command's, laid over the audit's
    audited: DataSettings = field(default_factory=DataSettings)
    roles: Mapping[str, str] = field(default_factory=dict)  # the audited table's column for each, such as "label"
    label_names: Sequence[str] = ()  # of that table's indices, if its format recorded them

    def id_column(self, sheet: Sheet, usual: Sequence[str] = ("id",)) -> str | None:
        stated = self.settings.id_column
        return stated if stated and stated != self.audited.id_column else _first(sheet, stated, *usual)

    def ids(self, sheet: Sheet) -> Texts:
        """With no column for them, they are the rows' numbers."""
        column = self.id_column(sheet)
        return np.fromiter(sheet.filled(column) if column else map(str, sheet.rows), object)

    def label_column(self, sheet: Sheet, classes: Classes, usual: Sequence[str] = ()) -> str | None:
        """The audited table's, or else one of the `usual`. Where each class has a column, the name is theirs joined."""
        stated = self.settings.label_column
        if stated and stated != self.audited.label_column:
            return stated
        found = _first(sheet, stated, classes.finding, self.roles.get("label"), *usual)
        return found or ", ".join(filter(None, class_columns(sheet, classes))) or None

    def labels(self, listing: Listing, column: str, classes: Classes) -> Ints:
        """Each row's class, or `UNLABELLED`. A cell is a class's name, or is spelt as in the audited table."""
        sheet, names = listing.sheet, listing.names.get(column) or self.label_names
        read = LabelCells.of(sheet, column, classes, names)
        places = {class_key(name): at for at, name in enumerate(classes.names) if not is_number(name)}
        # Ladder's own CSV files put an apostrophe before a text that a spreadsheet would run.
        found = read.cells.map(lambda cell: places.get(class_key(cell.removeprefix("'")), UNLABELLED), int)
        rest = np.flatnonzero(found == UNLABELLED)
        if any(read.cells.counts) and len(rest):
            others = read.take(rest)
            missing = "skip" if self.settings.missing_label == "stop" else self.settings.missing_label
            lenient = self.settings.model_copy(update={"missing_label": missing})
            # As one output among others may, a few rows may well have no positive.
            found[rest] = read_labels(others, replace(classes, among_others=True), lenient, np.zeros(len(rest), bool))
        return found

    def groups(self, sheet: Sheet) -> Column | None:
        """Each row's group or "", by the audit's column or else by one that is named like a group."""
        column = self.settings.group_column
        if column and column == self.audited.group_column:
            taken = (self.id_column(sheet), self.roles.get("label"), *self.settings.named_columns)
            column = _first(sheet, self.roles.get("group")) or columns.group_column(sheet, AUTO, taken)
        elif column:
            column = columns.group_column(sheet, column, ())
        return spellings(sheet.column(column)) if column else None


def _first(sheet: Sheet, *names: str | None) -> str | None:
    return sheet.first([name for name in names if name])
