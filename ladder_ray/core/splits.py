"""Seeded splits of the rows: val from test, the two halves of val, and the folds of a repair.

scikit-learn's splitters shuffle by position, so one added image or corrected label would move many other images. Here
an image's side follows from a hash of its content. A split is also stratified, keeps groups whole and accepts a class
of one image, whereas `StratifiedShuffleSplit` ignores groups and `GroupShuffleSplit` ignores classes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from ladder_ray.core.arrays import Bools, Ints, Texts, chunks
from ladder_ray.core.digest import digest

FEW_CLASSES = 30  # with more, classes are too many to treat one by one
FEWEST_IN_A_CLASS = 10  # val images; a smaller class is too small to compare within or to retrain on (a round number)
_TEXTS_AT_ONCE = 65_536
_SHARED_STRATA = 8  # smaller classes are pooled into this many strata (a round number)


def random_keys(fingerprints: Sequence[str] | Texts, seed: int, purpose: str) -> NDArray[np.uint64]:
    """Hash each fingerprint to a random number that depends on no other image and on no label. (n,) -> (n,)"""
    from pandas.util import hash_array  # slow to import, and every command reads this module

    keys, salt = np.empty(len(fingerprints), np.uint64), digest(seed, purpose)[:16]
    for part in chunks(len(keys), _TEXTS_AT_ONCE):
        keys[part] = hash_array(np.asarray(fingerprints[part], object), hash_key=salt, categorize=False)
    return keys


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """Return a separate generator for each purpose, so that a cached stage does not shift the draws of the next."""
    return np.random.default_rng([seed, int(digest(purpose), 16)])


def cut(labels: Ints, groups: Ints | None, share: float, keys: NDArray[Any]) -> Bools:
    """Mark the `share` of each class that has the lowest `keys`, keeping groups whole. All arrays are (n,)."""
    place, start, end = _positions(labels, groups, keys)
    return np.asarray(place - start < np.floor(end * share) - np.floor(start * share))


def folds(labels: Ints, groups: Ints | None, count: int, rng: np.random.Generator) -> Ints:
    """Assign the rows to `count` stratified folds, keeping groups whole. (n,) -> (n,)"""
    return _positions(labels, groups, rng.integers(2**64, size=len(labels), dtype=np.uint64))[0] % count


def strata_of(labels: Ints, classes: int) -> Ints:
    """Map each class to its stratum. Nothing can be compared within a tiny class, so those are pooled. -> (classes,)"""
    counts = np.bincount(labels, minlength=classes)
    strata, small = np.arange(classes), np.flatnonzero((counts > 0) & (counts < FEWEST_IN_A_CLASS))
    strata[small] = small[np.arange(len(small)) % _SHARED_STRATA]
    return strata


def firsts(values: Ints) -> Ints:
    """For each value, the place where it first occurs."""
    _, first, kinds = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(first[kinds])


def connected(one: Ints, other: Ints) -> Ints:
    """The finest grouping of the rows that parts no group of either of these."""
    rows = np.arange(len(one))
    return components(np.column_stack([np.tile(rows, 2), np.concatenate([firsts(one), firsts(other)])]), len(rows))


def components(pairs: Ints, count: int) -> Ints:
    """A number for each of `count` rows, which those that a chain of (n, 2) pairs joins share."""
    graph = scipy.sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, directed=False)[1], int)


def _positions(labels: Ints, groups: Ints | None, keys: NDArray[Any]) -> tuple[Ints, Ints, Ints]:
    """Order the groups by class and key. Return each row's position, and its class's start and end. -> 3 x (n,)"""
    group = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    # A group with mixed labels counts for its rarest class, which most needs an even split.
    by_rarity = np.argsort(np.bincount(labels), kind="stable")
    rarity = np.full(group.max(initial=-1) + 1, np.iinfo(np.int64).max)
    np.minimum.at(rarity, group, np.argsort(by_rarity)[labels])
    stratum, key = by_rarity[rarity], np.zeros(len(rarity), keys.dtype)
    np.add.at(key, group, keys)  # whole numbers wrap round, so a large group is no likelier to come last
    ordered = np.sort(stratum)
    start, end = (np.searchsorted(ordered, stratum, side) for side in ("left", "right"))
    return np.argsort(np.lexsort((key, stratum)))[group], start[group], end[group]
