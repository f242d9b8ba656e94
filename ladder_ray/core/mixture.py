"""Turning a hypothesis's noisy score into the probability that an image has the attribute.

A score keeps rising after the attribute is certain, and it follows much else besides. We therefore model the attribute
as present or absent, and take the score as a first estimate of it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.ridge import ChunkedRidge
from ladder_ray.core.statistics import correlation_within

# How a score is refined into an attribute. The values were chosen by trial.
_ROUNDS, _EM_STEPS = 6, 100  # rounds of ridge regression and mixture, and EM steps in each mixture
_SETTLED = 1e-6  # EM stops once no probability moves by more
_START_SLOPE = 3  # EM starts from a sigmoid of the standardised score with this slope
_MIN_CORRELATION = 0.3  # a refined score that correlates less with the first one has drifted to another attribute


class TwoGaussians(NamedTuple):
    """A mixture of two Gaussians of equal variance over (n,) scores. Only the mixing weights depend on the class."""

    scores: Floats
    given_class: Floats  # p(upper component | score, class)
    given_score: Floats  # p(upper component | score); it holds no label, so an offset may use it
    separation: float  # in standard deviations


def fit_two_gaussians(scores: Floats, labels: Ints, start: Floats | None = None) -> TwoGaussians:
    """Fit the mixture by EM, optionally from the posterior `start`. All (n,)"""
    raw, scores = scores, (scores - scores.mean(dtype=np.float64)) / max(scores.std(dtype=np.float64), 1e-12)
    posterior, counts = expit(_START_SLOPE * scores) if start is None else start, np.bincount(labels)
    total_variance = scores.var()
    for _ in range(_EM_STEPS):
        before = posterior.astype(np.float64, copy=False).clip(1e-9, 1 - 1e-9)
        upper = np.bincount(labels, before)
        share, moment = upper.sum() / len(scores), before @ scores / len(scores)
        low, high = -moment / (1 - share), moment / share  # since the scores' mean is 0
        variance = max(total_variance + low * high, 0) + 1e-6
        log_odds = (scores - (high + low) / 2) * ((high - low) / variance)
        posterior = expit(log_odds + logit((upper + 1) / (counts + 2))[labels])
        if np.abs(posterior - before).max() < _SETTLED:
            break
    separation = float((high - low) / np.sqrt(variance))
    return TwoGaussians(raw, posterior, expit(log_odds + logit(posterior.mean())), separation)


def refine(first: TwoGaussians, ridge: ChunkedRidge, labels: Ints) -> tuple[TwoGaussians, Floats] | None:
    """Improve an attribute's mixture from the features. Return it with their (features,) weights, or None if it fails.

    The mixture and a ridge regression take turns: one estimates who has the attribute, and the other learns that
    estimate. `labels` count from 0.
    """
    mixture = first
    for _ in range(_ROUNDS):
        weight, scores = ridge.fit(mixture.given_class)
        mixture = fit_two_gaussians(scores, labels, mixture.given_class)
    drifted = correlation_within(mixture.scores, first.scores, labels) < _MIN_CORRELATION
    return None if drifted or mixture.separation < first.separation else (mixture, weight)
