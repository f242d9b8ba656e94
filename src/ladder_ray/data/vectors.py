"""Features and logits that a table gives in place of images and a model, read a batch at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.errors import InputError, some
from ladder_ray.data.sheet import Sheet, Stretch, fold

FEATURES = ("features", "feature", "embedding", "embeddings")
LOGITS = ("logits", "logit")
LANDMARKS = tuple(name + end for name in (*LOGITS, *FEATURES) for end in ("", "_0", "_1"))
_BETWEEN = re.compile(r"[\s,|]+")
_FIRST_ROWS = 4096  # from which widths and scales are taken


@dataclass(frozen=True)
class Part:
    """Some rows of one stretch, and the columns of their features and logits."""

    stretch: Stretch
    rows: Ints
    features: Sequence[str]
    logits: Sequence[str]

    def batches(self) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Rows, their features and their logits."""
        columns, done = [*self.features, *self.logits], 0
        for values in self.stretch.numbers(columns, self.rows):
            rows, done = self.rows[done : done + len(values[0])], done + len(values[0])
            for column, numbers in zip(columns, values, strict=True):
                if (odd := rows[~np.isfinite(numbers).all(axis=1)]).size:
                    raise InputError(f'{self.stretch.place(odd[0])}: "{column}" is missing, NaN or infinite.')
            count, nothing = len(self.features), np.empty((len(rows), 0), np.float32)
            yield rows, np.hstack(values[:count]), np.hstack([nothing, *values[count:]])


def parts_of(sheet: Sheet, *, logits: bool) -> list[Part]:
    """They cover the sheet's rows, which must be in rising order."""
    columns, rows = (_columns(sheet, FEATURES), _columns(sheet, LOGITS) if logits else []), np.asarray(sheet.rows)
    stretches = sheet.stretches or [_Text(sheet, [own[0] for own in columns if len(own) == 1])]
    within = (rows[slice(*np.searchsorted(rows, (one.rows.start, one.rows.stop)))] for one in stretches)
    return [Part(one, wanted, *columns) for one, wanted in zip(stretches, within, strict=True) if len(wanted)]


def _columns(sheet: Sheet, names: tuple[str, ...]) -> list[str]:
    """A column of lists such as `features`, or else `feature_0`, `feature_1` and so on."""
    if whole := sheet.first(names):
        return [whole]
    for name in names:
        matches = ((re.fullmatch(rf"{name}_?([0-9]+)", fold(title)), title) for title in sheet.header)
        if numbered := sorted((int(match[1]), title) for match, title in matches if match):
            if [number for number, _ in numbered] != [numbered[0][0] + step for step in range(len(numbered))]:
                raise InputError(f"{sheet.name}: the numbers of its {name} columns have a gap or a repeat.")
            return [title for _, title in numbered]
    instead = ", or else the last layer in model.checkpoint" * (names == LOGITS)
    raise InputError(
        f'With no model, {sheet.name} needs a column "{names[0]}" of lists, or columns {names[1]}_0, {names[1]}_1 '
        f"and so on{instead}. To audit images, give --model. Its columns are: {some(sheet.header)}."
    )


@dataclass(frozen=True)
class _Text:
    """A table of text as one `Stretch`."""

    sheet: Sheet
    lists: Sequence[str]  # the columns whose cells may be lists

    @property
    def rows(self) -> range:
        return range(self.sheet.rows[-1] + 1)

    def place(self, row: int) -> str:
        return self.sheet.place(row)

    def numbers(self, columns: Sequence[str], rows: Ints) -> Iterator[list[Floats]]:
        yield [self._parsed(column, rows.tolist()) for column in columns]

    def _parsed(self, column: str, rows: Sequence[int]) -> Floats:
        cells, parsed = self.sheet.cells(self.sheet.header.index(column)), list[list[float]]()
        for row, cell in ((row, cells[row]) for row in rows):
            is_list = column in self.lists and (cell.startswith("[") or "," not in cell)  # 1,5 is one and a half
            try:
                parsed.append(list(map(float, _BETWEEN.split(cell.strip("[] ")) if is_list else [cell])))
            except ValueError as error:
                raise InputError(
                    f'{self.place(row)}: "{cell[:40]}" in "{column}" is not a number such as 1234.5, or a list.'
                ) from error
            if len(parsed[-1]) != len(parsed[0]):
                raise InputError(f'{self.place(row)}: "{column}" is not as long as in {self.place(rows[0])}.')
        with np.errstate(over="ignore"):
            return np.array(parsed, np.float32)


@dataclass(frozen=True)
class Given:
    """The table's logits need not be linear in its features. So they join the features, and the head reads them out."""

    features: int
    logits: int  # 0 where the last layer was given in their place
    scale: float  # on the logits, so that they neither drown the features nor vanish beside them

    @classmethod
    def of(cls, sheet: Sheet, *, logits: bool = True) -> Self:
        first = parts_of(sheet.take(range(min(len(sheet), _FIRST_ROWS))), logits=logits)[0]
        _, *values = next(first.batches())
        if not logits:
            return cls(values[0].shape[1], 0, 1.0)
        spread, own = (float(one.std(axis=0, dtype=np.float64).mean()) or 1.0 for one in values)
        return cls(values[0].shape[1], values[1].shape[1], 2.0 ** round(np.log2(spread / own)))  # which loses no digit

    @property
    def layer(self) -> tuple[Floats, Floats]:
        """The weight and the bias that give the logits back."""
        weight = np.eye(self.logits, self.features + self.logits, self.features, dtype=np.float32) / self.scale
        return weight, np.zeros(self.logits, np.float32)

    def parts(self, sheet: Sheet) -> list[Part]:
        return parts_of(sheet, logits=self.logits > 0)

    def read(self, part: Part) -> Iterator[Floats]:
        """Batches of (rows, features + logits)"""
        for rows, features, logits in part.batches():
            if (features.shape[1], logits.shape[1]) != (self.features, self.logits):
                raise InputError(
                    f"{part.stretch.place(rows[0])} has {features.shape[1]} features and {logits.shape[1]} logits, "
                    f"and the model takes {self.features} and {self.logits}."
                )
            yield np.hstack([features, logits * np.float32(self.scale)]) if self.logits else features
