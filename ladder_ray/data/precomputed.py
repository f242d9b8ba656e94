"""Features and logits that a table gives in place of images and a model, read a batch at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import scipy

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.errors import InputError, some
from ladder_ray.data.cells import fold, numeric
from ladder_ray.data.sheet import RowBlock, Sheet

FEATURES = ("features", "feature", "embedding", "embeddings")
LOGITS = ("logits", "logit", "probabilities", "probability", "probs", "prob")
LANDMARKS = tuple(name + end for name in (*LOGITS, *FEATURES) for end in ("", "_0", "_1"))
_BETWEEN = re.compile(r"[\s,;|]+")
_ROUNDING = 0.03  # of probabilities that were saved with two decimals
_SMALLEST = float(np.finfo(np.float32).eps)  # probability, since a rounded 0 has no logit
_FIRST_ROWS = 4096  # from which widths and scales are taken
_NUMBERS_AT_ONCE, _FEWEST_ROWS = 2**19, 256  # in a batch of a text table
_FEWEST_TO_TELL = 20  # rows. Fewer logits may all lie between 0 and 1 by chance
# "before softmax" is for the logits of a later table, where the audited one had their softmax.
Scores = Literal["logits", "softmax", "sigmoid", "before softmax"]


@dataclass(frozen=True)
class Part:
    """Some rows of one block, and the columns of their features and logits."""

    block: RowBlock
    rows: Ints
    features: Sequence[str]
    logits: Sequence[str]

    def batches(self) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Rows, their features and their logits."""
        columns, done = [*self.features, *self.logits], 0
        for values in self.block.numbers(columns, self.rows):
            rows, done = self.rows[done : done + len(values[0])], done + len(values[0])
            for column, numbers in zip(columns, values, strict=True):
                if (odd := rows[~np.isfinite(numbers).all(axis=1)]).size:
                    raise InputError(f'{self.block.place(odd[0])}: "{column}" is missing, NaN or infinite.')
            count, nothing = len(self.features), np.empty((len(rows), 0), np.float32)
            yield rows, np.hstack(values[:count]), np.hstack([nothing, *values[count:]])


