"""Mapping the cells of a label column to the classifier's classes. Every command reads its labels here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import DataSettings
from ladder_ray.data.cells import (
    SEPARATOR,
    class_key,
    fold,
    is_missing,
    is_number,
    items,
    spelling,
    without_decimal_commas,
)
from ladder_ray.data.sheet import Sheet
from ladder_ray.data.strings import Column

UNLABELLED = -1
_WITHHELD = "-1"  # Hugging Face and Kaggle write this in place of the labels of a test split
_UNCERTAIN = "-1"  # as CheXpert and MIMIC-CXR write it
_UNKNOWN = ("unknown", "unlabelled", "unlabeled")
_YES_OR_NO = {"false": "0", "no": "0", "negative": "0", "true": "1", "yes": "1", "positive": "1"}


@dataclass(frozen=True)
class LabelCells:
    sheet: Sheet
    column: str  # for messages
    cells: Column
    names: Sequence[str] = ()  # the class names that the table's format records for its indices, if any

    @classmethod
    def of(cls, sheet: Sheet, column: str, classes: Classes | None, names: Sequence[str] = ()) -> "LabelCells":
        """Read the label column. If the table has one column per class instead, each row becomes a 0/1 list."""
        if sheet.has(column) or not (classes and (found := class_columns(sheet, classes))):
            return cls(sheet, column, without_decimal_commas(sheet.column(column)), names)
        zeros = Column.repeat("0", len(sheet))
        columns = [without_decimal_commas(sheet.column(title)) if title else zeros for title in found]
        filled = [cells.rewritten(lambda cell: cell or "0") for cells in columns]
        return cls(sheet, column, Column.joined(filled, SEPARATOR))

    def take(self, rows: Ints) -> Self:
        return replace(self, sheet=self.sheet.take(rows), cells=self.cells[rows])

    def refusal(self, row: int, why: str) -> InputError:
        return InputError(f"{self.sheet.where(row)}: {why}")


def class_columns(sheet: Sheet, classes: Classes) -> list[str | None]:
    """Return each class's one-hot column, or None for it. The list is empty unless two or more classes have one."""
    titles = {fold(title): title for title in sheet.header}
    found = [titles.get(fold(name)) for name in classes.names]
    return found if classes.are_named and len(found) - found.count(None) >= 2 else []


def read_labels(labels: LabelCells, classes: Classes, settings: DataSettings, held_out: Bools) -> Ints:
    """Return the (n,) class of each row, with `UNLABELLED` for a row to leave out.

    A `held_out` split whose labels are all withheld is left out. Other missing labels are treated as `settings` say.
    """
    known, positive = ClassLookup(classes), settings.positive
    if (decoded := _from_indicators(labels, classes)) is not None:
        labels, positive = decoded, "1" if classes.finding and positive else positive
    missing = _missing(labels, known, positive, held_out, lists=bool(positive or classes.finding))
    hidden = held_out & bool(missing[held_out].all())
    if (lacking := np.flatnonzero(missing & ~hidden)).size:
        _check_missing(labels, lacking, classes, settings)
    indices = np.full(len(missing), UNLABELLED)
    uncertain = _uncertain(labels, known, settings) & ~missing
    if uncertain.any():
        indices[uncertain] = _class_of_uncertain(classes, settings, positive)
    if (stated := ~missing & ~uncertain).any():
        present = labels if stated.all() else labels.take(np.flatnonzero(stated))
        finding = classes.finding if _lists_of_outputs(present.cells, classes, known) else None
        wanted = positive or finding
        read = _binary_labels(present, wanted, classes) if wanted else _named_or_numbered(present, classes, known)
        indices[stated] = read
    if settings.missing_label == "negative":
        indices[lacking] = _is_first_class(positive, classes)
    return indices


def read_outputs(labels: LabelCells, outputs: Sequence[Classes], settings: DataSettings, held_out: Bools) -> Ints:
    """Read one column for these outputs of a multi-label model, parsing each cell once. -> (n, outputs)

    A column that is named after an output says yes or no to that output, and nothing of the others.
    """
    if not outputs[0].among_others:
        return np.column_stack([read_labels(labels, classes, settings, held_out) for classes in outputs])
    found = np.full((len(labels.cells), len(outputs)), UNLABELLED)
    if any(fold(labels.column) == fold(name) for name in outputs[0].outputs):
        for at, classes in enumerate(outputs):
            if fold(labels.column) == fold(str(classes.finding)):
                found[:, at] = read_labels(labels, classes, settings, held_out)
        return found
    names = outputs[0].outputs
    answers = _indicators(labels, len(names)) or _lists_as_indicators(labels, names, held_out)
    settings = settings.model_copy(update={"positive": settings.positive and "1"})
    for at, classes in enumerate(outputs):
        found[:, at] = read_labels(_of_output(labels, answers, classes), classes, settings, held_out)
    if labels.cells.isin([""])[held_out].all():  # a blank may be an empty list, but not throughout a split
        found[held_out] = UNLABELLED
    return found


