"""Choosing the sample of images that the encoder embeds, since it costs several times what the classifier does.

The functions return row indices. Without a generator, the rows must already be in random order.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.core.examples import Sample

_EMPTY = np.empty(0, int)


@dataclass(frozen=True)
class ValSplit:
    """The proposing and the testing half of val, and the encoder's sample of each, as rows of the table."""

    proposing: Ints
    testing: Ints
    proposing_sample: Ints
    testing_sample: Ints

    @property
    def sampled(self) -> Ints:
        return np.concatenate([self.proposing_sample, self.testing_sample])

    def halves_of(self, sample: Sample) -> list[Sample]:
        """Split a sample of the rows `sampled` into that of the proposing half and that of the testing half."""
        return list(map(sample.take, np.split(np.arange(len(self.sampled)), [len(self.proposing_sample)])))

    def codes(self, val: Ints) -> Ints:
        """Encode the split for each row of val: 1 if it is in the testing half, plus 2 if it is in the sample."""
        return np.asarray(np.isin(val, self.testing) + 2 * np.isin(val, self.sampled), np.int8)

    @classmethod
    def from_codes(cls, val: Ints, codes: Ints) -> Self:
        return cls(val[codes % 2 == 0], val[codes % 2 == 1], val[codes == 2], val[codes == 3])


def proposing_sample(
    labels: Ints, margins: Floats, size: int, rng: np.random.Generator | None, favoured: Ints = _EMPTY
) -> Ints:
    """Fill half of each class's quota with its lowest margins, where the errors are, and the rest at random."""
    chosen = []
    for rows, quota in _quotas(labels, size, favoured):
        ordered = rows[np.argsort(margins[rows], kind="stable")]
        chosen += [ordered[: quota // 2], _shuffled(np.sort(ordered[quota // 2 :]), rng)[: quota - quota // 2]]
    return np.sort(np.concatenate([_EMPTY, *chosen]))


def uniform_sample(labels: Ints, size: int, rng: np.random.Generator | None, favoured: Ints = _EMPTY) -> Ints:
    """Sample uniformly within each class, so that a test on the sample is a test on the class."""
    chosen = [_shuffled(rows, rng)[:quota] for rows, quota in _quotas(labels, size, favoured)]
    return np.sort(np.concatenate([_EMPTY, *chosen]))


def classes_with_most_errors(labels: Ints, errors: Bools, size: int, fewest: int) -> Ints:
    """Return the classes to favour, if equal shares of `size` would deny any class the `fewest` images for a search."""
    counts = np.bincount(labels)
    if all(quota >= fewest for rows, quota in _quotas(labels, size, _EMPTY) if len(rows) >= fewest):
        return _EMPTY
    wrong = np.bincount(labels, errors) * (counts >= fewest)
    return np.argsort(-wrong, kind="stable")[: min(np.count_nonzero(wrong), size // 2 // (2 * fewest))]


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
