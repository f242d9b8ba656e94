"""Choosing the sample of images that the encoder embeds, since it costs several times what the classifier does.

The functions return row indices. Without a generator, the rows must already be in random order.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by

_EMPTY = np.empty(0, int)


@dataclass(frozen=True)
class ValSplit:
    """The two halves of val, and the encoder's sample of each, as rows of the table.

    Only a search that reads the errors needs halves: what it proposes on one half is tested on the other.
    """

    first: Ints
    second: Ints
    first_sample: Ints
    second_sample: Ints
    weights: Floats | None = None  # how many images each of `sampled` stands for, unless it is an `enriched_sample`

    @classmethod
    def of(cls, val: Ints, in_second: Bools, in_sample: Bools) -> Self:
        return cls(val[~in_second], val[in_second], val[in_sample & ~in_second], val[in_sample & in_second])

    @property
    def sampled(self) -> Ints:
        return np.concatenate([self.first_sample, self.second_sample])

    @property
    def sampled_in_second(self) -> Bools:
        return np.arange(len(self.sampled)) >= len(self.first_sample)

    def among(self, rows: Ints) -> "ValSplit":
        """Return the split of a table that has only these rows, which are in rising order."""
        parts = (self.first, self.second, self.first_sample, self.second_sample)
        first, second, first_sample, second_sample = (np.searchsorted(rows, one[np.isin(one, rows)]) for one in parts)
        weights = None if self.weights is None else self.weights[np.isin(self.sampled, rows)]
        return ValSplit(first, second, first_sample, second_sample, weights)


def enriched_sample(labels: Ints, margins: Floats, size: int) -> Ints:
    """Fill half of each class's quota with its lowest margins, where the errors are, and the rest at random.

    An attribute that owes nothing to the margins still owes them nothing in such a sample, so tests stay valid.
    """
    chosen = []
    for rows, quota in _quotas(labels, size, _EMPTY):
        ordered = rows[np.argsort(margins[rows], kind="stable")]
        chosen += [ordered[: quota // 2], np.sort(ordered[quota // 2 :])[: quota - quota // 2]]
    return np.sort(np.concatenate([_EMPTY, *chosen]))


def sampling_weights(labels: Ints, margins: Floats, sampled: Bools) -> Floats:
    """Return how many images each one of an enriched sample stands for, and 0 outside the sample. All (n,)"""
    weights = sampled.astype(float)
    for rows in rows_by(labels):
        ordered = rows[np.argsort(margins[rows], kind="stable")]
        drawn = ordered[sampled[rows].sum() // 2 :]
        weights[drawn] *= len(drawn) / max(sampled[drawn].sum(), 1)
    return weights


def uniform_sample(labels: Ints, size: int, rng: np.random.Generator | None, favoured: Ints = _EMPTY) -> Ints:
    """Sample uniformly within each class, so that a test on the sample is a test on the class."""
    chosen = [_shuffled(rows, rng)[:quota] for rows, quota in _quotas(labels, size, favoured)]
    return np.sort(np.concatenate([_EMPTY, *chosen]))


def thinned(labels: Ints, weights: Floats, rng: np.random.Generator) -> Ints:
    """Undo the enrichment of a sample, by dropping some of the images that stand for few others."""
    heaviest = np.zeros(labels.max(initial=0) + 1)
    np.maximum.at(heaviest, labels, weights)
    return np.flatnonzero(rng.random(len(labels)) * heaviest[labels] < weights)


def _shuffled(rows: Ints, rng: np.random.Generator | None) -> Ints:
    return rows if rng is None else rng.permutation(rows)


def _quotas(labels: Ints, size: int, favoured: Ints) -> list[tuple[Ints, int]]:
    """Return each class's rows and quota. Favoured classes share half of `size` first, and then all share the rest."""
    classes = sorted(rows_by(labels), key=len)
    sizes = np.array([len(rows) for rows in classes], int)
    first = _shares(sizes * np.isin([labels[rows[0]] for rows in classes], favoured), size // 2)
    return list(zip(classes, (first + _shares(sizes - first, size - first.sum())).tolist(), strict=True))


def _shares(capacity: Ints, size: int) -> Ints:
    """Divide `size` equally, and pass on to the others whatever exceeds one's capacity."""
    shares = np.zeros(len(capacity), int)
    for done, at in enumerate(np.argsort(capacity, kind="stable")):
        shares[at] = min(capacity[at], size // (len(capacity) - done))
        size -= shares[at]
    return shares
