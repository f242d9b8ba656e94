"""One permutation test of many attributes against the margins (max-T; Westfall and Young, 1993).

An attribute can go with low margins in three ways, or *scopes*: alike in all classes, against its class's pattern, or
in one class. Within a scope, each statistic is compared with the largest that any attribute reaches by chance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, rows_by, unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.statistics import null_sample, permutations, tail_p

ALL_CLASSES, PATTERN, ONE_CLASS = SCOPES = range(3)


@dataclass(frozen=True)
class MaxT:
    """Positive z-scores say that images with the attribute are harder."""

    z: Floats  # (scopes, k)
    p_values: Floats  # (scopes, k), each adjusted for all the attributes and scopes
    by_stratum: Floats  # (strata, k): the z-score within each stratum
    difficulty: Floats  # (n,): the negated margins, standardised, without what the covariates explain
    residuals: Floats  # (n, k): the same for the scores


class Hypotheses(NamedTuple):
    scores: Floats  # (n, k)
    held_out: Bools  # (n, k): the rows that each column is tested on
    patterns: Floats  # (strata, k): how much each stratum counts, and with which sign, in the scope `PATTERN`
    searched: Bools  # (strata,): those that count by themselves


def max_t(
    hypotheses: Hypotheses, covariates: Floats, examples: Examples, rate: float, rng: np.random.Generator
) -> MaxT:
    """Test with enough draws to decide at `rate`. The (n, g) `covariates` are regressed out within strata."""
    scores, held_out, patterns, searched = hypotheses
    strata, blocks = np.unique(examples.strata, return_inverse=True)[1], rows_by(examples.strata)
    x, y, freedom = residuals_within(scores, covariates, examples)
    tested, opposed = x * held_out, np.flatnonzero(patterns.any(axis=0))
    pooled = unit(np.hstack([tested, tested[:, opposed] * patterns[:, opposed][strata]]).T).T.astype(np.float32)
    alone = [(rows, unit(tested[rows].T).T) for rows, wanted in zip(blocks, searched, strict=True) if wanted]

    def statistics(difficulty: Floats) -> Floats:
        """(draws, n) -> (draws, scopes, k)"""
        found, sums = np.zeros((len(difficulty), len(SCOPES), x.shape[1]), np.float32), difficulty @ pooled
        found[:, ALL_CLASSES], found[:, PATTERN, opposed] = np.abs(sums[:, : x.shape[1]]), sums[:, x.shape[1] :]
        for rows, block in alone:
            np.maximum(found[:, ONE_CLASS], np.abs(difficulty[:, rows] @ block), out=found[:, ONE_CLASS])
        return found

    observed, draw = statistics((y * freedom[strata])[None])[0], permutations(y, strata, examples.groups, rng)
    observed -= 1e-4  # ties count against the finding, whatever the rounding
    level, width = rate / len(SCOPES), len(y) + len(SCOPES) * x.shape[1]
    null = null_sample(lambda count: statistics(draw(count)).max(axis=2), observed.max(axis=1), level, width)
    p_values = np.stack([tail_p(null[:, scope], observed[scope]) for scope in SCOPES])
    by_stratum = np.stack([unit(x[rows].T) @ y[rows] for rows in blocks]) * freedom[:, None]
    return MaxT(observed, np.minimum(len(SCOPES) * p_values, 1), by_stratum, y, x)


def residuals_within(scores: Floats, covariates: Floats, examples: Examples) -> tuple[Floats, Floats, Floats]:
    """Regress (n, g) covariates out of the (n, k) scores and out of the negated margins, within strata.

    Return both, the second standardised, and for each stratum the factor that corrects a z-score for the degrees of
    freedom that were lost, since a permutation regains those.
    """
    x, y, freedom = np.empty(scores.shape, np.float32), np.empty(len(scores), np.float32), []
    for rows in rows_by(examples.strata):
        residuals, rank = _residuals(np.column_stack([scores[rows], -examples.margins[rows]]), covariates[rows])
        x[rows], y[rows] = residuals[:, :-1], unit(residuals[:, -1]) * np.sqrt(len(rows))
        freedom.append(np.sqrt(max(len(rows) - rank, 0) / max(len(rows) - 1, 1)))
    return x, y, np.array(freedom, np.float32)


def _residuals(values: Floats, covariates: Floats) -> tuple[Floats, int]:
    """Return what a regression with an intercept leaves of each column, and the degrees of freedom that it took."""
    values = np.ma.masked_invalid(values)
    centred = (values - values.mean(axis=0)).filled(0)  # a missing value counts as the mean
    covariates = unit((covariates - covariates.mean(axis=0)).T).T
    weights, _, rank, _ = np.linalg.lstsq(covariates, centred, rcond=1e-6)
    residuals = centred - covariates @ weights
    varies = np.linalg.norm(residuals, axis=0) > 1e-6 * np.linalg.norm(values.filled(0), axis=0)
    return residuals * varies, int(rank) + 1
