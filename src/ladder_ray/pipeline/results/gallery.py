"""The pictures of the report: from the testing half, evenly spread over each slice and not picked for effect."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.errors import InputError
from ladder_ray.core.heads import logit_margin
from ladder_ray.core.slices import Finding
from ladder_ray.core.splits import random_stream
from ladder_ray.data.images import UnreadableImageError, jpeg
from ladder_ray.data.table import Table
from ladder_ray.engine.feature_set import ImageFeatures
from ladder_ray.pipeline.results.predictions import Outcomes
from ladder_ray.report.page import MOST_SLICES, Gallery, Picture

_PER_ROW, _SIDE = 8, 192  # pictures, and their pixels: a row fills the page's width, and the report stays a few MB


def galleries(
    table: Table, classes: Sequence[str], outcomes: Outcomes, findings: Sequence[Finding], testing: Ints, seed: int
) -> Iterator[Gallery]:
    """One for each of the first slices that were not rejected, in their order. `testing` is val's testing half."""
    pictures, rng = partial(_pictures, table, classes, outcomes), random_stream(seed, "pictures")
    for finding, members in zip(findings[:MOST_SLICES], outcomes.members, strict=False):
        if finding.status != "rejected":
            label = finding.candidate.label
            rest = np.setdiff1d(testing if label is None else testing[table.labels[testing] == label], members.rows)
            inside = members.rows[np.isin(members.rows, testing)]
            shown = evenly_spaced(outcomes.original.labels[inside] != table.labels[inside], _PER_ROW)
            yield Gallery(tuple(pictures(inside[shown])), tuple(pictures(rng.permutation(rest)[:_PER_ROW])))


def surest_errors(features: ImageFeatures, classes: Sequence[str], outcomes: Outcomes) -> tuple[Picture, ...]:
    """The val errors that the classifier is surest of, which is where a wrong label is most likely to be."""
    val, original = features.val, outcomes.original
    wrong = val[original.labels[val] != features.table.labels[val]]
    sure = logit_margin(original.confidences[wrong], original.labels[wrong] == 1, features.head.threshold)
    return tuple(_pictures(features.table, classes, outcomes, wrong[np.argsort(-sure, kind="stable")][: 2 * _PER_ROW]))


def _pictures(table: Table, classes: Sequence[str], outcomes: Outcomes, rows: Ints) -> Iterator[Picture]:
    for row in (row for row in rows if table.paths[row]):  # precomputed features have no file
        try:
            content = jpeg(table.image(row), _SIDE)
        except (InputError, UnreadableImageError):  # it has gone or changed since it was extracted
            continue
        yield Picture(content, table.ids[row], classes[table.labels[row]], classes[outcomes.original.labels[row]])


def evenly_spaced(wrong: Bools, count: int) -> Ints:
    """`count` places, evenly spaced among the wrong and among the right. The wrong get their share, rounded up."""
    count = min(count, len(wrong))
    errors = math.ceil(count * wrong.sum() / max(len(wrong), 1))
    kinds = ((np.flatnonzero(wrong), errors), (np.flatnonzero(~wrong), count - errors))
    return np.sort(np.concatenate([at[np.linspace(0, len(at) - 1, n).round().astype(int)] for at, n in kinds]))
