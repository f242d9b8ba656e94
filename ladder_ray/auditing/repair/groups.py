"""Which group each image is in, for a repair that needs groups: by the user's columns, or else by the slices."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from ladder_ray.auditing.repair.problem import Problem
from ladder_ray.core.arrays import Ints
from ladder_ray.core.scorers import Column
from ladder_ray.core.settings import GroupedName
from ladder_ray.core.slices import Finding
from ladder_ray.engine.feature_set import FeatureSet


class Source(NamedTuple):
    """Rows for a repair to learn from. In a list of these, val's come first, and train's second."""

    features: FeatureSet
    rows: Ints


def column_of(sources: Sequence[Source], name: str) -> Any:
    """One field of the tables, such as "labels", over the rows of all the sources."""
    return np.concatenate([getattr(features.table, name)[rows] for features, rows in sources])


def group_attributes(problem: Problem, sources: Sequence[Source]) -> tuple[Ints, str]:
    """For a baseline: each row's attribute as a number from 0, and a clause for the report that says what it is."""
    if problem.settings.repair.method not in get_args(GroupedName):
        return np.zeros(sum(len(one.rows) for one in sources), int), ""
    if columns := problem.settings.baseline.attributes:
        values = problem.data.attribute_values(columns, column_of(sources, "rows"), problem.task.task.classes)
        return values, f", in groups by class and {' and '.join(columns)}"
    confirmed = [finding for finding in problem.weak_slices if finding.is_distinct]
    how = "in groups by class and confirmed slice" if confirmed else "with a group for each class, as no slice held up"
    return np.unique(first_slice(sources, confirmed, helped=True), return_inverse=True)[1], f", {how}"


def first_slice(sources: Sequence[Source], findings: Sequence[Finding], *, helped: bool = False) -> Ints:
    """For each row, the place of the first finding that holds it, or -1. `helped` looks in the classes it helps too."""
    found, audited = [], sources[0].features.table.columns
    for features, rows in sources:
        places, columns = np.full(len(features.table), -1), features.table.columns
        # A column of numbers may be empty in train, and then it reads as another kind.
        changed = {name for name in columns if columns[name].dtype != audited[name].dtype}
        for batch in features.batches(rows):
            examples = features.examples(batch)
            for place, finding in reversed(list(enumerate(findings))):
                scorer = finding.attribute.scorer
                if not (isinstance(scorer, Column) and scorer.column in changed):
                    inside = finding.scope(examples) | np.isin(examples.labels, finding.helps if helped else ())
                    places[batch[inside][scorer.holds(examples.observed.take(np.flatnonzero(inside)))]] = place
        found.append(places[rows])
    return np.concatenate(found)
