"""The max-T test against its definition, and in the designs that make a null distribution hard to get right."""

import itertools

import numpy as np
import pytest
from helpers import examples_of

from ladder_ray.discover.max_t import ALL_CLASSES, SCOPES, max_t
from ladder_ray.discover.sampling import enriched_sample


def p_values(scores, examples, rate=0.05, seed=0):
    classes = len(np.unique(examples.strata))
    patterns, searched = np.zeros((classes, scores.shape[1])), np.ones(classes, bool)
    everywhere, covariates = np.ones(scores.shape, bool), np.empty((len(scores), 0))
    return max_t(
        scores, everywhere, patterns, searched, covariates, examples, rate, np.random.default_rng(seed)
    ).p_values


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
    assert np.median(drawn) == pytest.approx(len(SCOPES) * exact, rel=0.25)


def test_a_level_below_the_usual_number_of_draws_can_be_reached():
    margins = np.random.default_rng(0).normal(size=30)
    assert p_values(margins[:, None], examples_of(np.zeros(30, int), margins), 1e-5)[ALL_CLASSES, 0] <= 1e-5


def enriched(rng):
    labels, margins = np.arange(1000) % 2, rng.normal(2, 1, 1000)
    rows = enriched_sample(labels, margins, 200, np.empty(0, int))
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
    assert 0.02 < np.mean(found) <= 0.2
