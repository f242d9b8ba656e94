"""Exact and permutation tests, confidence intervals and false-discovery control.

Arrays are (n,). `groups` numbers each image's group, such as its patient; groups are then the independent units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `stats` on first use, so that a refusal need not wait for it
from numpy.typing import NDArray

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, rows_by

_PERMUTATIONS = 20_000  # the smallest p-value is 1 / 20,001, so a lone finding among 1,000 candidates can pass at 5%
_ENOUGH_EXCEEDANCES = 20  # stopping here leaves a relative error of about 1 / sqrt(20) in the p-value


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
    low = scipy.special.betaincinv(rate * size, (1 - rate) * size + 1, 0.025) if rate > 0 else 0.0
    high = scipy.special.betaincinv(rate * size + 1, (1 - rate) * size, 0.975) if rate < 1 else 1.0
    return Proportion(int(hits.sum()), len(hits), (float(low), float(high)))


def _effective_size(hits: Bools, groups: Ints) -> float:
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rate, count = hits.mean(), len(sizes)
    if count == 1 or rate in (0, 1):  # the correlation within groups cannot be estimated, so assume that it is 1
        return float(sizes.sum() ** 2 / (sizes**2).sum())
    variance = count / (count - 1) * (np.bincount(group, hits - rate) ** 2).sum() / len(hits) ** 2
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


def association_p(
    x: NDArray[Any], y: NDArray[Any], strata: Ints, groups: Ints | None, rng: np.random.Generator
) -> float:
    """Return the one-sided permutation p-value that x and y are positively associated within strata.

    The sum of x * y has a part between groups and a part within them. The null shuffles the group means among groups of
    the same stratum and similar size, and flips the sign of each within-group part. Sampling stops early once the
    result is clearly not significant (Besag and Clifford, 1991), which keeps the p-value valid.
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
    while drawn < _PERMUTATIONS:
        count = min(max(100, drawn), max(1, 2_000_000 // len(sizes)), _PERMUTATIONS - drawn)
        null = rng.choice((-1.0, 1.0), (count, len(within))) @ within
        for block in blocks:
            null += rng.permuted(np.tile(y_mean[block], (count, 1)), axis=1) @ x_sum[block]
        running = exceeded + np.cumsum(null >= observed)
        if running[-1] >= _ENOUGH_EXCEEDANCES:
            return _ENOUGH_EXCEEDANCES / (drawn + 1 + int(np.searchsorted(running, _ENOUGH_EXCEEDANCES)))
        drawn, exceeded = drawn + count, int(running[-1])
    return (exceeded + 1) / (drawn + 1)


def q_values(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by the Benjamini-Hochberg procedure."""
    return [float(q) for q in scipy.stats.false_discovery_control(p_values)] if len(p_values) else []


def ranks_within(values: Floats, strata: Ints) -> Floats:
    """Return each value's quantile in its stratum, so that no outlier or single class dominates a test."""
    ranks = np.empty(len(values))
    for rows in rows_by(strata):
        ranks[rows] = (scipy.stats.rankdata(values[rows]) - 0.5) / len(rows)
    return ranks


def correlation_within(x: NDArray[Any], y: NDArray[Any], strata: Ints) -> float:
    """Return Pearson's correlation after subtracting each stratum's means, or 0 if either input is constant."""
    x, y = centre_within(x, strata), centre_within(y, strata)
    scale = np.linalg.norm(x) * np.linalg.norm(y)
    return float(x @ y / scale) if scale > 1e-12 else 0.0
