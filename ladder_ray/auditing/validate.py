"""Stage: check the labels against the classifier's answers, and note what a reader must know about the data."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ladder_ray.auditing.records import AnsweredTask, Model, Validation
from ladder_ray.core.classes import Classes
from ladder_ray.core.errors import InputError, some
from ladder_ray.core.settings import AUTO, DataSettings, Settings
from ladder_ray.data.cells import spellings
from ladder_ray.data.listing import said_of
from ladder_ray.data.precomputed import Precomputed
from ladder_ray.data.reading import Data
from ladder_ray.data.table import CONFLICT, Table
from ladder_ray.discover.label_order import permutation
from ladder_ray.discover.sampling import uniform_sample
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.run.findings import Skipped

_MOST_IMAGES = 20_000  # to look for a permutation in: 20 a class at 1,000 classes
_MOST_LISTED = 100  # classes, in the order that the message offers


def validate(
    data: Data, features: FeatureSet, tasks: Sequence[AnsweredTask], model: Model, settings: Settings
) -> Validation:
    """No warning holds a path or an id, since the shareable report shows them too."""
    classes, duplicates, warnings = model.tasks[0].classes, _duplicates(features.table), []
    if settings.data.check_order and len(model.tasks) == 1:
        _refuse_permuted(tasks[0].features, classes)
    if data.overlap:
        warnings.append(
            f"Some values of {data.group_column or 'PatientID'} have images in two splits, so the figures may "
            "flatter the classifier and the repair."
        )
    if settings.encoder.model and not classes.are_named:
        warnings.append("The classes have no names, so no phrase could mention them. Give them with model.classes.")
    warnings += _assumptions(data, features.table, model.precomputed, settings.data, duplicates)
    labelled = data.labelled([task.classes for task in model.tasks if task.name]) or [classes]
    label = some(list(dict.fromkeys(data.roles(one).label for one in labelled)))
    roles = {**vars(data.roles(labelled[0])), "label": label, "group": data.group_column}
    return Validation(data.place, {role: name for role, name in roles.items() if name}, (*duplicates,), (*warnings,))


def _duplicates(table: Table) -> list[Skipped]:
    """The rows that repeat an earlier one under another name. Those with another label come first."""
    assert table.copies is not None
    rows = np.argsort(table.ranks)
    _, first, kinds = np.unique(table.copies[rows], return_index=True, return_inverse=True)
    twins, rows = np.column_stack([rows[first[kinds]], rows])[rows[first[kinds]] != rows].T
    conflicts = table.labels_differ(rows, twins)

    def name(row: int) -> str:
        return f"{table.ids[row]} ({'test' if table.is_test[row] else 'val'})"

    return [
        Skipped(what=name(rows[at]), why=f"the same as {name(twins[at])}{CONFLICT if conflicts[at] else ''}")
        for at in np.argsort(~conflicts, kind="stable")
    ]


def _assumptions(
    data: Data, table: Table, precomputed: Precomputed | None, chosen: DataSettings, duplicates: Sequence[Skipped]
) -> Iterator[str]:
    """How the data was read, where the user did not say."""
    group = data.group_column
    for why, count in Counter(one.why for one in table.left_out if not one.expected).items():
        yield f"{count:,} of the images {'was' if count == 1 else 'were'} left out. {said_of(count, why)}."
    if data.corrections and (count := sum(at >= 0 for at in data.corrections.places(table.ids.arrow))):
        yield f"{count:,} of the labels {'is' if count == 1 else 'are'} from data.corrections."
    if repeats := len(duplicates):
        yield f"{repeats:,} of the images {'repeats' if repeats == 1 else 'repeat'} another. Copies count as one group."
    if count := sum(copy.why.endswith(CONFLICT) for copy in duplicates) + sum(
        copy.why.endswith(CONFLICT) for copy in table.left_out
    ):
        yield (
            f"Some labels conflict: {count:,} of the images {'has' if count == 1 else 'have'} a copy with another "
            "label. The report lists those first."
        )
    if data.groups_by_header:
        yield (
            "DICOM files with one PatientID were kept together, and count as one patient. "
            "To choose a column, or null for none, set data.group_column."
        )
    if group and chosen.group_column == AUTO:
        yield (
            f'Images with one value of "{group}" were kept together, and count as one group. '
            "To choose another column, or null for none, set data.group_column."
        )
    if group and (alone := spellings(data.sheet.take(table.rows).column(group)).count("")):
        yield f'"{group}" is missing for {alone:,} of the images, so each of those counts as a group by itself.'
    yield from table.notes
    if precomputed and precomputed.scores != "logits":
        yield f"The table's scores are probabilities, as a {precomputed.scores} gives, and were turned into logits."


def _refuse_permuted(features: FeatureSet, classes: Classes) -> None:
    """Stop if the labels look like the model's classes in another order, since every finding would then be false."""
    labels, names = features.table.labels, classes.names
    rows = features.val[uniform_sample(labels[features.val], _MOST_IMAGES, None)]
    if not (renamed := permutation(labels[rows], features.predictions.labels[rows])):
        return
    pairs = some([f'"{names[label]}" as "{names[other]}"' for label, other in renamed.items()], 3)
    sources = {other: label for label, other in renamed.items()}
    unused = iter(sorted(set(sources) - set(renamed)))
    order = [
        names[sources.get(at, next(unused) if at in renamed and at not in sources else at)] for at in range(len(names))
    ]
    remedy = "Correct the labels, or the order of the model's classes."
    if classes.finding:
        remedy = "Check which label is the positive one, and name it with data.positive."
    elif len(names) <= _MOST_LISTED:
        remedy = (
            f"The likely order of the model's outputs is model.classes={json.dumps(order, ensure_ascii=False)}. "
            "Set that or, where the labels are indices, renumber them."
        )
    raise InputError(
        f"The labels look permuted: the classifier would do far better if you read {pairs}. {remedy} "
        "If the labels are right and the classifier is that wrong, set data.check_order=false."
    )
