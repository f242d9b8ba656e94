"""The baseline finders, in a world where a tenth of each class lies on the wrong background."""

from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
import pytest
from helpers import ArrayClasses, examples_of
from pydantic import TypeAdapter
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from ladder_ray.core.heads import Heads
from ladder_ray.core.scorers import Observed, score_all
from ladder_ray.core.settings import DiscoverSettings, FinderName
from ladder_ray.core.slices import Slice
from ladder_ray.core.terms import Categoricals
from ladder_ray.discover.slice_test import Memberships
from ladder_ray.discover.sources.baselines import FINDERS, find_slices
from ladder_ray.discover.sources.baselines.keywords import keyword_scores
from ladder_ray.discover.sources.baselines.mixtures import amplified_head, fit_gaussians, fit_mixture

WEIGHT = np.pad([[-0.5, -0.25], [0.5, 0.25]], ((0, 0), (0, 18)))
HEAD = Heads.single(WEIGHT, np.zeros(2))
NOTHING_TO_FIT = {("facts", "two points"), ("dim", "two points"), ("dim", "one feature")}


def world(seed, count=800, head=HEAD):
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    odd = rng.random(count) < 0.1
    features = rng.normal(size=(count, 20))
    features[:, :2] += np.column_stack([2 * labels - 1, 8 * (labels != odd) - 4]) * [1.5, 1]
    return examples_of(labels, head.margins_and_errors(features, labels)[0], features=features.astype(np.float32)), odd


def proposed(finder, examples, head=HEAD):
    return sum(map(tuple, find_slices(ArrayClasses(examples), head, DiscoverSettings(finder=finder), 0).values()), ())


def test_every_finder_in_the_settings_exists():
    assert set(get_args(FinderName)) == {"ladder", "b2t", *FINDERS}


@pytest.mark.parametrize("finder", sorted(set(FINDERS) - {"random"}))
def test_each_finds_the_slice_again_in_new_images_and_has_it_confirmed(finder):
    (examples, odd), candidates = world(1), proposed(finder, world(0)[0])
    val, rng = ArrayClasses(examples), np.random.default_rng(0)
    findings = Memberships.of(candidates, val).confirm(candidates, 0.05, 0.05, rng)
    findings.sort(key=lambda one: one.q_value)
    for label in (0, 1):
        first = next(one for one in findings if one.label == label and one.status == "confirmed")
        scores = np.where(examples.labels == label, first.attribute.scorer(examples.observed), -np.inf)
        assert odd[np.argsort(-scores)[:10]].mean() >= 0.8
        members = first.holds(examples)
        if finder == "dim":  # its slice is the whole of a coarse cell
            assert members[odd & (examples.labels == label)].all()
        else:
            assert odd[members].mean() >= 0.75
        assert members[odd & (examples.labels == label)].mean() >= 1 / 3
        assert (first.attribute.source, first.attribute.clause) == (finder, "")


@pytest.mark.parametrize("finder", FINDERS)
def test_its_scorers_are_seeded_and_come_back_from_the_cache_the_same(finder):
    examples, codec = world(0)[0], TypeAdapter(tuple[Slice, ...])
    slices = proposed(finder, examples)
    again = codec.validate_json(codec.dump_json(proposed(finder, examples)))
    scores_again = score_all([part.attribute.scorer for part in again], examples.observed)
    assert slices
    assert [part.key for part in again] == [part.key for part in slices]
    for part, scores in zip(slices, scores_again, strict=True):
        np.testing.assert_array_equal(scores > 0, part.attribute.scorer.holds(examples.observed))


@pytest.mark.parametrize("finder", FINDERS)
@pytest.mark.parametrize("kind", ["constant", "two points", "one feature", "one class", "absent class"])
def test_degenerate_classes_give_proper_slices_wherever_there_is_something_to_divide(finder, kind):
    examples, head = world(0, 60)[0], HEAD
    features = examples.observed.features
    if kind == "one class":
        examples = examples.take(np.flatnonzero(examples.labels == 1))
    elif kind == "absent class":
        head = Heads.single(np.vstack([WEIGHT, np.ones(20)]), np.zeros(3))
    else:
        features = {"constant": features * 0, "two points": np.sign(features[:, :1]) + 0 * features}.get(
            kind, features * (np.arange(20) == 0)
        )
        examples = replace(examples, observed=Observed(features))
    candidates = proposed(finder, examples, head)
    assert bool(candidates) == (kind != "constant" and (finder, kind) not in NOTHING_TO_FIT)
    for one in candidates:
        own = examples.take(np.flatnonzero(examples.labels == one.label)).observed
        assert np.isfinite(one.attribute.scorer(own)).all()
        assert 0 < one.attribute.scorer.holds(own).sum() < len(own.features)


def test_facts_is_not_thrown_by_many_classes_that_val_lacks():
    head = Heads.single(np.pad(WEIGHT, ((0, 18), (0, 0))), np.pad(np.zeros(2), (0, 18), constant_values=-50))
    examples, odd = world(0, head=head)
    first, *_ = proposed("facts", examples, head)
    assert odd[first.attribute.scorer.holds(examples.observed) & (examples.labels == 0)].mean() > 0.9


@pytest.mark.parametrize("full", [False, True])
def test_a_view_is_a_gaussian_density_and_em_ends_where_scikit_learns_does(full):
    rng, axes = np.random.default_rng(0), np.eye(2)
    points = np.vstack([rng.normal(size=(900, 2)) @ [[1, 0.5], [0, 1]], rng.normal(5, 0.7, (600, 2))])
    start = rng.random((1500, 2)) + np.eye(2)[(points[:, 0] > 0) * 1]
    partition = fit_mixture([(points, partial(fit_gaussians, points, axes, full=full))], start)
    theirs = GaussianMixture(2, covariance_type="full" if full else "diag", random_state=0).fit_predict(points)
    assert adjusted_rand_score(partition(Observed(points)).argmax(axis=1), theirs) > 0.99
    (term,) = partition.terms
    root = term.roots[0] if full else np.diag(term.roots[0])
    density = multivariate_normal(term.means[0], np.linalg.inv(root @ root.T)).logpdf(points)
    np.testing.assert_allclose(replace(term, power=3).scores(points)[:, 0], 3 * (density + np.log(2 * np.pi)))


def test_dominos_term_for_the_outputs_is_a_weighted_log_likelihood():
    features, shares = world(0, 5)[0].observed.features, np.array([[0.9, 0.1], [0.3, 0.7]])
    expected = [[40 * np.log(p @ q) for q in shares] for p in softmax(HEAD.logits(features), axis=1)]
    np.testing.assert_allclose(Categoricals(WEIGHT, np.zeros(2), shares, 40).scores(features), expected)


def test_the_amplified_head_relies_more_on_the_background():
    (examples, odd), wrong = world(0), []
    for head in (HEAD, amplified_head(examples, HEAD)):
        wrong.append(head.margins_and_errors(examples.observed.features, examples.labels)[1])
    assert wrong[1][odd].mean() > max(0.95, wrong[0][odd].mean())
    assert wrong[1][~odd].mean() < 0.01


def test_a_keywords_score_is_its_similarity_to_the_wrong_less_that_to_the_right():
    similarities = np.array([[0.5, 0.1], [0.3, 0.1], [0.1, 0.4]])
    np.testing.assert_allclose(keyword_scores(similarities, np.array([True, True, False])), [0.3, -0.3])
