from itertools import product

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.monitoring.differences import adjusted, sign_flip_p, unpaired_p


@given(st.lists(st.integers(-1, 1), max_size=60))
def test_without_groups_it_is_mcnemars_exact_test(gained):
    fixed, changed = gained.count(1), len(gained) - gained.count(0)
    expected = scipy.stats.binom.cdf(fixed, changed, 0.5), scipy.stats.binom.sf(fixed - 1, changed, 0.5)
    assert sign_flip_p(np.array(gained, int), None) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 6)), min_size=1, max_size=30))
def test_with_groups_it_counts_every_way_to_flip_them(rows):
    gained, groups = np.array(rows).T
    totals = np.array(list(product((-1, 1), repeat=7))) @ np.bincount(groups, gained, 7)
    assert sign_flip_p(gained, groups) == pytest.approx(
        ((totals <= gained.sum()).mean(), (totals >= gained.sum()).mean())
    )


def test_on_other_images_a_harder_mix_of_classes_is_no_loss_and_a_worse_model_is():
    rng, second, alone = np.random.default_rng(0), np.arange(4000) >= 2000, np.arange(4000)
    labels = (rng.random(4000) < np.where(second, 0.9, 0.1)).astype(int)
    chance = np.where(labels, 0.6, 0.95)
    assert unpaired_p(rng.random(4000) < chance, second, labels, alone)[0] > 0.05
    assert unpaired_p(rng.random(4000) < chance - 0.1 * second, second, labels, alone)[0] < 0.001


def test_on_other_images_copies_add_no_evidence():
    rng, second = np.random.default_rng(0), np.arange(200) >= 100
    right, labels = rng.random(200) < 0.8 - 0.1 * second, np.zeros(200, int)
    once = unpaired_p(right, second, labels, np.arange(200))[0]
    copied = unpaired_p(*(np.tile(one, 10) for one in (right, second, labels, np.arange(200))))[0]
    assert once / 2 < copied < once * 2


def test_neither_gains_nor_a_wide_search_change_the_q_value_of_a_named_loss():
    named = np.array([[0.01, 1], [0.6, 0.5]])
    many = np.vstack([named, np.tile([1, 1e-9], (500, 1))])
    assert adjusted(many, [False] * 2 + [True] * 500)[0, 0] == adjusted(named, [False] * 2)[0, 0] == pytest.approx(0.08)
