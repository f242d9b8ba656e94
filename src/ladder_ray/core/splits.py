"""Seeded cuts of the rows: val from test, val's two halves, and the folds of a repair."""

import numpy as np

from ladder_ray.core.arrays import Bools, Ints

FEWEST_IN_A_CLASS = 10  # val images
_SHARED_STRATA = 8


def cut(labels: Ints, groups: Ints | None, share: float, rng: np.random.Generator) -> Bools:
    """Mark `share` of each class. A group is marked whole or not at all."""
    place = _queue(labels, groups, rng)
    return np.asarray(np.floor((place + 1) * share) > np.floor(place * share))


def folds(labels: Ints, groups: Ints | None, count: int, rng: np.random.Generator) -> Ints:
    """Deal each class over `count` folds. A group goes to one fold."""
    return _queue(labels, groups, rng) % count


def strata_of(labels: Ints, classes: int) -> Ints:
    """Each class's stratum. Within a class of one or two images nothing can be compared, so such classes share."""
    counts = np.bincount(labels, minlength=classes)
    strata, small = np.arange(classes), np.flatnonzero((counts > 0) & (counts < FEWEST_IN_A_CLASS))
    strata[small] = small[np.arange(len(small)) % _SHARED_STRATA]
    return strata


def _queue(labels: Ints, groups: Ints | None, rng: np.random.Generator) -> Ints:
    """Each row's place in a shuffled queue of groups, class after class.

    A group of mixed labels queues with its rarest class, which is the one that most needs an even deal.
    """
    group = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
    stratum = np.full(group.max(initial=-1) + 1, np.iinfo(np.int64).max)
    np.minimum.at(stratum, group, rarity)
    return np.argsort(np.lexsort((rng.random(len(stratum)), stratum)))[group]
