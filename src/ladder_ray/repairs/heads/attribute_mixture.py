"""Turning a hypothesis's noisy score into the probability that an image has the attribute.

A score keeps rising after the attribute is certain, so an offset built on it leaves some of the shortcut and removes
real signal. We therefore model the attribute as present or absent, and take the score as a first estimate of it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.ridge import ChunkedRidge
from ladder_ray.core.statistics import correlation_within

# How a score is refined into an attribute. The values were chosen by trial.
_ROUNDS, _EM_STEPS = 3, 100  # rounds of ridge regression and mixture, and EM steps in each mixture
_START_SLOPE = 3  # EM starts from a sigmoid of the standardised score with this slope
_MIN_CORRELATION = 0.3  # a refined score that correlates less with the first one has drifted to another attribute
_SAME_ATTRIBUTE = 0.7  # two scores that correlate this much measure the same attribute
_CLEAR_SEPARATION = 6.0  # standard deviations; the rounds pull even a single Gaussian apart, to about 4.5


class TwoGaussians(NamedTuple):
    """A mixture of two Gaussians of equal variance over (n,) scores. Only the mixing weights depend on the class."""

    scores: Floats
    given_class: Floats  # p(upper component | score, class)
    given_score: Floats  # p(upper component | score); it holds no label, so an offset may use it
    separation: float  # in standard deviations


def fit_two_gaussians(scores: Floats, labels: Ints, start: Floats | None = None) -> TwoGaussians:
    """Fit the mixture by EM, optionally from the posterior `start`. All (n,)"""
    scores = (scores - scores.mean(dtype=np.float64)) / max(scores.std(dtype=np.float64), 1e-12)
    posterior, counts = expit(_START_SLOPE * scores) if start is None else start, np.bincount(labels)
    for _ in range(_EM_STEPS):
        posterior = np.clip(posterior, 1e-9, 1 - 1e-9)
        low, high = np.average(scores, weights=1 - posterior), np.average(scores, weights=posterior)
        variance = np.mean(posterior * (scores - high) ** 2 + (1 - posterior) * (scores - low) ** 2) + 1e-6
        log_odds = (high - low) * (scores - (high + low) / 2) / variance
        posterior = expit(log_odds + logit((np.bincount(labels, posterior) + 1) / (counts + 2))[labels])
    separation = float((high - low) / np.sqrt(variance))
    return TwoGaussians(scores, posterior, expit(log_odds + logit(posterior.mean())), separation)


def infer_attributes(scores: list[Floats], trusted: list[bool], features: Floats, labels: Ints) -> dict[int, Floats]:
    """Return each distinct attribute's (n,) probability, keyed by the index of the first score that leads to it.

    The mixture and a ridge regression on the (n, features) take turns: one estimates who has the attribute, and the
    other learns that estimate. If this does not help, the first mixture is kept. `labels` count from 0.
    """
    ridge, found = ChunkedRidge(features, labels), {}
    for place, score in enumerate(scores):
        mixture = first = fit_two_gaussians(score, labels)
        for _ in range(_ROUNDS):
            mixture = fit_two_gaussians(ridge.predict_left_out(mixture.given_class), labels, mixture.given_class)
        drifted = correlation_within(mixture.scores, first.scores, labels) < _MIN_CORRELATION
        mixture = first if drifted or mixture.separation < first.separation else mixture
        # Adjusting for an attribute costs some real signal, so an untrusted one must be clearly bimodal.
        if trusted[place] or mixture.separation >= _CLEAR_SEPARATION:
            found[place] = mixture
    # Several scores often lead to one attribute. The best separated of them is kept.
    distinct, firsts = list[TwoGaussians](), list[int]()
    for place, mixture in sorted(found.items(), key=lambda pair: -pair[1].separation):
        same = [abs(correlation_within(mixture.scores, other.scores, labels)) >= _SAME_ATTRIBUTE for other in distinct]
        if any(same):
            firsts[same.index(True)] = min(firsts[same.index(True)], place)
        else:
            distinct, firsts = [*distinct, mixture], [*firsts, place]
    by_first = {place: mixture.given_score for place, mixture in zip(firsts, distinct, strict=True)}
    return dict(sorted(by_first.items()))
