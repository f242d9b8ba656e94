"""Seeded cuts of the rows: val from test, val's two halves, and the folds of a repair."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladder_ray.core.arrays import Bools, Ints, Texts
from ladder_ray.core.digest import digest

FEWEST_IN_A_CLASS = 10  # val images
_SHARED_STRATA = 8


def random_keys(fingerprints: Texts, seed: int, purpose: str) -> NDArray[np.uint64]:
    """A random number for each image, which depends on no other image and on no label."""
    from pandas.util import hash_array  # slow to import, and every command reads this module

    return np.asarray(hash_array(fingerprints, hash_key=digest(seed, purpose)[:16], categorize=False))


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator for each purpose, so that a cached stage does not shift the draws of the next."""
    return np.random.default_rng([seed, int(digest(purpose), 16)])


def cut(labels: Ints, groups: Ints | None, share: float, keys: NDArray[Any]) -> Bools:
    """Mark the `share` of each class that has the lowest random `keys`. A group is marked whole or not at all.

    So a corrected label moves few other images to the other side.
    """
    place, start, end = _queue(labels, groups, keys)
    return np.asarray(place - start < np.floor(end * share) - np.floor(start * share))


def folds(labels: Ints, groups: Ints | None, count: int, rng: np.random.Generator) -> Ints:
    """Deal each class over `count` folds. A group goes to one fold."""
    return _queue(labels, groups, rng.integers(2**64, size=len(labels), dtype=np.uint64))[0] % count


def strata_of(labels: Ints, classes: int) -> Ints:
    """Each class's stratum. Within a class of one or two images nothing can be compared, so such classes share."""
    counts = np.bincount(labels, minlength=classes)
    strata, small = np.arange(classes), np.flatnonzero((counts > 0) & (counts < FEWEST_IN_A_CLASS))
    strata[small] = small[np.arange(len(small)) % _SHARED_STRATA]
    return strata


def _queue(labels: Ints, groups: Ints | None, keys: NDArray[Any]) -> tuple[Ints, Ints, Ints]:
    """Each row's place in a shuffled queue of groups, class after class, and where its class starts and ends there.

    A group of mixed labels queues with its rarest class, which is the one that most needs an even deal.
    """
    group = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    by_rarity = np.argsort(np.bincount(labels), kind="stable")
    rarity = np.full(group.max(initial=-1) + 1, np.iinfo(np.int64).max)
    np.minimum.at(rarity, group, np.argsort(by_rarity)[labels])
    stratum, key = by_rarity[rarity], np.zeros(len(rarity), keys.dtype)
    np.add.at(key, group, keys)  # whole numbers wrap round, so a large group is no likelier to come last
    ordered = np.sort(stratum)
    start, end = (np.searchsorted(ordered, stratum, side) for side in ("left", "right"))
    return np.argsort(np.lexsort((key, stratum)))[group], start[group], end[group]
