"""How much of the error is the labels' doing, by a second opinion: the encoder's, which knows only the classes' names.

Of a thousand classes, some are nearly the same thing, and an image with one label may show another class's object too.
"""

from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.core.examples import Sample
from ladder_ray.core.statistics import class_aurocs
from ladder_ray.core.thresholds import THRESHOLDS

_MOSTLY = 3 / 4
_FEWEST_ERRORS = 2  # between two classes. Of the thousands of pairs with one, many would look alike by chance


class Confusable(NamedTuple):
    pairs: Ints  # (k, 2): classes that the encoder cannot tell apart, those with the most errors first
    errors: Ints  # (k,): the classifier's between them
    several_objects: float  # the share of all errors, outside those, where the encoder sees the label and the answer


def confusable(labels: Ints, answers: Ints, sample: Sample, by_name: Floats) -> Confusable:
    """`labels` and `answers` are of all val, and `by_name` is the sample's (n, classes) similarity to the names."""
    wrong = np.sort(np.column_stack([labels, answers])[labels != answers], axis=1)
    pairs, errors = np.unique(wrong, axis=0, return_counts=True)
    seen = sample.examples
    rows_of = {int(seen.labels[rows[0]]): rows for rows in rows_by(seen.labels)}
    is_alike = errors >= _FEWEST_ERRORS
    for place in np.flatnonzero(is_alike):
        one, other = pairs[place].tolist()
        is_alike[place] = (
            one in rows_of
            and other in rows_of
            and _auroc(by_name[:, one] - by_name[:, other], rows_of[one], rows_of[other], sample.weights)
            < THRESHOLDS.tells_class
        )
    order = np.flatnonzero(is_alike)[np.argsort(-errors[is_alike], kind="stable")]
    alike = set(map(tuple, pairs[order].tolist()))
    own = np.sort(np.column_stack([seen.labels, seen.answers]), axis=1)
    best_two = np.sort(np.argpartition(by_name, -2, axis=1)[:, -2:], axis=1)
    shows_both = (own == best_two).all(axis=1) & [tuple(pair) not in alike for pair in own.tolist()]
    share = sample.weights @ shows_both / max(sample.weights @ seen.errors, 1)
    return Confusable(pairs[order], errors[order], float(share))


def _auroc(scores: Floats, positive: Ints, negative: Ints, weights: Floats) -> float:
    rows = np.r_[positive, negative]
    return float(class_aurocs(scores[rows, None], np.isin(rows, positive).astype(int), weights[rows])[1, 0])


def doubtful_labels(sample: Sample, by_name: Floats, members: Bools) -> float | None:
    """The share of the (n,) members' errors where the encoder gives the classifier's answer, if that is most of them.

    An encoder that goes against the labels of their classes' other images too is no witness.
    """
    seen, opinions = sample.examples, by_name.argmax(axis=1)
    errors, others = members & seen.errors, ~members & np.isin(seen.labels, seen.labels[members])
    if min(errors.sum(), others.sum()) < THRESHOLDS.min_members:
        return None
    agreeing = np.average((opinions == seen.answers)[errors], weights=sample.weights[errors])
    trusted = np.average((opinions == seen.labels)[others], weights=sample.weights[others])
    return float(agreeing) if min(agreeing, trusted) >= _MOSTLY else None
