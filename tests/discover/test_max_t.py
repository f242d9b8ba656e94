"""The max-T test against its definition, and in the designs that make a null distribution hard to get right."""

import itertools

import numpy as np
import pytest
from helpers import examples_of
from scipy.stats import binom, zscore

from ladder_ray.core.arrays import rows_by
from ladder_ray.discover.max_t import ALL_CLASSES, ONE_CLASS, ONE_GROUP, PATTERN, SCOPES, Hypotheses, max_t
from ladder_ray.discover.sampling import enriched_sample


def p_values(scores, examples, rate=0.05, seed=0):
    everywhere, covariates = np.ones(scores.shape, bool), np.empty((len(scores), 0))
    hypotheses = Hypotheses(scores, everywhere, classes=rows_by(examples.strata))
    return max_t(hypotheses, covariates, examples, rate, np.random.default_rng(seed)).p_values


def test_it_agrees_with_counting_every_permutation():
    rng = np.random.default_rng(3)
    margins, scores = rng.normal(size=8), rng.normal(size=(8, 3))
    scores[:, 0] -= 0.8 * margins
    x, y = (values - values.mean(axis=0) for values in (scores, margins))
    x /= np.linalg.norm(x, axis=0)
    largest = np.abs(np.array(list(itertools.permutations(y))) @ x).max(axis=1)
    exact = np.mean(largest >= abs(y @ x[:, 0]) - 1e-9)
    drawn = [
        p_values(scores, examples_of(np.zeros(8, int), margins), 0.001, seed)[ALL_CLASSES, 0] for seed in range(20)
    ]
    assert 0.001 < exact < 0.1
    assert np.median(drawn) == pytest.approx(2 * exact, rel=0.25)


def z_score(scores, difficulty):
    """Of (n,) arrays that are centred within classes, the second with variance 1."""
    return scores @ difficulty / np.linalg.norm(scores) if scores.any() else 0


def counted_p_values(hypotheses, labels, difficulties):
    """Single-step max-T by its definition, over all `difficulties`. The first is the observed one. -> (scopes, k)"""
    classes = [labels == label for label in np.unique(labels)]
    scores = hypotheses.scores.copy()
    for rows in classes:
        scores[rows] -= scores[rows].mean(axis=0)
    scores = np.where(hypotheses.held_out, scores, 0)
    z = np.empty((len(difficulties), len(SCOPES), scores.shape[1]))
    for draw, difficulty in enumerate(difficulties):
        for column, values in enumerate(scores.T):
            z[draw, ALL_CLASSES, column] = abs(z_score(values, difficulty))
            z[draw, PATTERN, column] = z_score(values * hypotheses.patterns[labels, column], difficulty)
            for scope, parts in ((ONE_CLASS, hypotheses.classes), (ONE_GROUP, hypotheses.groups)):
                z[draw, scope, column] = max(abs(z_score(values[rows], difficulty[rows])) for rows in parts)
    reached = z.max(axis=2, keepdims=True) >= z[0] - 1e-4
    return np.minimum(len(SCOPES) * reached.mean(axis=0), 1)


def images_within_classes(margins):
    """Four images of one class, and six of another."""
    labels = np.repeat([0, 1], [4, 6])
    orders = itertools.product(*(itertools.permutations(zscore(-margins[labels == label])) for label in (0, 1)))
    return examples_of(labels, margins), [np.concatenate(order) for order in orders]


def patients_in_one_class(margins):
    """Five patients with two images each. They exchange their means, and each one's deviations change sign."""
    patients = np.arange(10) // 2
    difficulty = zscore(-margins)
    means = difficulty.reshape(5, 2).mean(axis=1)
    deviations = difficulty - means[patients]
    ways = itertools.product(itertools.permutations(means), itertools.product([1, -1], repeat=5))
    difficulties = [np.repeat(order, 2) + np.repeat(signs, 2) * deviations for order, signs in ways]
    return examples_of(np.zeros(10, int), margins, groups=patients), difficulties


@pytest.mark.parametrize("design", [pytest.param(images_within_classes, marks=pytest.mark.slow), patients_in_one_class])
def test_every_adjusted_p_value_in_every_scope_is_the_one_that_enumeration_gives(design, monkeypatch):
    monkeypatch.setattr("ladder_ray.core.statistics._ENOUGH_EXCEEDANCES", 5000)  # for a standard error under 5%
    rng = np.random.default_rng(0)
    margins = rng.normal(size=10)
    examples, difficulties = design(margins)
    labels, classes = examples.labels, examples.labels.max() + 1
    patterns = np.outer([0.4, -0.3], [0, 1, 1, 0])[:classes]
    slopes = np.array([[-5, -6, -1.5, -3], [-5, 6, 3, 0]])
    scores = slopes[labels] * margins[:, None] + rng.normal(size=(10, 4))
    held_out = np.ones((10, 4), bool)
    held_out[:2, 3] = False
    hypotheses = Hypotheses(scores, held_out, patterns, rows_by(labels)[-1:], [np.arange(10)])
    exact = counted_p_values(hypotheses, labels, difficulties)
    assert exact.min() < 0.05
    assert (exact < 1).any(axis=1).all()
    np.testing.assert_allclose(
        max_t(hypotheses, np.empty((10, 0)), examples, 0.001, rng).p_values, exact, rtol=0.1, atol=2e-4
    )


def test_a_level_below_the_usual_number_of_draws_can_be_reached():
    margins = np.random.default_rng(0).normal(size=30)
    assert p_values(margins[:, None], examples_of(np.zeros(30, int), margins), 1e-5)[ALL_CLASSES, 0] <= 1e-5


def enriched(rng):
    labels, margins = np.arange(1000) % 2, rng.normal(2, 1, 1000)
    rows = enriched_sample(labels, margins, 200)
    return rng.normal(size=(len(rows), 20)), examples_of(labels[rows], margins[rows])


def many_classes(rng):
    labels = np.arange(360) % 30
    by_class = rng.normal(size=(30, 21))[labels] + rng.normal(size=(360, 21))
    return by_class[:, 1:], examples_of(labels, by_class[:, 0])


def unequal_patients(rng):
    groups = np.repeat(np.arange(80), rng.geometric(0.3, 80))
    by_patient = rng.normal(size=(80, 21))[groups] + 0.5 * rng.normal(size=(len(groups), 21))
    return by_patient[:, 1:], examples_of(groups % 2, by_patient[:, 0], groups=groups)


@pytest.mark.parametrize("design", [enriched, many_classes, unequal_patients])
def test_with_nothing_to_find_it_keeps_to_its_rate(design):
    found = [p_values(*design(np.random.default_rng(seed)), 0.2).min() <= 0.2 for seed in range(100)]
    assert 2 < sum(found) <= binom.ppf(0.95, 100, 0.2)
