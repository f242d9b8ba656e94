"""Flags for review: an image is flagged for a weak slice if it has the slice's attribute and its answer is in doubt."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.scorers import Scorer

_WORTH_A_LOOK = 0.1  # the chance of an error from which an answer is in doubt (a round number)


@dataclass(frozen=True)
class KnownSlice:
    id: str
    name: str
    label: int | None  # None where it spans the classes
    scorer: Scorer
    doubtful: tuple[float, float]  # the lowest and the highest of `chances` that is flagged

    def chances(self, probabilities: Floats) -> Floats:
        """The probability of the slice's class or, if it has none, of the answer. (n, classes) -> (n,)"""
        return np.asarray(probabilities.max(axis=1) if self.label is None else probabilities[:, self.label])

    def in_doubt(self, chances: Floats) -> Bools:
        return (self.doubtful[0] <= chances) & (chances <= self.doubtful[1])

    def calibrated(self, chances: Floats, errors: Bools) -> Self:
        """Set the range from the (n,) val images that have the attribute, of which `errors` are the slice's errors.

        A model is often too sure of itself on a weak slice. So the range grows on either side for as long as the
        images that it takes in are errors often enough.
        """
        low = -_reach(-chances, errors, -_WORTH_A_LOOK)
        return replace(self, doubtful=(0 if self.label is None else low, _reach(chances, errors, 1 - _WORTH_A_LOOK)))


def _reach(values: Floats, errors: Bools, start: float) -> float:
    """How far above `start` to flag: where the errors most exceed their price, midway to the next value."""
    distinct, places = np.unique(values[values > start], return_inverse=True)
    worth = np.cumsum(np.bincount(places, errors[values > start] - _WORTH_A_LOOK))
    if worth.max(initial=0) <= 0:
        return start
    last = int(np.argmax(worth))
    return float(distinct[last : last + 2].mean()) if last + 1 < len(distinct) else float(np.ceil(distinct[last]))


@dataclass(frozen=True)
class AbstentionRule:
    """A bundle abstains where its confidence is under a bar, which is higher for a flagged image."""

    under: float
    flagged_under: float

    def abstains(self, confidences: Floats, flagged: Bools) -> Bools:
        return np.asarray(confidences < np.where(flagged, self.flagged_under, self.under))
