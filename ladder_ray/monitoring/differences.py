"""Whether a second model is worse or better than a first on some images. Arrays are (n,)."""

from collections.abc import Sequence

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.statistics import clustered_error, design_effect, q_values


def sign_flip_p(gained: Ints, groups: Ints | None) -> tuple[float, float]:
    """Return exact one-sided p-values of a loss and of a gain. `gained` is 1 for a fixed image, -1 for a broken one.

    If the models are equally good, each group's sum is as likely to have the other sign. With no groups this is
    McNemar's exact test.
    """
    sums = gained if groups is None else np.bincount(groups[gained != 0], gained[gained != 0]).astype(int)
    null = np.ones(1)  # the distribution of the total of the positive sums
    for size, count in zip(*np.unique(np.abs(sums[sums != 0]), return_counts=True), strict=True):
        spaced = np.zeros(size * count + 1)
        spaced[::size] = scipy.stats.binom.pmf(np.arange(count + 1), count, 0.5)
        null = np.convolve(null, spaced)
    total = int(sums[sums > 0].sum())
    return min(1.0, float(null[: total + 1].sum())), min(1.0, float(null[total:].sum()))


def least_sign_flip_p(right_before: Bools, groups: Ints) -> float:
    """The p-value of a loss if the second model got every image wrong. No loss on these images can have a lower one."""
    return 0.5 ** len(np.unique(groups[right_before]))


def unpaired_p(right: Bools, is_second: Bools, labels: Ints, groups: Ints) -> tuple[float, float]:
    """The same for two models on different images. It compares within classes, so their mix may differ.

    It is the Cochran-Mantel-Haenszel test with a continuity correction, whose variance is raised for groups.
    """
    counts = np.maximum(np.bincount(labels), 1)
    x, y = (one - (np.bincount(labels, one) / counts)[labels] for one in (is_second, right))
    plain = (np.bincount(labels, x**2) * np.bincount(labels, y**2) / np.maximum(counts - 1, 1)).sum()
    if plain <= 0:
        return 1.0, 1.0
    spread = np.sqrt(plain * design_effect(x * y, groups))
    return float(scipy.special.ndtr(((x @ y) + 0.5) / spread)), float(scipy.special.ndtr((0.5 - (x @ y)) / spread))


def adjusted(p_values: Floats, searched: Sequence[bool]) -> Floats:
    """Return the q-values of (k, 2) one-sided p-values: those of a loss, and those of a gain.

    The slices that were named beforehand and those that were `searched` for are two families, so a wide search
    takes no power from the first. Losses are adjusted apart from gains, or many true gains would let a false loss
    through. Each of the four gets a quarter of the rate.
    """
    found, is_searched = np.ones(p_values.shape), np.array(searched, bool)
    for family in (is_searched, ~is_searched):
        for side in range(2):
            found[family, side] = np.minimum(4 * np.array(q_values(p_values[family, side].tolist())), 1)
    return found


def strictest_level(rate: float, tests: int) -> float:
    """The p-value that one of so many named slices needs, if no other has changed."""
    return rate / 4 / tests


def stands_out(lost: Floats, members: Bools, rest: Bools, groups: Ints | None, rate: float) -> bool:
    """Whether the members lost more than the rest did. Otherwise they only repeat what is true of their whole class."""
    if not members.any() or not rest.any() or lost[members].mean() <= 0:
        return False
    influence = np.zeros(len(lost))
    for side, sign in ((members, 1), (rest, -1)):
        influence[side] = sign * (lost[side] - lost[members | rest].mean()) / side.sum()
    spread = clustered_error(influence, groups)
    return bool(lost[members].mean() - lost[rest].mean() > scipy.special.ndtri(1 - rate) * spread)
