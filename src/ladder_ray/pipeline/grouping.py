"""The groups of a baseline repair that needs some: by the user's columns, or else by the confirmed slices."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np

from ladder_ray.core.arrays import Ints
from ladder_ray.core.rules import Rule
from ladder_ray.core.settings import GroupedName
from ladder_ray.core.slices import Finding
from ladder_ray.pipeline.examples import Extracted
from ladder_ray.pipeline.inputs import Inputs


def attributes_of(
    inputs: Inputs, parts: Sequence[tuple[Extracted, Ints]], findings: Sequence[Finding]
) -> tuple[Ints, str]:
    """For some rows of val, and perhaps then of train; and in words, what the groups are."""
    if inputs.settings.repair.method not in get_args(GroupedName):
        return np.zeros(sum(len(rows) for _, rows in parts), int), ""
    if columns := inputs.settings.baseline.attributes:
        listed = np.concatenate([source.table.rows[rows] for source, rows in parts])
        values = inputs.data.attribute_values(columns, listed, inputs.classifier.classes)
        return values, f", in groups by class and {' and '.join(columns)}"
    confirmed = {at: one for at, one in enumerate(findings) if one.status == "confirmed" and one.overlaps is None}
    places = np.concatenate(
        [first_holding(source, rows, parts[0][0], confirmed, helped=True) for source, rows in parts]
    )
    how = "in groups by class and confirmed slice" if confirmed else "with a group for each class, as no slice held up"
    return np.unique(places, return_inverse=True)[1], f", {how}"


def first_holding(
    source: Extracted, rows: Ints, audited: Extracted, findings: Mapping[int, Finding], *, helped: bool = False
) -> Ints:
    """The lowest place of a finding that holds each image, or -1. `helped` looks in the classes that it helps too."""
    places = np.full(len(source.table), -1)
    usable = [place for place, one in findings.items() if _applies(one.candidate.rule, source, audited)]
    for batch in source.batches(rows):
        examples = source.examples(batch)
        for place in sorted(usable, reverse=True):
            candidate = findings[place].candidate
            others = findings[place].helps if helped and not candidate.subgroup else ()  # its rule knows one class
            at = np.flatnonzero((candidate.label is None) | np.isin(examples.labels, (candidate.label or 0, *others)))
            places[batch[at[candidate.rule.holds(examples.observed.take(at))]]] = place
    return places[rows]


def _applies(rule: Rule, source: Extracted, audited: Extracted) -> bool:
    """A column of numbers may be empty in train, and then it reads as another kind."""
    return rule.needs != "column" or source.table.columns[rule.key].dtype == audited.table.columns[rule.key].dtype
