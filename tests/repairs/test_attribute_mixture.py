import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ladder_ray.repairs.heads.attribute_mixture import fit_two_gaussians, infer_attributes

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


def test_noisy_estimates_end_at_the_true_attributes_each_once():
    estimates = [estimate(PLACE), estimate(COLOUR), -estimate(PLACE, 0.3, seed=2)]
    found = infer_attributes(estimates, [True] * 3, FEATURES, LABELS)
    assert list(found) == [0, 1]
    assert ((estimates[0] > 0.5) == PLACE).mean() < 0.91
    for probabilities, truth in zip(found.values(), (PLACE, COLOUR), strict=True):
        assert abs(np.corrcoef(probabilities, truth)[0, 1]) > 0.995


def test_an_estimate_that_the_features_cannot_learn_stands():
    hidden = np.where(np.random.default_rng(3).random(2000) < 0.9, LABELS, 1 - LABELS)
    (probabilities,) = infer_attributes([estimate(hidden, 0.15)], [True], FEATURES, LABELS).values()
    assert ((probabilities > 0.5) == hidden).mean() > 0.995


def test_an_estimate_that_is_not_trusted_counts_only_if_it_is_clearly_bimodal():
    estimates = [estimate(PLACE), FEATURES[:, 9], estimate(COLOUR)]
    assert list(infer_attributes(estimates, [True, False, False], FEATURES, LABELS)) == [0, 2]
    assert list(infer_attributes(estimates, [True] * 3, FEATURES, LABELS)) == [0, 1, 2]


@given(arrays(np.float32, (12, 3), elements=st.floats(-1e4, 1e4, width=32)), st.integers(1, 11))
def test_any_scores_give_probabilities(values, first):
    labels = (np.arange(12) >= first).astype(int)
    for probabilities in infer_attributes([values[:, 0]], [True], values[:, 1:], labels).values():
        assert ((probabilities >= 0) & (probabilities <= 1)).all()
