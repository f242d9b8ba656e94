"""The groups of a baseline repair that needs some: by the user's columns, or else by the confirmed slices."""

from collections.abc import Sequence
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
    confirmed = [one for one in findings if one.status == "confirmed" and one.overlaps is None]
    places = np.concatenate([_first_slice(source, rows, confirmed, parts[0][0]) for source, rows in parts])
    how = "in groups by class and confirmed slice" if confirmed else "with a group for each class, as no slice held up"
    return np.unique(places, return_inverse=True)[1], f", {how}"


def applies(rule: Rule, source: Extracted, audited: Extracted) -> bool:
    """A column of numbers may be empty in train, and then it reads as another kind."""
    return rule.needs != "column" or source.table.columns[rule.key].dtype == audited.table.columns[rule.key].dtype


def _first_slice(source: Extracted, rows: Ints, findings: Sequence[Finding], audited: Extracted) -> Ints:
    """The place of the first that holds each image, or -1. A shortcut is looked for in the classes it helps too."""
    places = np.full(len(source.table), -1)
    for batch in source.batches(rows):
        examples = source.examples(batch)
        for place, finding in reversed(list(enumerate(findings))):
            label, rule = finding.candidate.label, finding.candidate.rule
            if applies(rule, source, audited):
                helped = () if finding.candidate.subgroup else finding.helps  # a subgroup's rule knows one class
                at = np.flatnonzero((label is None) | np.isin(examples.labels, (label or 0, *helped)))
                places[batch[at[rule.holds(examples.observed.take(at))]]] = place
    return places[rows]
