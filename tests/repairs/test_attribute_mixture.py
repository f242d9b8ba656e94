import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.linear_model import Ridge

from ladder_ray.core.arrays import centre_within
from ladder_ray.repairs.heads.attribute_mixture import WithinClasses, sharpened, two_kinds

RNG = np.random.default_rng(0)
LABELS = np.arange(2000) % 2
PLACE, COLOUR = (np.where(RNG.random(2000) < 0.93, LABELS, 1 - LABELS) for _ in range(2))
FEATURES = RNG.normal(size=(2000, 40)) + np.pad(np.column_stack([2 * LABELS, 8 * PLACE, 8 * COLOUR]), ((0, 0), (0, 37)))


def guess(attribute, noise=0.4, seed=1):
    return attribute + noise * np.random.default_rng(seed).normal(size=2000)


def test_the_mixture_recovers_the_separation_and_each_classs_share():
    kinds = two_kinds(guess(PLACE, 0.25), LABELS)
    assert kinds.separation == pytest.approx(4, abs=0.2)
    np.testing.assert_allclose(np.bincount(LABELS, kinds.knowing), np.bincount(LABELS, PLACE), atol=15)


def test_what_goes_into_an_offset_depends_on_the_score_alone():
    scores = np.round(guess(PLACE), 1)
    kinds = two_kinds(scores, LABELS)
    assert np.ptp(kinds.blind[scores == 0.5]) == 0 < np.ptp(kinds.knowing[scores == 0.5])


def test_left_out_scores_are_those_of_a_ridge_regression_without_the_image():
    features, labels, targets = FEATURES[:200], LABELS[:200], guess(PLACE)[:200]
    x, y, found = centre_within(features, labels), centre_within(targets, labels), WithinClasses(features, labels)
    means, whole = features - x, Ridge((x**2).sum() / 40, fit_intercept=False).fit(x, y).coef_
    for row in (0, 7, 199):
        without = Ridge((x**2).sum() / 40, fit_intercept=False).fit(np.delete(x, row, 0), np.delete(y, row)).coef_
        assert found.left_out(targets)[row] == pytest.approx(x[row] @ without + means[row] @ whole)


def test_noisy_guesses_end_at_the_true_attributes_each_once():
    guesses = [guess(PLACE), guess(COLOUR), -guess(PLACE, 0.3, seed=2)]
    found = sharpened(guesses, [True] * 3, FEATURES, LABELS)
    assert list(found) == [0, 1]
    assert ((guesses[0] > 0.5) == PLACE).mean() < 0.91
    for chances, truth in zip(found.values(), (PLACE, COLOUR), strict=True):
        assert abs(np.corrcoef(chances, truth)[0, 1]) > 0.995


def test_a_guess_that_the_features_cannot_learn_stands():
    hidden = np.where(np.random.default_rng(3).random(2000) < 0.9, LABELS, 1 - LABELS)
    (chances,) = sharpened([guess(hidden, 0.15)], [True], FEATURES, LABELS).values()
    assert ((chances > 0.5) == hidden).mean() > 0.995


def test_a_guess_that_is_not_trusted_counts_only_if_it_is_plain():
    guesses = [guess(PLACE), FEATURES[:, 9], guess(COLOUR)]
    assert list(sharpened(guesses, [True, False, False], FEATURES, LABELS)) == [0, 2]
    assert list(sharpened(guesses, [True] * 3, FEATURES, LABELS)) == [0, 1, 2]


@given(arrays(np.float32, (12, 3), elements=st.floats(-1e4, 1e4, width=32)), st.integers(1, 11))
def test_any_scores_give_chances(values, first):
    labels = (np.arange(12) >= first).astype(int)
    for chances in sharpened([values[:, 0]], [True], values[:, 1:], labels).values():
        assert ((chances >= 0) & (chances <= 1)).all()
