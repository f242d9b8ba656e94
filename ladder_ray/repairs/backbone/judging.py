"""Whether a backbone that was trained on edited images is better, on held-out images and on edited copies of them."""

from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Ints, centre_within

_SURE = 1.96  # standard errors by which it must lead
_MOST_COST = 0.15  # of balanced accuracy on real images, past which what was trained out may be the class itself


@dataclass(frozen=True)
class EditedJudge:
    """All arrays are (n,), over the real images and the copies. The classes weigh alike, so none can be given up."""

    labels: Ints
    groups: Ints  # a copy counts as one with its image
    real: Bools
    breaking: Bools  # against a pattern, as every copy is

    def accuracy(self, right: Bools, where: Bools | None = None) -> float:
        weights = 1 / np.bincount(self.labels)[self.labels]
        return float(np.average(right, weights=weights if where is None else weights * where))

    def prefers(self, new: Bools, rival: Bools, original: Bools, *, at_any_cost: bool) -> bool:
        """Return whether `new` clearly leads the `original`, and also leads its `rival`, a new head.

        Each argument says which images a model has right. The rival has learnt from these images, so less is asked
        there. An edit is only a likeness, so the real images that break the pattern must not lose by it.
        """
        gained, counts = new.astype(float) - original, np.bincount(self.labels)
        noise = centre_within(gained, self.labels) / counts[self.labels] / np.count_nonzero(counts)
        error = np.linalg.norm(np.bincount(np.unique(self.groups, return_inverse=True)[1], noise))
        exceptions, cost = self.real & self.breaking, self.accuracy(original, self.real) - self.accuracy(new, self.real)
        return bool(
            self.accuracy(new) > max(self.accuracy(original) + _SURE * error, self.accuracy(rival))
            and new[exceptions].sum() >= original[exceptions].sum()
            and (at_any_cost or cost <= _MOST_COST)
        )