def parts_of(sheet: Sheet, *, logits: bool) -> list[Part]:
    """They cover the sheet's rows, which must be in rising order."""
    columns = (_columns(sheet, FEATURES), _columns(sheet, LOGITS) if logits else [])
    rows = sheet.rows
    blocks = sheet.blocks or [_Text(sheet, [own[0] for own in columns if len(own) == 1])]
    within = (rows[slice(*np.searchsorted(rows, (one.rows.start, one.rows.stop)))] for one in blocks)
    return [Part(one, wanted, *columns) for one, wanted in zip(blocks, within, strict=True) if len(wanted)]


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
    """A table of text as one `RowBlock`."""

    sheet: Sheet
    lists: Sequence[str]  # the columns whose cells may be lists

    @property
    def rows(self) -> range:
        return range(self.sheet.rows[-1] + 1)

    def place(self, row: int) -> str:
        return self.sheet.place(row)

    def numbers(self, columns: Sequence[str], rows: Ints) -> Iterator[list[Floats]]:
        sheet = replace(self.sheet, rows=rows)
        parsed = [self._column(sheet, column) for column in columns]
        for at in chunks(len(rows), max(_FEWEST_ROWS, _NUMBERS_AT_ONCE // sum(one.shape[1] for one in parsed))):
            yield [values[at] for values in parsed]

    def _column(self, sheet: Sheet, column: str) -> Floats:
        """Read a column of numbers or of lists, as (n, width). `1,5` is one and a half, and not a list."""
        first = next(self._cells(sheet, column)) if column in self.lists else ""
        if (_BETWEEN.search(first) or first.startswith("[")) and not ("," in first and numeric(pa.array([first]))[0]):
            return self._lists(sheet, column)
        return _floats(sheet.numbers(column))

    def _cells(self, sheet: Sheet, column: str) -> Iterator[str]:
        """A few at a time, since such a column is most of its file."""
        for part in chunks(len(sheet), _FEWEST_ROWS):
            yield from replace(sheet, rows=sheet.rows[part]).strings(column).to_pylist()

    def _lists(self, sheet: Sheet, column: str) -> Floats:
        found = np.empty((0, 0), np.float32)
        for row, cell in enumerate(self._cells(sheet, column)):
            try:
                values = _floats(np.array(_BETWEEN.split(cell.strip('[]() "\r\n')), float))
            except ValueError as error:
                cut = " It was cut short when it was printed, so save it with tolist()." * ("..." in cell)
                raise InputError(
                    f'{sheet.where(row)}: "{cell[:40]}" in "{column}" is not a number such as 1234.5, or a list.{cut}'
                ) from error
            found = found if row else np.empty((len(sheet), len(values)), np.float32)
            if len(values) != found.shape[1]:
                raise InputError(f'{sheet.where(row)}: "{column}" is not as long as in {sheet.where(0)}.')
            found[row] = values[:, 0]
        return found


def _floats(values: Floats) -> Floats:
    """(n,) -> (n, 1), in which a number too large for 32 bits is infinite"""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)[:, None]


def _scale_of(scores: Floats) -> Scores:
    """Logits are not all between 0 and 1, and do not all add up to 1, or to 100."""
    sums, several = scores.sum(axis=1), scores.shape[1] > 1
    if several and scores.min() >= 0 and any(np.allclose(sums, whole, rtol=_ROUNDING) for whole in (1, 100)):
        return "softmax"
    return "sigmoid" if scores.min() >= 0 and scores.max() <= 1 else "logits"


@dataclass(frozen=True)
class Precomputed:
    """The table's logits need not be linear in its features. So they join the features, and the head reads them out."""

    features: int
    logits: int  # 0 where the last layer was given in their place
    scale: float  # on the logits, so that they neither drown the features nor vanish beside them
    scores: Scores = "logits"  # what the table holds in their place: probabilities are turned back into logits

    @classmethod
    def of(cls, sheet: Sheet, *, logits: bool = True) -> Self:
        _, features, values = next(_first_part(sheet, logits=logits).batches())
        if not logits:
            return cls(features.shape[1], 0, 1.0)
        scores = _scale_of(values)
        scale = 2.0 ** round(np.log2(_spread(features) / _spread(_logits(values, scores))))  # exact in floating point
        return cls(features.shape[1], values.shape[1], scale, scores)

    def for_table(self, sheet: Sheet) -> Self:
        """To read a later table, which may hold probabilities where the audited one had logits, or the reverse."""
        if not self.logits:
            return self
        first = _first_part(sheet, logits=True)
        values, says_logits = next(first.batches())[2], fold(first.logits[0]).startswith("logit")
        found = _scale_of(values)
        if values.shape[1] != self.logits or (found != "logits" and self.scores != "logits"):
            return self
        if found == "logits":
            if self.scores == "logits" or not says_logits:
                return self
            return replace(self, scores="before softmax" if self.scores == "softmax" else "logits")
        if says_logits and len(values) < _FEWEST_TO_TELL:
            return self
        if found == "softmax":
            raise InputError(
                f'{sheet.name}: "{first.logits[0]}" holds probabilities, and the run was audited from logits, which '
                "a softmax does not give back. Give the logits, or audit from probabilities."
            )
        return replace(self, scores=found)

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
            where, widths = part.block.place(rows[0]), (features.shape[1], logits.shape[1])
            if widths != (self.features, self.logits):
                raise InputError(
                    f"{where} has {widths[0]} features and {widths[1]} logits, "
                    f"and the model takes {self.features} and {self.logits}."
                )
            if self.scores in ("softmax", "sigmoid") and _scale_of(logits) not in ("softmax", self.scores):
                raise InputError(f"{where} and the rows after it must hold probabilities, as others do.")
            scaled = _logits(logits, self.scores) * np.float32(self.scale)
            yield np.hstack([features, scaled]) if self.logits else features


def _first_part(sheet: Sheet, *, logits: bool) -> Part:
    return parts_of(sheet.take(range(min(len(sheet), _FIRST_ROWS))), logits=logits)[0]


def _logits(values: Floats, scores: Scores) -> Floats:
    if scores == "before softmax":
        return _logits(scipy.special.softmax(values, axis=1), "softmax")
    if scores == "softmax":
        return np.asarray(np.log(np.maximum(values / values.sum(axis=1, keepdims=True), _SMALLEST**2)))
    if scores == "sigmoid":
        return np.asarray(scipy.special.logit(np.clip(values, _SMALLEST**2, 1 - _SMALLEST)))
    return values


def _spread(values: Floats) -> float:
    return float(values.std(axis=0, dtype=np.float64).mean()) or 1.0
