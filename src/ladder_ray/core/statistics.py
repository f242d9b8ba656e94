"""Exact and permutation tests, intervals and false-discovery control.

`groups` numbers the images' groups (patients, say). Where it is given, whole groups are the evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `stats` on first use, so that a refusal need not wait for it
from numpy.typing import NDArray

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, rows_by

PERMUTATIONS = 20_000
_ENOUGH_EXCEEDANCES = 20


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
    """Clopper and Pearson's interval; with groups, on Korn and Graubard's effective number of images."""
    if not len(hits):
        return Proportion(0, 0, (0.0, 1.0))
    rate = float(hits.mean())
    size = len(hits) if groups is None else _effective_size(hits, groups)
    low = scipy.special.betaincinv(rate * size, (1 - rate) * size + 1, 0.025) if rate > 0 else 0.0
    high = scipy.special.betaincinv(rate * size + 1, (1 - rate) * size, 0.975) if rate < 1 else 1.0
    return Proportion(int(hits.sum()), len(hits), (float(low), float(high)))


def _effective_size(hits: Bools, groups: Ints) -> float:
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rate, count = hits.mean(), len(sizes)
    if count == 1 or rate in (0, 1):  # nothing shows how alike a group's images are, so assume wholly
        return float(sizes.sum() ** 2 / (sizes**2).sum())
    variance = count / (count - 1) * (np.bincount(group, hits - rate) ** 2).sum() / len(hits) ** 2
    few_groups = (scipy.stats.t.ppf(0.975, len(hits) - 1) / scipy.stats.t.ppf(0.975, count - 1)) ** 2
    return float(min(len(hits), rate * (1 - rate) / max(variance, 1e-12) * few_groups))


def excess_errors_p(members: Bools, errors: Bools, strata: Ints) -> float:
    """One-sided p for "members err more than the rest of their stratum", images being independent.

    Given the totals, the members' errors in a stratum are hypergeometric, and their sum over strata is the
    convolution. With one stratum this is Fisher's exact test.
    """
    null = np.ones(1)
    for rows in rows_by(strata):
        drawn, wrong = int(members[rows].sum()), int(errors[rows].sum())
        null = np.convolve(null, scipy.stats.hypergeom.pmf(np.arange(min(drawn, wrong) + 1), len(rows), wrong, drawn))
    return float(min(1.0, null[int((members & errors).sum()) :].sum()))


def association_p(
    x: NDArray[Any],
    y: NDArray[Any],
    strata: Ints,
    groups: Ints | None,
    rng: np.random.Generator,
    permutations: int = PERMUTATIONS,
) -> float:
    """One-sided permutation p for "x and y rise together within strata".

    The sum of x * y splits into a part between groups and a part within them. The null shuffles the groups' means
    among groups of one stratum and like size, and flips the sign of each group's own part. Drawing stops early once
    the answer is plainly "no" (Besag and Clifford, 1991), which keeps the p-value valid.
    """
    if len(x) < 2:
        return 1.0
    x, y = centre_within(x, strata), centre_within(y, strata)
    _, first, group, sizes = np.unique(
        np.arange(len(x)) if groups is None else groups, return_index=True, return_inverse=True, return_counts=True
    )
    x_sum, y_mean = np.bincount(group, x), np.bincount(group, y) / sizes
    within = (np.bincount(group, x * y) - x_sum * y_mean)[sizes > 1]
    observed = x @ y - 1e-9 * np.abs(x * y).sum()  # ties count against the finding, whatever the rounding
    blocks = rows_by(strata[first] * 64 + np.ceil(np.log2(sizes)).astype(int))

    drawn = exceeded = 0
    while drawn < permutations:
        count = min(max(100, drawn), max(1, 2_000_000 // len(sizes)), permutations - drawn)
        null = rng.choice((-1.0, 1.0), (count, len(within))) @ within
        for block in blocks:
            null += rng.permuted(np.tile(y_mean[block], (count, 1)), axis=1) @ x_sum[block]
        running = exceeded + np.cumsum(null >= observed)
        if running[-1] >= _ENOUGH_EXCEEDANCES:
            return _ENOUGH_EXCEEDANCES / (drawn + 1 + int(np.searchsorted(running, _ENOUGH_EXCEEDANCES)))
        drawn, exceeded = drawn + count, int(running[-1])
    return (exceeded + 1) / (drawn + 1)


def q_values(p_values: Sequence[float]) -> list[float]:
    """Benjamini and Hochberg's adjustment."""
    return [float(q) for q in scipy.stats.false_discovery_control(p_values)] if len(p_values) else []


def ranks_within(values: Floats, strata: Ints) -> Floats:
    """Each value's quantile in its stratum, so that no outlier and no one class carries a test."""
    ranks = np.empty(len(values))
    for rows in rows_by(strata):
        ranks[rows] = (scipy.stats.rankdata(values[rows]) - 0.5) / len(rows)
    return ranks


def correlation_within(x: NDArray[Any], y: NDArray[Any], strata: Ints) -> float:
    """Pearson's correlation once each stratum's means are taken out; 0 where either is constant."""
    x, y = centre_within(x, strata), centre_within(y, strata)
    scale = np.linalg.norm(x) * np.linalg.norm(y)
    return float(x @ y / scale) if scale > 1e-12 else 0.0
