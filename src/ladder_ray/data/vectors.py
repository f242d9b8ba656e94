"""Features and logits that a table gives in place of images and a model."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Floats
from ladder_ray.core.errors import InputError, some
from ladder_ray.data.sheet import Sheet, fold

FEATURES = ("features", "feature", "embedding", "embeddings")
LOGITS = ("logits", "logit")
LANDMARKS = (*LOGITS, "logit_0", "logit_1", "logits_0", "logits_1")
_BETWEEN = re.compile(r"[\s,|]+")


def read_vectors(sheet: Sheet, names: tuple[str, ...]) -> Floats:
    """From a column of lists such as `features`, or from `feature_0`, `feature_1` and so on. -> (rows, width)"""
    columns = _columns(sheet, names)
    if not columns:
        raise InputError(
            f'With no model, {sheet.name} needs a column "{names[0]}" of lists, or columns {names[1]}_0, {names[1]}_1 '
            f"and so on. To audit images, give --model. Its columns are: {some(sheet.header)}."
        )
    parts = [_numbers(sheet, at, lists=len(columns) == 1) for at in columns]
    for at, part in zip(columns, parts, strict=True):
        if (rows := np.flatnonzero(~np.isfinite(part).all(axis=1))).size:
            raise InputError(f'{sheet.where(rows[0])}: "{sheet.header[at]}" is missing, NaN or infinite.')
    return np.hstack(parts)


def _columns(sheet: Sheet, names: tuple[str, ...]) -> list[int]:
    if whole := sheet.first(names):
        return [sheet.find(whole)]
    for name in names:
        matches = ((re.fullmatch(rf"{name}_?([0-9]+)", fold(title)), at) for at, title in enumerate(sheet.header))
        if numbered := sorted((int(match[1]), at) for match, at in matches if match):
            if [number for number, _ in numbered] != [numbered[0][0] + step for step in range(len(numbered))]:
                raise InputError(f"{sheet.name}: the numbers of its {name} columns have a gap or a repeat.")
            return [at for _, at in numbered]
    return []


def _numbers(sheet: Sheet, at: int, *, lists: bool) -> Floats:
    if sheet.vectors:
        return sheet.vectors(at)[list(sheet.rows)]
    cells, rows = sheet.cells(at), list[list[float]]()
    for row, cell in enumerate(cells[row] for row in sheet.rows):
        is_list = lists and (cell.startswith("[") or "," not in cell)  # 1,5 is a number and a half
        try:
            rows.append(list(map(float, _BETWEEN.split(cell.strip("[] ")) if is_list else [cell])))
        except ValueError as error:
            raise InputError(
                f'{sheet.where(row)}: "{cell[:40]}" in "{sheet.header[at]}" is not a number such as 1234.5, or a list.'
            ) from error
        if len(rows[-1]) != len(rows[0]):
            raise InputError(f'{sheet.where(row)}: "{sheet.header[at]}" is not as long as in {sheet.where(0)}.')
    with np.errstate(over="ignore"):
        return np.array(rows, np.float32)


@dataclass(frozen=True)
class Given:
    """The table's logits need not be linear in its features. So they join the features, and the head reads them out."""

    features: int
    logits: int
    scale: float  # on the logits, so that they neither drown the features nor vanish beside them

    @classmethod
    def of(cls, sheet: Sheet) -> Self:
        features, logits = (read_vectors(sheet, names) for names in (FEATURES, LOGITS))
        spread, own = (float(values.std(axis=0, dtype=np.float64).mean()) or 1.0 for values in (features, logits))
        return cls(features.shape[1], logits.shape[1], 2.0 ** round(np.log2(spread / own)))  # which loses no digit

    @property
    def layer(self) -> tuple[Floats, Floats]:
        """The weight and the bias that give the logits back."""
        weight = np.eye(self.logits, self.features + self.logits, self.features, dtype=np.float32) / self.scale
        return weight, np.zeros(self.logits, np.float32)

    def read(self, sheet: Sheet) -> Floats:
        """-> (rows, features + logits)"""
        features, logits = (read_vectors(sheet, names) for names in (FEATURES, LOGITS))
        if (features.shape[1], logits.shape[1]) != (self.features, self.logits):
            raise InputError(
                f"{sheet.name} has {features.shape[1]} features and {logits.shape[1]} logits a row, and the model "
                f"takes {self.features} and {self.logits}."
            )
        return np.hstack([features, logits * np.float32(self.scale)])
