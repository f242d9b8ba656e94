"""The pictures of the report: from the testing half, evenly spread over each slice and not picked for effect."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import sureness
from ladder_ray.data.images import UnreadableImageError, jpeg
from ladder_ray.pipeline.discovery import Discovery
from ladder_ray.pipeline.inputs import Inputs
from ladder_ray.pipeline.outcomes import Outcomes
from ladder_ray.report.page import MOST_SLICES, Gallery, Picture

_PER_ROW = 8
_SIDE = 192


def galleries(inputs: Inputs, discovery: Discovery, outcomes: Outcomes) -> Iterator[Gallery]:
    """One for each of the first slices that were not rejected, in their order."""
    table, testing, rng = inputs.table, discovery.draw.testing, inputs.rng("pictures")
    pictures = partial(_pictures, inputs, outcomes)
    for finding, members in zip(discovery.findings[:MOST_SLICES], outcomes.members, strict=False):
        if finding.status != "rejected":
            label = finding.candidate.label
            rest = np.setdiff1d(testing if label is None else testing[table.labels[testing] == label], members.rows)
            inside = members.rows[np.isin(members.rows, testing)]
            shown = spread(outcomes.original.labels[inside] != table.labels[inside], _PER_ROW)
            yield Gallery(tuple(pictures(inside[shown])), tuple(pictures(rng.permutation(rest)[:_PER_ROW])))


def surest_errors(inputs: Inputs, val: Ints, outcomes: Outcomes) -> tuple[Picture, ...]:
    """Where a wrong label is most likely to be."""
    wrong = val[outcomes.original.labels[val] != inputs.table.labels[val]]
    said, threshold = outcomes.original, inputs.classifier.head.threshold
    surest = wrong[np.argsort(-sureness(said.confidences[wrong], said.labels[wrong] == 1, threshold), kind="stable")]
    return tuple(_pictures(inputs, outcomes, surest[: 2 * _PER_ROW]))


def _pictures(inputs: Inputs, outcomes: Outcomes, rows: Ints) -> Iterator[Picture]:
    table, names = inputs.table, inputs.classifier.classes.names
    for row in () if inputs.given else rows:
        try:
            content = jpeg(table.image(row), _SIDE)
        except (InputError, UnreadableImageError):  # it has gone or changed since it was extracted
            continue
        yield Picture(content, table.ids[row], names[table.labels[row]], names[outcomes.original.labels[row]])


def spread(wrong: Bools, count: int) -> Ints:
    """`count` places, evenly spaced among the wrong and among the right. The wrong get their share, rounded up."""
    count = min(count, len(wrong))
    errors = math.ceil(count * wrong.sum() / max(len(wrong), 1))
    kinds = ((np.flatnonzero(wrong), errors), (np.flatnonzero(~wrong), count - errors))
    return np.sort(np.concatenate([at[np.linspace(0, len(at) - 1, n).round().astype(int)] for at, n in kinds]))
