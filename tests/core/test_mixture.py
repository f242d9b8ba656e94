import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ladder_ray.core.mixture import fit_two_gaussians, refine
from ladder_ray.core.ridge import ChunkedRidge

RNG = np.random.default_rng(0)
LABELS = np.arange(2000) % 2
PLACE, COLOUR = (np.where(RNG.random(2000) < 0.93, LABELS, 1 - LABELS) for _ in range(2))
FEATURES = RNG.normal(size=(2000, 40)) + np.pad(np.column_stack([2 * LABELS, 8 * PLACE, 8 * COLOUR]), ((0, 0), (0, 37)))


def estimate(attribute, noise=0.4, seed=1):
    return attribute + noise * np.random.default_rng(seed).normal(size=2000)


def test_the_mixture_recovers_the_separation_and_each_classs_share():
    mixture = fit_two_gaussians(estimate(PLACE, 0.25), LABELS)
    assert mixture.separation == pytest.approx(4, abs=0.2)
    np.testing.assert_allclose(np.bincount(LABELS, mixture.given_class), np.bincount(LABELS, PLACE), atol=15)


def test_what_goes_into_an_offset_depends_on_the_score_alone():
    scores = np.round(estimate(PLACE), 1)
    mixture = fit_two_gaussians(scores, LABELS)
    assert np.ptp(mixture.given_score[scores == 0.5]) == 0 < np.ptp(mixture.given_class[scores == 0.5])


def refined(scores, features=FEATURES, labels=LABELS):
    return refine(fit_two_gaussians(scores, labels), ChunkedRidge(features, labels), labels)


@pytest.mark.parametrize("truth", [PLACE, COLOUR])
def test_a_noisy_estimate_ends_at_the_true_attribute(truth):
    mixture, weight = refined(estimate(truth))
    assert ((estimate(truth) > 0.5) == truth).mean() < 0.91
    assert np.corrcoef(mixture.given_score, truth)[0, 1] > 0.995
    assert np.corrcoef(FEATURES @ weight, mixture.scores)[0, 1] > 0.999


def test_an_estimate_that_the_features_cannot_learn_stands():
    hidden = np.where(np.random.default_rng(3).random(2000) < 0.9, LABELS, 1 - LABELS)
    assert refined(estimate(hidden, 0.15)) is None


@given(arrays(np.float32, (12, 3), elements=st.floats(-1e4, 1e4, width=32)), st.integers(1, 11))
def test_any_scores_give_probabilities(values, first):
    labels = (np.arange(12) >= first).astype(int)
    (mixture, *_) = refined(values[:, 0], values[:, 1:], labels) or [fit_two_gaussians(values[:, 0], labels)]
    assert ((mixture.given_score >= 0) & (mixture.given_score <= 1)).all()
