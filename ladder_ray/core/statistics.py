"""Exact and permutation tests, confidence intervals and false-discovery control.

Arrays are (n,). `groups` numbers each image's group, such as its patient; groups are then the independent units.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `stats` on first use, so that a refusal need not wait for it
from numpy.typing import NDArray

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, rows_by

_NEARLY_ALL = 0.97  # groups for each image, from which they are taken to be single images with a few copies
_MOST_DRAWS, _MOST_SHUFFLED = 200_000, 200_000_000  # draws, and values over all draws, which bound a test's time
_ENOUGH_EXCEEDANCES = 20  # stopping here leaves a relative error of about 1 / sqrt(20) in the p-value
# With no exceedance in 4 / level draws, the p-value is under the level but for a chance of exp(-4).
_CLEARLY, _PLENTY = 4, 8000  # fewer draws than the second are quick, and give a finer p-value
_PLENTY_OF_VALUES = 12_000_000  # over all draws. Past this, those of a large sample are no longer quick
_MOST_TO_DECIDE = 1_000_000  # images; an accuracy that needs more is at the bar for any purpose
_POOLED_SHUFFLES = 50
_VALUES_AT_ONCE = 4_000_000  # bounds the memory of a batch of permutations


@dataclass(frozen=True)
class Proportion:
    """`hits` of `size` images, with a 95% interval for the rate behind them."""

    hits: int
    size: int
    interval: tuple[float, float]

    @property
    def value(self) -> float | None:
        return self.hits / self.size if self.size else None


def proportion(hits: Bools, groups: Ints | None = None) -> Proportion:
    """Compute the Clopper-Pearson interval. With groups, it uses Korn and Graubard's effective sample size."""
    if not len(hits):
        return Proportion(0, 0, (0.0, 1.0))
    rate = float(hits.mean())
    size = len(hits) if groups is None else _effective_size(hits, groups)
    return Proportion(int(hits.sum()), len(hits), clopper_pearson(rate, size))


def clopper_pearson(rate: float, size: float) -> tuple[float, float]:
    """Return the exact 95% interval of a rate. The size need not be whole."""
    low = scipy.special.betaincinv(rate * size, (1 - rate) * size + 1, 0.025) if rate > 0 else 0.0
    high = scipy.special.betaincinv(rate * size + 1, (1 - rate) * size, 0.975) if rate < 1 else 1.0
    return float(low), float(high)


def images_to_decide(share: Proportion, bar: float) -> int | None:
    """Return how many more images, at the same rate, would move the interval off the bar. None if no likely number.

    With no images yet, it is the number that would pass if all were right.
    """
    rate, sizes = 1.0 if share.value is None else share.value, range(1, _MOST_TO_DECIDE)

    def decides(size: float) -> bool:
        low, high = clopper_pearson(rate, size)
        return low >= bar or high < bar

    if (place := bisect_left(sizes, True, key=decides)) == len(sizes):
        return None
    if not share.size:
        return sizes[place]
    # Images in groups count for less, and the interval's width tells how much.
    width = share.interval[1] - share.interval[0]
    worth = 1 + bisect_left(sizes, True, key=lambda size: np.ptp(clopper_pearson(rate, size)) <= width + 1e-12)
    return max(1, math.ceil(sizes[place] * share.size / worth) - share.size)


def clustered_error(influence: Floats, groups: Ints | None) -> float:
    """Return the standard error of a sum of (n,) centred terms, where the terms of one group count as one."""
    sums = influence if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], influence)
    return float(np.linalg.norm(sums))


def design_effect(terms: Floats, groups: Ints | None) -> float:
    """Return how many times the variance of a mean of (n,) terms grows for their coming in groups. It is at least 1."""
    centred = terms - terms.mean()
    return max(1.0, clustered_error(centred, groups) / max(clustered_error(centred, None), 1e-6)) ** 2


