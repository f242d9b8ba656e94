import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ladder_ray.core.statistics import association_p, excess_errors_p, proportion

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
    drawn = np.median([association_p(members, errors, labels, None, rng) for _ in range(30)])
    assert drawn == pytest.approx(excess_errors_p(members, errors, labels), rel=0.25)