def has_several_labels(labels: LabelCells, classes: Classes) -> bool:
    """Tell whether any cell gives its image two or more of the classes, as multi-hot or as a list."""
    known, outputs = ClassLookup(classes), set(map(class_key, classes.names))
    unknown = [cell for cell in labels.cells.counts if known.find(cell) is None and not _is_blank(cell)]
    lists = [_entries(cell, outputs) for cell in unknown]
    answers = [[_answer(one) for one in entries] for entries in lists]
    if answers and all(len(one) == len(classes.names) and {*one} <= {"0", "1", "-1", ""} for one in answers):
        return any(one.count("1") > 1 for one in answers)
    places = ({known.find(_named(one, labels.names or classes.names)) for one in entries} for entries in lists)
    return any(len(found - {None}) > 1 for found in places)


def names_in(labels: LabelCells) -> tuple[str, ...]:
    """Return the class names in the cells, sorted, each in its commonest spelling."""
    counts = Counter({cell: count for cell, count in labels.cells.counts.items() if not _is_blank(cell)})
    if len(counts) > 2 and all(map(is_number, counts)) and min(map(spelling, counts)) == _WITHHELD:
        counts = Counter({cell: count for cell, count in counts.items() if spelling(cell) != _WITHHELD})
    return tuple(sorted({class_key(name): name for name, _ in reversed(counts.most_common())}.values()))


def _is_blank(cell: str) -> bool:
    return is_missing(cell) or cell.casefold() in _UNKNOWN


class ClassLookup:
    """Finds a class by its name or alias. The spelling may differ, as long as only one class matches."""

    def __init__(self, classes: Classes) -> None:
        self._exact = {**classes.aliases, **{name: at for at, name in enumerate(classes.names)}}
        meanings = {(class_key(name), at) for name, at in self._exact.items()}
        counts = Counter(name for name, _ in meanings)
        is_binary = classes.finding or classes.names == ("0", "1")
        answers = {word: int(value) for word, value in _YES_OR_NO.items()} if is_binary else {}
        self._folded = answers | {name: at for name, at in meanings if counts[name] == 1}

    def find(self, cell: str) -> int | None:
        return self._exact.get(cell, self._folded.get(class_key(cell)))


def _missing(labels: LabelCells, known: ClassLookup, positive: str | None, held_out: Bools, *, lists: bool) -> Bools:
    """Mark the rows with no label. `NA` is a label if a class is so named, and among `lists` a blank means []."""
    distinct = labels.cells.counts
    absent = {cell for cell in distinct if _is_blank(cell) and known.find(cell) is None and cell != positive}
    if positive and is_number(positive) and not labels.names:  # a word is no number, so it says neither yes nor no
        absent |= {cell for cell in distinct if not (is_number(_answer(cell)) or items(cell) is not None)}
    if lists and "[]" not in distinct and any(items(cell) for cell in distinct):
        absent.discard("")
    minus = {cell for cell in distinct if spelling(cell) == _WITHHELD and known.find(cell) is None}
    is_absent = labels.cells.isin(absent)
    is_minus = labels.cells.isin(minus)
    # Where -1 is also among the labels that are not held out, it is a label: the negative one, or "uncertain".
    withheld = (is_absent | is_minus)[held_out].all() and not is_minus[~held_out].any()
    return is_absent | is_minus if labels.names or withheld else is_absent


def _uncertain(labels: LabelCells, known: ClassLookup, settings: DataSettings) -> Bools:
    """Mark the rows whose label is uncertain, if the user has said what to do with those."""
    if settings.uncertain_label == "stop" or spelling(settings.positive or "") == _UNCERTAIN:
        return np.zeros(len(labels.cells), bool)
    return labels.cells.map(lambda cell: spelling(cell) == _UNCERTAIN and known.find(cell) is None, bool)


def _class_of_uncertain(classes: Classes, settings: DataSettings, positive: str | None) -> int:
    if settings.uncertain_label == "skip":
        return UNLABELLED
    if len(classes.names) != 2 or not (positive or classes.finding or not classes.are_named):
        raise InputError(
            f"data.uncertain_label={settings.uncertain_label} needs two classes, of which one is positive. Name it "
            "with data.positive, or set data.uncertain_label=skip."
        )
    return int((settings.uncertain_label == "positive") != _is_first_class(positive, classes))


