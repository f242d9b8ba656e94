"""Whether an attribute gives a class away."""

from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.thresholds import THRESHOLDS

_MIN_EXCESS, _MIN_ODDS = 0.2, 4  # by how much, and by what odds, it is commoner in its class than in the others
_MOST = 2 / 3


@dataclass(frozen=True)
class ClassAssociation:
    """An attribute gives a class away: this `share` of the val images that have it are of the class."""

    label: int
    share: float


def class_told(members: Bools, labels: Ints, weights: Floats | None = None) -> int | None:
    """The class that most members would be of, were the classes equally common, if they are far commoner in it."""
    weights = np.ones(len(labels)) if weights is None else weights
    having, sizes = np.bincount(labels, weights * members), np.bincount(labels, weights)
    rates = having / np.maximum(sizes, 1e-12)
    label = int(np.argmax(rates * (np.bincount(labels) >= THRESHOLDS.min_members)))
    if sizes[label] == sizes.sum():
        return None
    own, others = rates[label], (having.sum() - having[label]) / (sizes.sum() - sizes[label])
    clear = own - others >= _MIN_EXCESS and own * (1 - others) >= _MIN_ODDS * others * (1 - own)
    return label if clear and own > rates.sum() / 2 else None


def classes_sharing(members: Bools, labels: Ints) -> tuple[int, ...]:
    """The classes in which it is far commoner than in most, if they hold most of the members. Both (n,)"""
    having, sizes = np.bincount(labels, members), np.bincount(labels)
    rates = having / np.maximum(sizes, 1)
    sharing = (rates >= np.median(rates[sizes > 0]) + _MIN_EXCESS) & (having >= 2)
    return tuple(np.flatnonzero(sharing).tolist()) if having[sharing].sum() > _MOST * having.sum() else ()
