"""One permutation test of many attributes against the margins (max-T; Westfall and Young, 1993).

An attribute can go with low margins in four ways, or *scopes*: alike in all classes, against its class's pattern, in
one class, or in one group of alike classes. Within a scope, each statistic is compared with the largest that any
attribute reaches by chance. The scopes that have anything to test share the error rate equally.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, rows_by, unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.core.statistics import null_sample, permutations, tail_p

ALL_CLASSES, PATTERN, ONE_CLASS, ONE_GROUP = SCOPES = range(4)


@dataclass(frozen=True)
class MaxT:
    """Positive z-scores say that images with the attribute are harder."""

    z: Floats  # (scopes, k)
    p_values: Floats  # (scopes, k), each adjusted for all the attributes and scopes
    difficulty: Floats  # (n,): the negated margins, standardised, without what the covariates explain
    residuals: Floats  # (n, k): the same for the scores

    def z_within(self, rows: Ints, column: int) -> float:
        return float(unit(self.residuals[rows, column]) @ self.difficulty[rows])


class Hypotheses(NamedTuple):
    scores: Floats  # (n, k)
    held_out: Bools  # (n, k): the rows that each column is tested on
    patterns: Floats | None = None  # (strata, k): how much each stratum counts, and with which sign, in `PATTERN`
    classes: Sequence[Ints] = ()  # the rows of each class that counts by itself
    groups: Sequence[Ints] = ()  # the same for the groups of classes


def max_t(
    hypotheses: Hypotheses, covariates: Floats, examples: Examples, rate: float, rng: np.random.Generator
) -> MaxT:
    """Test with enough draws to decide at `rate`. The (n, g) `covariates` are regressed out within strata."""
    scores, held_out, patterns, classes, groups = hypotheses
    strata, count = np.unique(examples.strata, return_inverse=True)[1], scores.shape[1]
    x, y, freedom = residuals_within(scores, covariates, examples)
    scopes = 1 + (patterns is not None) + bool(classes) + bool(groups)
    patterns = np.zeros((strata.max() + 1, count)) if patterns is None else patterns
    tested, opposed = x * held_out, np.flatnonzero(patterns.any(axis=0))
    pooled = unit(np.hstack([tested, tested[:, opposed] * patterns[:, opposed][strata]]).T).T.astype(np.float32)
    parts = [(ONE_CLASS, rows) for rows in classes] + [(ONE_GROUP, rows) for rows in groups]
    blocks = [unit(tested[rows].T).T for _, rows in parts]

    def statistics(difficulty: Floats) -> Floats:
        """(draws, n) -> (draws, scopes, k)"""
        found, sums = np.zeros((len(difficulty), len(SCOPES), count), np.float32), difficulty @ pooled
        found[:, ALL_CLASSES], found[:, PATTERN, opposed] = np.abs(sums[:, :count]), sums[:, count:]
        for (scope, rows), block in zip(parts, blocks, strict=True):
            np.maximum(found[:, scope], np.abs(difficulty[:, rows] @ block), out=found[:, scope])
        return found

    difficulty, draw = y * freedom[strata], permutations(y, strata, examples.groups, rng)
    observed = statistics(difficulty[None])[0] - 1e-4  # ties count against the finding, whatever the rounding
    level, width = rate / scopes, len(y) + len(SCOPES) * count
    null = null_sample(lambda draws: statistics(draw(draws)).max(axis=2), observed.max(axis=1), level, width)
    p_values = np.stack([tail_p(null[:, scope], observed[scope]) for scope in SCOPES])
    return MaxT(observed, np.minimum(scopes * p_values, 1), difficulty, x)


def residuals_within(scores: Floats, covariates: Floats, examples: Examples) -> tuple[Floats, Floats, Floats]:
    """Regress (n, g) covariates out of the (n, k) scores and out of the negated margins, within strata.

    Return both, the second standardised, and for each stratum the factor that corrects a z-score for the degrees of
    freedom that were lost, since a permutation regains those. Many strata are too small for slopes of their own, so
    they share one regression.
    """
    values, strata = np.column_stack([scores, -examples.margins]), np.unique(examples.strata, return_inverse=True)[1]
    blocks, residuals = rows_by(strata), np.empty(values.shape, np.float32)
    freedom = np.empty(len(blocks), np.float32)
    for rows in blocks if len(blocks) <= FEW_CLASSES else [np.arange(len(values))]:
        residuals[rows], rank = _residuals(values[rows], covariates[rows], strata[rows])
        own = np.unique(strata[rows])
        freedom[own] = np.sqrt(max(len(rows) - len(own) - rank, 0) / max(len(rows) - len(own), 1))
    y = residuals[:, -1].copy()
    for rows in blocks:
        y[rows] = unit(y[rows]) * np.sqrt(len(rows))
    return residuals[:, :-1], y, freedom


def _residuals(values: Floats, covariates: Floats, strata: Ints) -> tuple[Floats, int]:
    """Return what a regression with an intercept for each stratum leaves of each column, and the covariates' rank."""
    known, values = np.isfinite(values), np.where(np.isfinite(values), values, 0).astype(float)
    centred = values.copy()
    for rows in rows_by(strata):  # a missing value counts as the mean
        centred[rows] -= known[rows] * values[rows].sum(axis=0) / np.maximum(known[rows].sum(axis=0), 1)
    covariates = unit(centre_within(covariates, strata).T).T
    weights, _, rank, _ = np.linalg.lstsq(covariates, centred, rcond=1e-6)
    residuals = centred - covariates @ weights
    varies = np.linalg.norm(residuals, axis=0) > 1e-6 * np.linalg.norm(values, axis=0)
    return residuals * varies, int(rank)