def _check_missing(labels: LabelCells, rows: Ints, classes: Classes, settings: DataSettings) -> None:
    binary = len(classes.names) == 2 and bool(settings.positive or classes.finding)
    if settings.missing_label == "negative" and not binary:
        raise InputError("data.missing_label=negative needs a positive class. Name it with data.positive.")
    if settings.missing_label == "stop":
        cell, others = labels.cells[int(rows[0])], f" So are {len(rows) - 1:,} more." * (len(rows) > 1)
        what = f'"{labels.column}" is empty' if not cell else f'the label "{cell}" is read as missing'
        negative = ", or data.missing_label=negative to count them as negative" * binary
        raise labels.refusal(rows[0], f"{what}.{others} Set data.missing_label=skip to leave such rows out{negative}.")


def _from_indicators(labels: LabelCells, classes: Classes) -> LabelCells | None:
    """Replace one-hot or multi-hot lists with the labels that they stand for. Return None for other cells."""
    if not (vectors := _indicators(labels, len(classes.outputs or classes.names))):
        return None
    if classes.output is not None:
        return _of_output(labels, vectors, classes)
    if several := [cell for cell, vector in vectors.items() if vector.count("1") > 1]:
        why = "it is of several classes. For a multi-label model, set model.multi_label=true."
        raise labels.refusal(labels.cells.index(several[0]), why)
    chosen = {cell: classes.names[vector.index("1")] for cell, vector in vectors.items() if "1" in vector}
    return replace(labels, cells=labels.cells.rewritten(lambda cell: chosen.get(cell, "")), names=())


def _indicators(labels: LabelCells, outputs: int) -> dict[str, list[str]]:
    """Each cell's answer for each output, if all that are not blank are lists of zeros and ones. Else it is empty."""
    lists = {cell: items(cell) or [] for cell in labels.cells.counts if not _is_blank(cell)}
    lengths = set(map(len, lists.values()))
    if len(lengths) != 1 or (length := lengths.pop()) < 2:
        return {}
    answers = {entry: _answer(entry) for entry in set().union(*lists.values())}
    if not all(answer in ("0", "1", _UNCERTAIN) or _is_blank(answer) for answer in answers.values()):
        return {}
    if length != outputs:
        why = f'"{labels.column}" holds lists of {length} zeros and ones, and the model has {outputs:,} outputs.'
        raise labels.refusal(labels.cells.index(next(iter(lists))), why)
    return {cell: [answers[entry] for entry in entries] for cell, entries in lists.items()}


def _lists_as_indicators(labels: LabelCells, outputs: Sequence[str], held_out: Bools) -> dict[str, list[str]]:
    """The same from cells that name or number the outputs that an image has. One name is a list of one."""
    known, keys = ClassLookup(Classes(tuple(outputs))), set(map(class_key, outputs))
    missing = _missing(labels, known, None, held_out, lists=True)
    lists = {cell: _entries(cell, keys) for cell in labels.cells[~missing].counts}
    places = {}
    for entry in set(lists).union(*lists.values()):
        place = known.find(entry)
        places[entry] = known.find(_named(entry, labels.names or outputs)) if place is None else place
    if lists and set(places.values()) == {None}:
        raise InputError(
            f'{labels.sheet.name}: "{labels.column}" names none of the model\'s outputs ({some(outputs)}). It holds: '
            f"{some(sorted(filter(None, lists)))}. Name the outputs, in their order, with model.classes."
        )
    having = {cell: {places[entry] for entry in (cell, *entries)} for cell, entries in lists.items()}
    answers = {cell: ["1" if at in own else "0" for at in range(len(outputs))] for cell, own in having.items()}
    return answers | {cell: [_UNCERTAIN] * len(outputs) for cell in lists if spelling(cell) == _UNCERTAIN}


def _of_output(labels: LabelCells, answers: Mapping[str, Sequence[str]], classes: Classes) -> LabelCells:
    output = classes.output
    assert output is not None
    cells = labels.cells.rewritten(lambda cell: answers[cell][output] if cell in answers else "")
    return replace(labels, cells=cells, names=())


def _answer(cell: str) -> str:
    """Normalise a cell, reading words such as `yes` and `false` as "1" and "0"."""
    return _YES_OR_NO.get(key := class_key(cell), key) if not is_missing(cell) else cell


def _lists_of_outputs(cells: Column, classes: Classes, known: ClassLookup) -> bool:
    """Tell whether the cells list which of a multi-label model's outputs each image has, not just yes or no."""
    unknown = {cell for cell in cells.counts if known.find(cell) is None}
    return len(classes.outputs) > 1 and any(items(cell) is not None for cell in unknown)


