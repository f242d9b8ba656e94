"""Tables of labels by id that a person has made: corrections of the data's labels, and labels for some traffic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ladder_ray.core.arrays import Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.location import Location
from ladder_ray.data.columns import IMAGE_COLUMNS, id_key, id_keys
from ladder_ray.data.delimited import NoRowsError
from ladder_ray.data.labels import UNLABELLED, ClassLookup
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.sources import open_table
from ladder_ray.data.strings import as_strings

_IDS = ("id", *IMAGE_COLUMNS)


@dataclass(frozen=True)
class LabelList:
    sheet: Sheet  # the rows that give a label
    ids: Sequence[str]
    labels: Sequence[str]

    @classmethod
    def read(cls, file: Location, encoding: str | None) -> Self:
        """The labels are in the column `corrected` or, if it has none, in `label`. A blank one says nothing."""
        if not file.is_file():
            raise InputError(f"The table of labels {file} does not exist.")
        sheet = label_sheet(file, encoding)
        if sheet.has("suggested") and not sheet.has("corrected"):
            raise InputError(
                f'{sheet.name} lists doubts. Put each label that you have checked in a column "corrected".'
            )
        column = sheet.first(["corrected"]) or "label"
        sheet = sheet.take(np.flatnonzero(~sheet.column(column).isin([""])))
        return cls(sheet, sheet.filled(sheet.first(_IDS) or "id"), sheet.column(column))

    def of(self, ids: Sequence[str] | pa.Array, outputs: Sequence[Classes]) -> Ints:
        """The label of each of these ids for each output, or `UNLABELLED`. -> (ids, outputs)"""
        found, lookups = np.full((len(ids), len(outputs)), UNLABELLED), list(map(ClassLookup, outputs))
        for row, (place, label) in enumerate(zip(self.places(ids), self.labels, strict=True)):
            meanings = [(at, one) for at, lookup in enumerate(lookups) if (one := _class(lookup, label)) is not None]
            if len(meanings) != 1:
                names = some([name for one in outputs for name in one.names])
                raise InputError(f'{self.sheet.where(row)}: "{label}" is not one of the classes ({names}).')
            ((output, index),) = meanings
            if place >= 0 and found[place, output] not in (UNLABELLED, index):
                raise InputError(f'{self.sheet.where(row)}: "{self.ids[row]}" has another label in an earlier row.')
            if place >= 0:
                found[place, output] = index
        return found

    def places(self, ids: Sequence[str] | pa.Array) -> list[int]:
        """Where each of its rows is among these ids, or -1."""
        wanted = [(id_key(name), id_key(name.removeprefix("'"))) for name in self.ids]
        keys = id_keys(as_strings(ids))
        rows = np.flatnonzero(pc.is_in(keys, as_strings(key for pair in wanted for key in pair)))
        known = dict(zip(keys.take(rows).to_pylist(), rows.tolist(), strict=True))
        return [known.get(written, known.get(unescaped, -1)) for written, unescaped in wanted]

    def require_among(self, ids: Sequence[str] | pa.Array, what: str) -> None:
        if unknown := [row for row, place in enumerate(self.places(ids)) if place < 0]:
            raise InputError(
                f'{self.sheet.where(unknown[0])}: "{self.ids[unknown[0]]}" is not {what}, whose ids are such as '
                f"{some(as_strings(ids[:2]).to_pylist())}.{f' Nor are {len(unknown) - 1:,} more.' * (len(unknown) > 1)}"
            )


def label_sheet(file: Location, encoding: str | None) -> Sheet:
    """A file with no rows is an empty list, as it is once a person has taken every label back."""
    if not file.info().size:
        return Sheet.of(file.name, ["id", "corrected"], [], str)
    try:
        return open_table(file, _IDS, encoding).sheet
    except NoRowsError as error:
        return Sheet.of(file.name, error.header, [], str)


def _class(lookup: ClassLookup, label: str) -> int | None:
    """Ladder's own CSV files put an apostrophe before a text that a spreadsheet would run."""
    found = lookup.find(label)
    return lookup.find(label.removeprefix("'")) if found is None else found
