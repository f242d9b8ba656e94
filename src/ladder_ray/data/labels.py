"""From the cells of a label column to the classifier's classes."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.data.sheet import SEPARATOR, Sheet, fold

_YES_OR_NO = {"false": 0, "no": 0, "negative": 0, "true": 1, "yes": 1, "positive": 1}
_BETWEEN = re.compile(f"[{SEPARATOR};,]")
_INDEX = re.compile(r"([0-9]{1,9})(?:\.0*)?")


def read_labels(sheet: Sheet, column: str, classes: Classes, positive: str | None, names: Sequence[str] = ()) -> Ints:
    """The cells are all names, or all indices of outputs. `names` are any that the table has for its indices."""
    if positive is not None:
        return _having(sheet, column, positive, classes, names)
    cells, known = sheet.filled(column), _Names(classes)
    named = [_named(cell, names) for cell in cells]
    by_name = {cell: known.find(cell) for cell in set(named)}
    if None not in by_name.values():
        return np.array([by_name[cell] for cell in named])
    by_index = {cell: _index(cell, len(classes.names)) for cell in set(cells)}
    # Where some cells are names too, as when the classes are called 1, 2 and 3, the two readings must agree.
    agree = all(by_name[name] in (None, by_index[cell]) for name, cell in set(zip(named, cells, strict=True)))
    if names and classes.are_named:  # two lists of names with nothing in common say nothing of each other's order
        agree &= any(known.find(name) is not None for name in names) or all(map(str.isdigit, names))
    if None not in by_index.values() and agree and len(names) in (0, len(classes.names)):
        return np.array([by_index[cell] for cell in cells])
    strangers = [row for row, cell in enumerate(named) if by_name[cell] is None]
    row = next((row for row in strangers if by_index[cells[row]] is None), strangers[0])
    advice = "" if classes.are_named and not names else " Name them, in the order of its outputs, with model.classes."
    if classes.finding or (len(classes.names) == 2 and named[row] == "-1"):
        advice = " If every label but one is negative, name that one with data.positive."
    if names and named[row] == "-1":
        advice = " It stands for a hidden label: leave out the split that has none."
    raise InputError(
        f'{sheet.where(row)}: label "{named[row]}" is not one of the model\'s classes ({some(classes.names)}).{advice}'
    )


class _Names:
    """Spelling may differ, as long as it leaves no doubt."""

    def __init__(self, classes: Classes) -> None:
        self._exact = {**classes.aliases, **{name: at for at, name in enumerate(classes.names)}}
        meanings = {(fold(name), at) for name, at in self._exact.items()}
        counts = Counter(name for name, _ in meanings)
        self._folded = (_YES_OR_NO if classes.finding else {}) | {
            name: at for name, at in meanings if counts[name] == 1
        }

    def find(self, cell: str) -> int | None:
        return self._exact.get(cell, self._folded.get(fold(cell)))


def _index(cell: str, count: int) -> int | None:
    match = _INDEX.fullmatch(cell)
    return int(match[1]) if match and int(match[1]) < count else None


def _named(cell: str, names: Sequence[str]) -> str:
    return cell if (at := _index(cell, len(names))) is None else names[at]


def _having(sheet: Sheet, column: str, positive: str, classes: Classes, names: Sequence[str]) -> Ints:
    """The second class for a row whose label is `positive`, or is a list that holds it; unless it names the first."""
    if len(classes.names) != 2:
        raise InputError("data.positive is for two classes. For a multi-label model, set model.output too.")
    cells = sheet.column(column)
    items = {cell: [_named(one.strip("[]'\" "), names) for one in (cell, *_BETWEEN.split(cell))] for cell in set(cells)}
    if all(len(found) == 2 for found in items.values()):  # among lists, an empty one is a row with no finding
        sheet.filled(column)
    wanted = positive.casefold().removesuffix(".0")
    holds = {cell: wanted in (one.casefold().removesuffix(".0") for one in found) for cell, found in items.items()}
    if not any(holds.values()):
        values = some(sorted({one for found in items.values() for one in found[1:]}))
        raise InputError(f'{sheet.name}: no "{column}" is "{positive}" (data.positive). It holds: {values}.')
    first = classes.are_named and fold(positive) == fold(classes.names[0])
    return np.array([holds[cell] != first for cell in cells], dtype=int)
