"""A world of two domains. In the rarer one, the feature that tells the class may point the other way."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ladder_ray.core.heads import Heads
from ladder_ray.repairs.heads.experts import _ExpertFitter
from ladder_ray.repairs.select import repair
from ladder_ray.repairs.training_set import AttributeScores, Speciality, TrainingSet


def world(seed, turned, classes=2):
    rng = np.random.default_rng(seed)
    labels, rare = np.arange(2000) % classes, rng.random(2000) < 0.25
    features = rng.normal(size=(2000, 10))
    features[np.arange(2000), labels] += np.where(rare & turned, -3, 3)
    features[:, -1] += 6 * rare
    return features, labels, rare


def training_for(seed, turned, classes=2):
    features, labels, rare = world(seed, turned, classes)
    original, folds = Heads.single(3 * np.eye(10)[:classes], np.zeros(classes)), np.arange(2000) // classes % 5
    return TrainingSet(features, labels, None, folds, original, (), specialities=(Speciality("rare", rare),))


@pytest.mark.parametrize("classes", [2, 3])
def test_auto_takes_an_expert_where_no_single_head_can_serve_both_domains(classes):
    training, (features, labels, rare) = training_for(0, True, classes), world(1, True, classes)
    routed, single = repair("auto", training), repair("auto", replace(training, specialities=()))
    assert routed.method == "ensemble"
    assert (routed.heads.route(features) == rare).mean() > 0.98
    right, right_alone = (outcome.heads.answers(features)[0] == labels for outcome in (routed, single))
    assert min(right[rare].mean(), right[~rare].mean()) > 0.85 > 0.5 > right_alone[rare].mean()


def test_auto_takes_no_expert_where_the_domains_are_alike():
    assert {repair("auto", training_for(seed, False)).method for seed in range(10)} == {"none"}


def test_no_router_reads_a_forbidden_attribute():
    training = training_for(0, True)
    forbidden = AttributeScores("rare", training.features[:, -1], None, adjusted=True, forbidden=True)
    assert len(repair("auto", replace(training, attributes=(forbidden,))).heads.bias) == 1


def test_the_stored_heads_compute_what_was_fitted():
    training = training_for(0, True, 3)
    specialities = (*training.specialities, Speciality("high", training.features[:, 5] > 1, True))
    fitter = _ExpertFitter(training, specialities)
    head = np.random.default_rng(0).normal(size=fitter.centre.shape)
    heads, features = fitter.heads(head), training.features
    np.testing.assert_allclose(np.diff(heads.logits(features)), np.diff(fitter.inputs @ head.T), atol=1e-3)
    each = np.einsum("hcf,nf->nhc", heads.weight, features) + heads.bias
    gates = expit(features @ heads.router_weight.T + heads.router_bias)
    documented = each[:, 0] + np.einsum("nh,nhc->nc", gates, each - each[:, :1])
    np.testing.assert_allclose(heads.logits(features), documented, atol=1e-9)


def test_an_ensemble_keeps_the_specificity_of_a_threshold():
    training = training_for(0, True)
    training = replace(training, original=replace(training.original, threshold=0.9))
    features, labels, _ = world(1, True)
    heads = repair("ensemble", training).heads
    before, after = (one.answers(features)[0] for one in (training.original, heads))
    assert after[labels == 0].mean() == pytest.approx(before[labels == 0].mean(), abs=0.04)
    assert after[labels == 1].mean() > before[labels == 1].mean() + 0.15


def test_where_val_has_a_confounder_experts_must_gain_on_the_images_that_break_its_pattern():
    training = training_for(0, True)
    right = np.argsort(-training.original_margins)[:50]  # on which nothing can gain
    assert repair("auto", replace(training, exceptions=(np.isin(training.rows, right),))).method == "none"