def _effective_size(hits: Bools, groups: Ints) -> float:
    sizes = np.unique(groups, return_counts=True)[1]
    rate, count = hits.mean(), len(sizes)
    if count == 1 or rate in (0, 1):  # the correlation within groups cannot be estimated, so assume that it is 1
        return float(sizes.sum() ** 2 / (sizes**2).sum())
    variance = count / (count - 1) * (clustered_error(hits - rate, groups) / len(hits)) ** 2
    few_groups = (scipy.stats.t.ppf(0.975, len(hits) - 1) / scipy.stats.t.ppf(0.975, count - 1)) ** 2
    return float(min(len(hits), rate * (1 - rate) / max(variance, 1e-12) * few_groups))


def excess_errors_p(members: Bools, errors: Bools, strata: Ints) -> float:
    """Return the exact one-sided p-value that members err more than the rest of their stratum, for independent images.

    Given the totals, the members' errors in a stratum are hypergeometric, and their sum over strata is the convolution.
    With one stratum this is Fisher's exact test.
    """
    null = np.ones(1)
    for rows in rows_by(strata):
        drawn, wrong = int(members[rows].sum()), int(errors[rows].sum())
        null = np.convolve(null, scipy.stats.hypergeom.pmf(np.arange(min(drawn, wrong) + 1), len(rows), wrong, drawn))
    return float(min(1.0, null[int((members & errors).sum()) :].sum()))


def _exchangeable(y: Floats, strata: Ints, groups: Ints | None) -> tuple[Ints, Floats, list[Ints]]:
    """Return each image's group, each group's mean of y, and the blocks of groups that may change places."""
    _, first, group, sizes = np.unique(
        np.arange(len(y)) if groups is None else groups, return_index=True, return_inverse=True, return_counts=True
    )
    means = (np.bincount(group, y) / sizes).astype(y.dtype)
    return group, means, rows_by(strata[first] * 64 + np.ceil(np.log2(sizes)).astype(int))


