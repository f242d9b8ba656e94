"""The pictures of the report: from val, evenly spread over each slice and not picked for effect."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ladder_ray.auditing.records import Discovery, KeptMembers
from ladder_ray.auditing.results.predictions import Outcomes
from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.heads import logit_margin
from ladder_ray.core.splits import random_stream
from ladder_ray.data.table import Table
from ladder_ray.engine.feature_set import FeatureSet
from ladder_ray.report.page import MOST_SLICES, Gallery
from ladder_ray.report.pictures import PER_ROW, Picture, pictures_of


def galleries(
    features: FeatureSet, classes: Sequence[str], outcomes: Outcomes, discovery: Discovery, seed: int
) -> Iterator[tuple[str, Gallery]]:
    """From val, for the confirmed slices that are their causes' own, by the slice's key."""
    table, val = features.table, features.val
    pictures, rng = partial(answered, table, classes, outcomes), random_stream(seed, "pictures")
    most = max(MOST_SLICES // max(len(discovery.causes), 1), 2)  # or one cause of many classes would take them all
    for part in [part for cause in discovery.causes for part in cause.weak[:most]][:MOST_SLICES]:
        label, members = part.label, outcomes.members[part.key].rows
        rest = np.setdiff1d(val if label is None else val[table.labels[val] == label], members)
        inside = members[~table.is_test[members]]
        shown = evenly_spaced(outcomes.original.labels[inside] != table.labels[inside], PER_ROW)
        yield part.key, Gallery(tuple(pictures(inside[shown])), tuple(pictures(rng.permutation(rest)[:PER_ROW])))


def kept_galleries(
    features: FeatureSet, classes: Sequence[str], outcomes: Outcomes, kept: Sequence[KeptMembers]
) -> Iterator[tuple[str, tuple[Picture, ...]]]:
    table = features.table
    for one in kept[:MOST_SLICES]:
        inside = one.rows[~table.is_test[one.rows]]
        shown = inside[evenly_spaced(outcomes.original.labels[inside] != table.labels[inside], PER_ROW)]
        yield one.kept.id, tuple(answered(table, classes, outcomes, shown))


def surest_errors(features: FeatureSet, classes: Sequence[str], outcomes: Outcomes) -> tuple[Picture, ...]:
    """The val errors that the classifier is surest of, which is where a wrong label is most likely to be."""
    val, original = features.val, outcomes.original
    wrong = val[original.labels[val] != features.table.labels[val]]
    sure = logit_margin(original.confidences[wrong], original.labels[wrong] == 1, features.head.threshold)
    return tuple(answered(features.table, classes, outcomes, wrong[np.argsort(-sure, kind="stable")][: 2 * PER_ROW]))


def answered(table: Table, classes: Sequence[str], outcomes: Outcomes, rows: Ints) -> Iterator[Picture]:
    """With each one's label and the classifier's answer."""
    labels, answers = ([classes[label] for label in own[rows]] for own in (table.labels, outcomes.original.labels))
    return pictures_of(table, rows, labels, answers)


def evenly_spaced(wrong: Bools, count: int) -> Ints:
    """`count` places, evenly spaced among the wrong and among the right. The wrong get their share, rounded up."""
    count = min(count, len(wrong))
    errors = math.ceil(count * wrong.sum() / max(len(wrong), 1))
    kinds = ((np.flatnonzero(wrong), errors), (np.flatnonzero(~wrong), count - errors))
    return np.sort(np.concatenate([at[np.linspace(0, len(at) - 1, n).round().astype(int)] for at, n in kinds]))
