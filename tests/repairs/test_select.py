"""A planted world: one feature tells the class weakly, and another gives it away on nine images in ten."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import BaselineSettings, HeadSettings, RepairName
from ladder_ray.core.splits import folds
from ladder_ray.repairs.baselines.head import BaselineHead
from ladder_ray.repairs.baselines.methods import BASELINES
from ladder_ray.repairs.heads.balanced_sets import balanced_set
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.select import REPAIRS, repair
from ladder_ray.repairs.training_set import AttributeScores, FittedHead, Speciality, TrainingSet


def world(classes, agreement, seed, count=600):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), count)
    attribute = np.where(rng.random(len(labels)) < agreement, labels % 2, 1 - labels % 2)
    features = rng.normal(size=(len(labels), 16))
    features[np.arange(len(labels)), labels] += 2.2
    features[:, -1] += 6 * attribute
    return features, labels, attribute


def training_for(classes, agreement=0.9):
    fitted = LogisticRegression().fit(*world(classes, 0.995 if agreement > 0.5 else 0.5, 0)[:2])
    weight, bias = fitted.coef_, fitted.intercept_
    if classes == 2:
        weight, bias = np.vstack([-weight, weight]) / 2, np.append(-bias, bias) / 2
    features, labels, _ = world(classes, agreement, 1)
    place = AttributeScores("place", features[:, -1], np.eye(16)[-1], adjusted=True)
    attributes = (place, AttributeScores("its opposite", -place.scores, -place.weight))
    dealt, specialities = (
        folds(labels, None, 5, np.random.default_rng(0)),
        (Speciality("place", place.scores > 3, True),),
    )
    return TrainingSet(features, labels, None, dealt, Heads.single(weight, bias), attributes, specialities=specialities)


def worst_group(heads, classes):
    features, labels, attribute = world(classes, 0.5, 2)
    groups = 2 * labels + attribute
    return (np.bincount(groups, heads.logits(features).argmax(axis=1) == labels) / np.bincount(groups)).min()


def heads_by(method, training, baseline=None):
    """Whatever the judge says of them, since the original in their place would pass many a test."""
    repaired = repair(method, training, baseline, allow_worse=True)
    assert repaired.method == method
    return repaired.heads


def test_every_head_repair_in_the_settings_exists():
    assert set(get_args(RepairName)) - {"lora", "edited-lora"} == {"auto", *REPAIRS, *BASELINES}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("method", sorted({"auto", *REPAIRS} - {"class-balanced", "refit"}))
def test_a_repair_undoes_the_shortcut(method, classes):
    training = training_for(classes)
    repaired = repair(method, training)
    assert repaired.method == ("adjusted" if method == "auto" else method)
    assert len(repaired.heads.bias) == (2 if "ensemble" in method else 1)
    assert worst_group(repaired.heads, classes) > worst_group(training.original, classes) + 0.25
    assert worst_group(repaired.heads, classes) > worst_group(heads_by("class-balanced", training), classes)


def test_a_noisy_score_repairs_as_well_as_the_true_attribute():
    training, noise = training_for(2, agreement=0.95), np.random.default_rng(0).normal(size=1200)
    (first, _), truth = training.attributes, world(2, 0.95, 1)[2].astype(float)
    noisy, exact = (
        worst_group(repair("adjusted", replace(training, attributes=(one,))).heads, 2)
        for one in (replace(first, scores=first.scores + 3 * noise), replace(first, scores=truth, exact=True))
    )
    assert noisy > exact - 0.03 > 0.75


def test_a_witness_shows_the_exceptions_that_a_score_which_follows_the_class_misses():
    training, rng = training_for(2), np.random.default_rng(0)
    _, labels, attribute = world(2, 0.9, 1)
    scores = 3 * labels + 0.5 * attribute + rng.normal(size=1200)
    alone = AttributeScores("place", scores, None, adjusted=True)
    witnessed = replace(alone, witness=4 * attribute + rng.normal(size=1200))
    before, after = (replace(training, attributes=(place,)) for place in (alone, witnessed))
    exceptions = attribute != labels
    assert (before.surprise[0, exceptions] > 0).mean() < 0.3
    assert (after.surprise[0, exceptions] > 0).mean() > 0.6
    assert worst_group(heads_by("adjusted", after), 2) > worst_group(heads_by("adjusted", before), 2) + 0.05


@pytest.mark.parametrize("seed", range(4))
def test_two_shortcuts_get_full_strength_though_few_images_break_both(seed):
    def drawn(agreement):
        labels = np.arange(2000) % 2
        attributes = (rng.random((2, 2000)) < agreement) == labels
        return rng.normal(size=(2000, 3)) + np.column_stack([2.2 * labels, *(8 * attributes)]), labels, attributes

    rng, original = np.random.default_rng(seed), Heads.single(np.array([[0.0, 0, 0], [1, 1, 1]]), np.array([0, -9.0]))
    features, labels, _ = drawn(0.95)
    found = tuple(AttributeScores(f"attribute {at}", features[:, at], None, adjusted=True) for at in (1, 2))
    training = TrainingSet(features, labels, None, np.arange(2000) % 5, original, found)
    fitter = Fitter(features, labels, original)
    features, labels, attributes = drawn(0.5)
    chosen, full = (
        (heads.answers(features)[0] == labels)[(attributes != labels).all(axis=0)].mean()
        for heads in (
            repair("adjusted", training).heads,
            fitter.heads(fitter.fit(training.rows, offset=training.offset(1))),
        )
    )
    assert chosen > full - 0.03 > 0.5


def test_the_adjusted_head_levels_a_rare_class_up_to_its_usual_side():
    """A quarter of one side is of the rare class, and a fiftieth of the other."""
    rng = np.random.default_rng(0)
    side = rng.random(8000) < 0.5
    labels = (rng.random(8000) < np.where(side, 0.25, 0.02)).astype(int)
    features = np.c_[2 * labels + rng.normal(size=8000), 4 * side + rng.normal(size=8000), rng.normal(size=(8000, 4))]
    fitted = LogisticRegression().fit(features, labels)
    original = Heads.single(np.vstack([0 * fitted.coef_, fitted.coef_]), np.append(0, fitted.intercept_))
    attribute = AttributeScores("side", 1.0 * side, None, adjusted=True, exact=True)
    training = TrainingSet(features, labels, None, np.arange(8000) % 5, original, (attribute,))
    assert training.favour == pytest.approx(logit(labels.mean()) - logit(labels[side].mean()), abs=0.05)
    before, after = (heads.answers(features)[0] for heads in (original, heads_by("adjusted", training)))
    usual, unusual = (labels == 1) & side, (labels == 1) & ~side
    assert before[unusual].mean() < 0.3
    assert [after[usual].mean(), after[unusual].mean()] == pytest.approx([before[usual].mean()] * 2, abs=0.1)
    assert replace(training, original=replace(original, threshold=0.5)).favour == 0


def test_with_equal_priors_a_rare_class_does_as_well_as_a_common_one():
    whole, rows = training_for(2, agreement=0.5), np.arange(700)
    skewed = TrainingSet(
        whole.features[rows], whole.labels[rows], None, rows % 5, whole.original, (), equal_priors=True
    )
    right = heads_by("refit", skewed).answers(whole.features)[0] == whole.labels
    assert abs(right[:600].mean() - right[600:].mean()) < 0.04


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_refit_of_two_classes_keeps_the_sensitivity_to_a_rare_one(class_weight):
    rows = np.r_[:3000, 3000:3200]
    (features, labels), (val, val_labels) = ((one[rows] for one in world(2, 0.5, seed, 3000)[:2]) for seed in (0, 1))
    fitted = LogisticRegression(class_weight=class_weight).fit(features, labels)
    original = Heads.single(np.vstack([0 * fitted.coef_, fitted.coef_]), np.append(0, fitted.intercept_))
    heads = heads_by("refit", TrainingSet(val, val_labels, None, rows % 5, original, ()))
    before, after = (one.answers(val)[0][val_labels == 1].mean() for one in (original, heads))
    assert after == pytest.approx(before, abs=0.05)
    assert (before > 0.9) == bool(class_weight)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_refit_of_many_classes_keeps_the_priors_that_the_classifier_was_trained_with(class_weight):
    rows = np.r_[:3000, 3000:3300, 6000:6150]
    (features, labels), (val, val_labels) = ((one[rows] for one in world(3, 0.5, seed, 3000)[:2]) for seed in (0, 1))
    fitted = LogisticRegression(class_weight=class_weight).fit(features, labels)
    training = TrainingSet(val, val_labels, None, rows % 5, Heads.single(fitted.coef_, fitted.intercept_), ())
    answers = heads_by("refit", training).answers(val)[0]
    np.testing.assert_allclose(np.bincount(answers), np.bincount(fitted.predict(val)), rtol=0.2)


def test_with_two_shortcuts_the_judge_does_not_hang_on_the_few_images_that_break_both():
    training, rng = training_for(2), np.random.default_rng(0)
    breaks = rng.random((2, 1200)) < 0.1
    attributes = tuple(
        AttributeScores("", 1.0 * (training.labels ^ one), None, adjusted=True, exact=True) for one in breaks
    )
    training = replace(training, attributes=attributes)
    assert np.bincount([2, 1] @ breaks, training.judge.weights) == pytest.approx([0.25] * 4, abs=0.06)
    assert ((training.surprise > 0).any(axis=0) == breaks.any(axis=0)).all()


def test_auto_does_not_call_a_moved_threshold_a_gain():
    training = replace(training_for(2, agreement=0.5), attributes=())
    cautious = replace(training, original=replace(training.original, bias=training.original.bias + np.array([0, 4])))
    assert repair("auto", cautious).method == "none"
    assert repair("auto", replace(cautious, equal_priors=True)).method == "refit"


def test_auto_keeps_a_real_sign_of_the_class_unless_it_is_forbidden():
    training = training_for(2, agreement=0.5)
    sign = AttributeScores("sign", training.features[:, 1] - training.features[:, 0], None, adjusted=True)
    assert repair("auto", replace(training, attributes=(sign,))).method == "none"
    obeyed = repair("auto", replace(training, attributes=(replace(sign, forbidden=True),)))
    assert obeyed.method == "adjusted"
    assert (obeyed.heads.answers(training.features)[0] == training.labels).mean() < 0.8


def test_auto_keeps_a_head_that_nothing_beats():
    training = replace(training_for(2, agreement=0.5), attributes=())
    repaired = repair("auto", training)
    assert (repaired.method, set(repaired.considered)) == ("none", {"none", "refit"})
    assert repaired.heads is training.original


@pytest.mark.parametrize("method", sorted(set(REPAIRS) - {"class-balanced", "refit"}))
def test_a_method_with_no_hypothesis_keeps_the_original_and_says_why(method):
    repaired = repair(method, replace(training_for(2), attributes=(), specialities=()))
    assert repaired.method == "none"
    assert "kept: no " in repaired.account


def test_class_balanced_retraining_serves_a_rare_class():
    training = training_for(2, agreement=0.5)
    rows = np.arange(630)
    skewed = TrainingSet(training.features[rows], training.labels[rows], None, rows % 5, training.original, ())
    assert worst_group(heads_by("class-balanced", skewed), 2) > 0.8


def test_a_class_that_val_lacks_is_still_predicted():
    training = training_for(4, agreement=0.5)
    rows = np.flatnonzero(training.labels != 1)
    partial = TrainingSet(training.features[rows], training.labels[rows], None, rows % 5, training.original, ())
    assert worst_group(heads_by("class-balanced", partial), 4) > worst_group(training.original, 4) - 0.08


def test_weight_decay_draws_a_baselines_head_to_the_original_where_val_lacks_a_class():
    training = training_for(4, agreement=0.5)
    rows = np.flatnonzero(training.labels != 1)
    partial = TrainingSet(training.features[rows], training.labels[rows], None, rows % 2, training.original, ())
    baseline = BaselineHead("erm", BaselineSettings(), HeadSettings(weight_decay=100).descent, 0, 0 * rows)
    heads = heads_by("erm", partial, baseline)
    np.testing.assert_allclose(heads.weight, training.original.weight, atol=0.02)


def test_one_class_cannot_be_retrained():
    training = training_for(2)
    alone = TrainingSet(training.features[:50], training.labels[:50], None, np.arange(50) % 5, training.original, ())
    assert repair("class-balanced", alone).method == "none"


def test_the_balanced_set_is_each_classs_two_ends():
    scores, labels = np.array([5, 1, 3, 4, 2, 9, 8, 7]), np.array([0, 0, 0, 0, 0, 1, 1, 1])
    assert balanced_set(scores, labels, np.arange(8), 1).tolist() == [0, 1, 5, 7]
    assert balanced_set(scores, labels, np.arange(8), 2).tolist() == [0, 1, 3, 4, 5, 6, 7]


def test_the_fit_is_scikit_learns_softmax_regression():
    training = training_for(4)
    fitter = training.fitter()
    inputs = fitter.inputs[:, :-1]
    expected = LogisticRegression(C=1 / fitter.penalty, tol=1e-8).fit(inputs, training.labels).predict_proba(inputs)
    np.testing.assert_allclose(
        fitter.heads(fitter.fit(training.rows)).answers(training.features)[1], expected, atol=5e-3
    )


@pytest.mark.parametrize("agreement", [0.95, 1])
def test_auto_does_not_teach_a_fair_classifier_the_confounder_of_val(agreement):
    features, labels, attribute = world(2, agreement, 1)
    fair = replace(training_for(2, 0.5), features=features, attributes=())
    unwarned = repair("auto", fair)
    assert worst_group(unwarned.heads, 2) < worst_group(fair.original, 2) - 0.1
    assert repair("auto", replace(fair, exceptions=(attribute != labels,))).method == "none"


def test_a_named_method_that_does_clearly_worse_is_refused_unless_the_user_insists():
    training = training_for(2, agreement=0.5)

    def backwards(training, fitter):
        heads = replace(training.original, weight=-training.original.weight, bias=-training.original.bias)
        return FittedHead("erm", heads, -training.original_margins, "")

    refused = repair("erm", training, backwards)
    assert refused.heads is training.original
    assert "repair.allow_worse" in refused.refusal
    assert worst_group(heads_by("erm", training, backwards), 2) < 0.5