def permutations(
    y: Floats, strata: Ints, groups: Ints | None, rng: np.random.Generator, x: Floats | None = None
) -> Callable[[int], Floats]:
    """Return a function that draws copies of y as it could have been if it owed nothing to any attribute. -> (draws, n)

    y must be centred within strata. A draw shuffles the groups' means among groups of the same stratum and a similar
    size, and flips the sign of each group's deviations from its mean. Given `x`, a draw is only its product with x.
    """
    group, means, blocks = _exchangeable(y, strata, groups)
    deviations, order = y - means[group], np.concatenate(blocks)
    places, grouped = np.argsort(order)[group], np.flatnonzero(deviations)
    flipped, owners = np.unique(group[grouped], return_inverse=True)
    # The product with x needs only each group's sums, which spares copying every draw out to the images.
    sums = None if x is None else (np.bincount(group, x)[order], np.bincount(group, x * deviations)[flipped])
    spans = np.split(np.arange(len(order)), np.cumsum([len(block) for block in blocks])[:-1])

    def shuffles(count: int) -> Ints:
        return np.hstack([rng.permuted(np.tile(span, (count, 1)), axis=1) for span in spans])

    # Shuffling is slow, and a shuffle of a shuffle is another. Any two draws that are made so are independent.
    pool = means[order][shuffles(_POOLED_SHUFFLES)]

    def draw(count: int) -> Floats:
        shuffled = np.vstack([pool.take(again, axis=1) for again in shuffles(-(-count // len(pool)))])[:count]
        signs = (2 * rng.integers(2, size=(count, len(flipped)), dtype=np.int8) - 1).astype(y.dtype)
        if sums is not None:
            return np.asarray(shuffled @ sums[0][:, None] + signs @ sums[1][:, None])
        found = shuffled.take(places, axis=1)
        found[:, grouped] += signs.take(owners, axis=1) * deviations[grouped]
        return found

    return draw


def null_sample(
    draw: Callable[[int], Floats], observed: Floats, level: float, width: int, most: int | None = None
) -> Floats:
    """Draw k statistics from their null distribution, often enough to decide at the p-value `level`. (k,) -> (draws, k)

    Sampling stops once every `observed` value is clearly not significant (Besag and Clifford, 1991), or has never
    been reached in so many draws that it clearly is. `width` is the number of values that one draw holds in memory.
    Unless `most` caps them, there are always draws enough for a p-value under the level.
    """
    null = np.empty((0, len(observed)))
    plenty = max(int(_CLEARLY / level), min(_PLENTY, _PLENTY_OF_VALUES // width))
    most = min(int(_ENOUGH_EXCEEDANCES / level), most or max(_MOST_DRAWS, plenty))
    while len(null) < most:
        reached = (null >= observed).sum(axis=0)
        if ((reached >= _ENOUGH_EXCEEDANCES) | ((reached == 0) & (len(null) >= plenty))).all():
            break
        count = min(max(100, len(null)), max(1, _VALUES_AT_ONCE // width), most - len(null))
        null = np.vstack([null, draw(count)])
    return null


def tail_p(null: Floats, observed: Floats) -> Floats:
    """Return the share of (draws,) null values that reach each observed one, which counts as a draw too."""
    return np.asarray((1 + len(null) - np.searchsorted(np.sort(null), observed)) / (1 + len(null)))


def association_p(
    x: NDArray[Any], y: NDArray[Any], strata: Ints, groups: Ints | None, level: float, rng: np.random.Generator
) -> float:
    """Return the one-sided permutation p-value that x and y are positively associated within strata."""
    if len(x) < 2:
        return 1.0
    x, y = centre_within(x, strata), centre_within(y, strata)
    observed = np.array([x @ y - 1e-9 * np.abs(x * y).sum()])  # ties count against the finding, whatever the rounding
    bound = _tail_bound(x, y, strata, groups, float(observed[0]))
    if bound < min(level / _CLEARLY, 1 / _PLENTY):  # which is as low as the draws would go
        return bound
    units = len(x) if groups is None else len(np.unique(groups))
    most = max(_MOST_DRAWS, _MOST_SHUFFLED // units)  # with few units the bound is loose, but draws are cheap
    null = null_sample(permutations(y, strata, groups, rng, x), observed, level, len(x), most)
    return min(bound, float(tail_p(null[:, 0], observed)[0]))


def _tail_bound(x: Floats, y: Floats, strata: Ints, groups: Ints | None, observed: float) -> float:
    """Return an upper bound on the p-value of x @ y under `permutations`, which has no floor as a count of draws has.

    It is Bernstein's inequality. Shuffled values are negatively associated, so their sum with weights of one sign is no
    more spread than that of independent draws. Taking the positive and the negative weights apart costs a factor of 2.
    """
    group, means, blocks = _exchangeable(y, strata, groups)
    sums, flipped = np.bincount(group, x), np.bincount(group, x * (y - means[group]))
    mean, variance, largest = 0.0, float(flipped @ flipped), float(np.abs(flipped).max())
    for block in blocks:
        weights, values = sums[block] - sums[block].mean(), means[block] - means[block].mean()
        mean += sums[block].sum() * means[block].mean()
        variance += 2 * (weights @ weights) * values.var()
        largest = max(largest, 2 * np.abs(weights).max() * np.abs(values).max())
    excess = observed - mean
    return float(np.exp(-(excess**2) / (2 * variance + 2 * largest * excess / 3))) if excess > 0 < variance else 1.0


def errors_p(
    members: Bools, errors: Bools, strata: Ints, groups: Ints | None, level: float, rng: np.random.Generator
) -> float:
    """Return the one-sided p-value that members err more than the rest of their stratum, with or without groups."""
    if groups is None:
        return excess_errors_p(members, errors, strata)
    # Where the groups are only a few copies, one image stands for each, which is exact and far quicker than shuffling.
    if len(first := np.unique(groups, return_index=True)[1]) >= _NEARLY_ALL * len(groups):
        return excess_errors_p(members[first], errors[first], strata[first])
    return association_p(members, errors, strata, groups, level, rng)


def error_gap(members: Bools, errors: Bools, strata: Ints, weights: Floats | None = None) -> float:
    """Return the members' error rate minus that of the rest, within strata. It is 0 if no stratum has both."""
    weights = np.ones(len(members)) if weights is None else weights
    shares = np.bincount(strata, weights * members) / np.maximum(np.bincount(strata, weights), 1e-12)
    centred = members - shares[strata]
    return float((weights * centred) @ errors / max(float(weights @ centred**2), 1e-9))


def gap_and_error(members: Bools, errors: Bools, strata: Ints, groups: Ints | None) -> tuple[float, float]:
    """Return the `error_gap` with its standard error."""
    gap, centred = error_gap(members, errors, strata), centre_within(members, strata)
    influence = centred * (centre_within(errors, strata) - gap * centred) / max(float(centred @ centred), 1e-9)
    return gap, clustered_error(influence, groups)


def paired_interval(gained: Floats, groups: Ints | None) -> tuple[float, float]:
    """Return a 95% interval for a change in accuracy. `gained` is 1 for a fixed image, -1 for a broken one, else 0.

    Half an image is added to each of the four paired outcomes (Agresti and Min, 2005), and groups count as one.
    """
    count, mean = len(gained) + 2, gained.sum() / (len(gained) + 2)
    reach = scipy.special.ndtri(0.975) * np.hypot(clustered_error(gained - mean, groups), 1) / count
    return float(max(mean - reach, -1)), float(min(mean + reach, 1))


def q_values(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by the Benjamini-Hochberg procedure."""
    return [float(q) for q in scipy.stats.false_discovery_control(p_values)] if len(p_values) else []


def class_aurocs(scores: Floats, labels: Ints, weights: Floats) -> Floats:
    """Return the weighted AUROC with which each column tells each class from the others. (n, k) -> (classes, k)

    Missing scores are left out.
    """
    classes = np.unique(labels, return_inverse=True)[1]
    found = np.empty((classes.max() + 1, scores.shape[1]))
    for at, column in enumerate(scores.T):
        value, known = np.unique(column, return_inverse=True)[1], weights * ~np.isnan(column)
        known = known / max(known.sum(), 1e-12)
        mass, shares = np.bincount(value, known), np.bincount(classes, known)
        above_half = (np.cumsum(mass) - mass / 2)[value] - 0.5
        found[:, at] = 0.5 + np.bincount(classes, known * above_half) / np.maximum(shares * (1 - shares), 1e-9)
    return found


def mean_auroc(probabilities: Floats, labels: Ints) -> float:
    """Return the AUROC of each class against the rest, averaged over those that occur. (n, classes), (n,)"""
    return float(np.mean([binary_auroc(labels == label, probabilities[:, label]) for label in np.unique(labels)]))


def binary_auroc(positive: Bools, scores: Floats) -> float:
    return float(class_aurocs(scores[:, None], positive.astype(int), np.ones(len(scores)))[-1, 0])


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]  # 95%


def auroc(positive: Bools, scores: Floats, groups: Ints | None = None) -> Estimate | None:
    """Compute the AUROC, or None unless both kinds occur. Its variance is DeLong's, summed by group (Obuchowski, 1997).

    The interval is that of a proportion with the same variance, so it is lopsided near 1 and never a point.
    """
    if positive.all() or not positive.any():
        return None
    sides, rank = (positive, ~positive), scipy.stats.rankdata
    above = rank(scores)  # less the rank among its own kind, how many of the other kind an image is above
    placed = [(above[side] - rank(scores[side])) / (~side).sum() for side in sides]
    value, influence = float(placed[0].mean()), np.empty(len(scores))
    influence[positive] = (placed[0] - value) / positive.sum()
    influence[~positive] = (1 - placed[1] - value) / (~positive).sum()
    group = np.arange(len(scores)) if groups is None else np.unique(groups, return_inverse=True)[1]
    counts = [len(np.unique(group[side])) for side in sides]
    variance = clustered_error(influence, groups) ** 2 * min(counts) / max(min(counts) - 1, 1)
    # No AUROC is less sure than one trial for each group of the rarer kind, and a few groups cannot show much more.
    size = value * (1 - value) / variance if variance > 1e-12 and min(counts) > 1 else min(counts)
    return Estimate(value, clopper_pearson(value, min(size, math.prod(counts), min(counts) ** 2)))


def correlation_within(x: NDArray[Any], y: NDArray[Any], strata: Ints) -> float:
    """Return Pearson's correlation after subtracting each stratum's means, or 0 if either input is constant."""
    x, y = centre_within(x, strata), centre_within(y, strata)
    scale = np.linalg.norm(x) * np.linalg.norm(y)
    return float(x @ y / scale) if scale > 1e-12 else 0.0