def _named_or_numbered(labels: LabelCells, classes: Classes, known: ClassLookup) -> Ints:
    """Return each row's class, where the cells are either all class names or all indices of outputs."""
    cells, names = labels.cells, labels.names
    repeated = {name for name, count in Counter(names).items() if count > 1}  # only the index tells those apart
    named = {cell: _named(cell, names) for cell in cells.counts}
    by_name = {cell: None if name in repeated else known.find(name) for cell, name in named.items()}
    if None not in by_name.values():
        return cells.map(by_name.get, int)
    by_index = {cell: _index(cell, len(classes.names)) for cell in named}
    # Where some cells are names too, as when the classes are called 1, 2 and 3, the two readings must agree.
    agree = all(by_name[cell] in (None, by_index[cell]) for cell in named)
    if names and classes.are_named:  # two lists of names with nothing in common say nothing of each other's order
        agree &= any(known.find(name) is not None for name in names) or all(map(str.isdigit, names))
    if None not in by_index.values() and agree and len(names) in (0, len(classes.names)):
        return cells.map(by_index.get, int)
    unknown = [cell for cell in named if by_name[cell] is None]
    row = cells.index(next((cell for cell in unknown if by_index[cell] is None), unknown[0]))
    advice = "" if classes.are_named and not names else " Name them, in the order of its outputs, with model.classes."
    if items(cells[row]) is not None and classes.are_named:
        advice = " If it is a list of labels, set model.multi_label=true."
    if any(name.startswith(f"{named[cells[row]]} (") for name in classes.names):
        advice = " Several classes have that name, so give the labels as indices."
    if classes.finding:
        advice = " If every label but one is negative, name that one with data.positive."
    if len(classes.names) == 2 and spelling(cells[row]) == _UNCERTAIN:
        advice = (
            " If it means uncertain, set data.uncertain_label to skip, negative or positive. If every label but one is "
            "negative, name that one with data.positive."
        )
    why = f'label "{named[cells[row]]}" is not one of the model\'s classes ({some(classes.names)}).{advice}'
    raise labels.refusal(row, why)


def _index(cell: str, count: int) -> int | None:
    number = spelling(cell)
    return int(number) if number.isascii() and number.isdigit() and len(number) < 10 and int(number) < count else None


def _named(cell: str, names: Sequence[str]) -> str:
    return cell if (at := _index(cell, len(names))) is None else names[at]


def _binary_labels(labels: LabelCells, positive: str, classes: Classes) -> Ints:
    """Return binary labels, by whether each cell is `positive` or is a list that contains it.

    The positive class is the second, unless `positive` is the name of the first.
    """
    if len(classes.names) != 2:
        raise InputError("data.positive is for two classes. For a multi-label model, set model.multi_label=true.")
    outputs, wanted = set(map(class_key, classes.outputs)), _answer(positive)
    lists = {cell: _entries(cell, outputs) for cell in labels.cells.counts}
    # In a list, a number is an index: of the table's own names or, if a name is sought, of the model's outputs.
    names = labels.names or (classes.outputs if wanted in outputs and not is_number(wanted) else ())
    holds = {
        cell: any(wanted in (_answer(one), _answer(_named(one, names))) for one in (cell, *found))
        for cell, found in lists.items()
    }
    if soft := [cell for cell in lists if is_number(cell) and 0 < float(spelling(cell)) < 1 and wanted == "1"]:
        why = f'the label "{soft[0]}" is neither 0 nor 1. Round the labels as you mean them.'
        raise labels.refusal(labels.cells.index(soft[0]), why)
    if not any(holds.values()) and not classes.among_others:  # one output of many may well have no positives
        values = some(sorted({_named(one, names) for found in lists.values() for one in found}))
        raise InputError(
            f'{labels.sheet.name}: no "{labels.column}" is "{positive}" (data.positive). It holds: {values}.'
        )
    return labels.cells.map(lambda cell: holds[cell] != _is_first_class(positive, classes), int)


def _entries(cell: str, outputs: set[str]) -> list[str]:
    """Split a cell into labels. Words between spaces are a list only if each is one of the model's outputs."""
    if (found := items(cell)) is not None:
        return found
    return (
        cell.split() if class_key(cell) not in outputs and outputs.issuperset(map(class_key, cell.split())) else [cell]
    )


def _is_first_class(positive: str | None, classes: Classes) -> bool:
    return bool(positive and classes.finding is None and class_key(positive) == class_key(classes.names[0]))
