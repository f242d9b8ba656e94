import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from ladder_ray.core.statistics import (
    association_p,
    auroc,
    class_aurocs,
    excess_errors_p,
    images_to_decide,
    mean_auroc,
    paired_interval,
    proportion,
)

counts = st.integers(0, 40)


@given(counts, counts.filter(bool))
def test_the_interval_is_clopper_and_pearsons(misses, hits):
    expected = stats.binomtest(hits, hits + misses).proportion_ci()
    assert proportion(np.repeat([True, False], [hits, misses])).interval == pytest.approx(expected, abs=1e-8)


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    hits = np.arange(60) < 45
    copied = proportion(np.repeat(hits, 4), np.repeat(np.arange(60), 4))
    assert copied.interval == pytest.approx(proportion(hits).interval, abs=0.01)


@given(counts, counts, counts, counts.filter(bool))
def test_one_class_gives_fishers_exact_test(a, b, c, d):
    members, errors = np.repeat([1, 1, 0, 0], [a, b, c, d]) > 0, np.repeat([1, 0, 1, 0], [a, b, c, d]) > 0
    expected = stats.fisher_exact([[a, b], [c, d]], alternative="greater").pvalue
    assert excess_errors_p(members, errors, np.zeros(len(members), int)) == pytest.approx(expected, abs=1e-9)


def test_a_slice_that_only_favours_a_hard_class_is_not_weak():
    labels = np.repeat([0, 1], 400)
    members = np.concatenate([np.arange(400) < 320, np.arange(400) < 80])
    errors = np.concatenate([np.arange(400) % 2 == 0, np.arange(400) % 20 == 0])
    assert excess_errors_p(members, errors, 0 * labels) < 1e-6
    assert excess_errors_p(members, errors, labels) > 0.4


def test_the_permutation_test_agrees_with_the_exact_one():
    rng = np.random.default_rng(1)
    labels, members = rng.integers(0, 3, 300), rng.random(300) < 0.3
    errors = rng.random(300) < np.where(members, 0.25, 0.15)
    drawn = np.median([association_p(members, errors, labels, None, 0.001, rng) for _ in range(30)])
    assert drawn == pytest.approx(excess_errors_p(members, errors, labels), rel=0.25)


@given(st.integers(0, 1000))
def test_a_weighted_auroc_is_scikit_learns(seed):
    rng, labels = np.random.default_rng(seed), np.arange(30) % 3
    scores, weights = rng.integers(5, size=(30, 2)).astype(float), rng.random(30) + 0.1
    expected = [
        [roc_auc_score(labels == one, column, sample_weight=weights) for column in scores.T] for one in range(3)
    ]
    np.testing.assert_allclose(class_aurocs(scores, labels, weights), expected)


def test_fifteen_fixed_against_nine_broken_may_be_chance_and_in_few_groups_so_may_forty():
    def interval(fixed, groups=None):
        return paired_interval(np.repeat([1.0, -1.0, 0.0], [fixed, 9, 591 - fixed]), groups)

    assert interval(15)[0] < 0 < 6 / 600 < interval(15)[1]
    assert interval(40, np.arange(600) // 20)[0] < 0 < interval(40)[0]


def test_the_paired_interval_covers_the_true_change():
    draws = np.random.default_rng(0).choice([1.0, -1.0, 0.0], (1000, 200), p=[0.05, 0.02, 0.93])
    assert 0.93 < np.mean([low <= 0.03 <= high for low, high in (paired_interval(one, None) for one in draws)]) < 0.98


@pytest.mark.parametrize(("right", "size"), [(9, 10), (5, 5), (7, 10), (85, 100)])
def test_that_many_more_images_decide_a_check_and_half_as_many_do_not(right, size):
    def decided(total):
        low, high = binomtest(round(total * right / size), total).proportion_ci()
        return low >= 0.8 or high < 0.8

    more = images_to_decide(proportion(np.arange(size) < right), 0.8)
    assert (decided(round(1.1 * (size + more))), decided(size + more // 2)) == (True, False)


def test_images_in_groups_need_more_and_an_accuracy_at_the_bar_has_no_number():
    hits = np.arange(40) < 36
    assert images_to_decide(proportion(hits, np.arange(40) // 4), 0.8) > 2 * images_to_decide(proportion(hits), 0.8)
    assert images_to_decide(proportion(np.arange(10) < 8), 0.8) is None
    assert images_to_decide(proportion(hits[:0]), 0.8) == 17


@given(st.integers(0, 1000))
def test_the_mean_auroc_is_scikit_learns_despite_ties_and_absent_classes(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.integers(6, size=(40, 5)) / 5, rng.choice([0, 2, 3], 40)
    expected = np.mean([roc_auc_score(labels == label, scores[:, label]) for label in set(labels)])
    assert mean_auroc(scores, labels) == pytest.approx(expected)


def test_an_aurocs_interval_covers_by_patient_and_would_not_by_image():
    rng, truth, covered = np.random.default_rng(0), scipy.stats.norm.cdf(1 / np.sqrt(2)), []
    groups = np.arange(400) // 4
    positive = groups < 25
    for _ in range(300):
        scores = positive + 0.9**0.5 * rng.normal(size=100)[groups] + 0.1**0.5 * rng.normal(size=400)
        found = [auroc(positive, scores, one) for one in (groups, None)]
        covered.append([one.interval[0] <= truth <= one.interval[1] for one in found])
    by_patient, by_image = np.mean(covered, axis=0)
    assert found[0].value == pytest.approx(roc_auc_score(positive, scores))
    assert by_image < 0.8 < 0.93 < by_patient < 0.99


def test_a_perfect_auroc_of_few_images_is_not_sure():
    positive = np.arange(100) < 3
    assert auroc(positive, 1.0 * positive).interval == pytest.approx((0.025 ** (1 / 3), 1))
    assert auroc(positive[:3], np.zeros(3)) is None


def test_with_groups_a_plain_association_reaches_a_level_that_no_count_of_draws_would():
    rng, groups = np.random.default_rng(0), np.arange(600) // 2
    labels = groups % 2 == 0
    marked = labels ^ (rng.random(300) < 0.05)[groups]
    assert association_p(marked, labels, 0 * groups, groups, 1e-9, rng) <= 1e-9


@given(st.integers(0, 1000))
def test_a_p_value_below_the_draws_is_never_under_the_exact_one(seed):
    rng = np.random.default_rng(seed)
    labels, members = rng.integers(0, 3, 900), rng.random(900) < rng.uniform(0.1, 0.9)
    errors = rng.random(900) < np.where(members, rng.uniform(0.7, 1), rng.uniform(0, 0.2))
    assert excess_errors_p(members, errors, labels) <= association_p(members, errors, labels, None, 0.01, rng) < 2e-4
