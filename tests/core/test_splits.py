import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.splits import cut, folds, random_keys

rows = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1, max_size=80).map(np.array)


def keys(labels, seed):
    return random_keys(np.array(list(map(str, range(len(labels)))), object), seed, "test")


@given(rows, st.floats(0, 0.9), st.integers(0, 99))
def test_a_group_is_never_parted(table, share, seed):
    labels, groups = table.T
    for sides in (
        cut(labels, groups, share, keys(labels, seed)),
        folds(labels, groups, 5, np.random.default_rng(seed)),
    ):
        assert all(len(set(sides[groups == group])) == 1 for group in groups)


@given(rows, st.floats(0, 0.9), st.integers(0, 99))
def test_each_class_is_cut_to_within_one_image(table, share, seed):
    labels = table[:, 0]
    marked = cut(labels, None, share, keys(labels, seed))
    assert np.abs(np.bincount(labels, marked) - share * np.bincount(labels)).max() <= 1 + 1e-9


@given(rows, st.integers(0, 99), st.integers(0, 3))
def test_a_corrected_label_moves_at_most_one_image_of_each_class(table, seed, label):
    labels = table[:, 0]
    corrected = np.concatenate([[label], labels[1:]])
    moved = cut(labels, None, 0.5, keys(labels, seed)) != cut(corrected, None, 0.5, keys(labels, seed))
    assert np.bincount(labels[1:], moved[1:], 1).max() <= 1


def test_large_groups_are_no_likelier_to_be_marked():
    groups = np.concatenate([np.arange(2000), 2000 + np.arange(20_000) // 10])
    marked = cut(0 * groups, groups, 0.3, keys(groups, 0))
    assert abs(marked[:2000].mean() - marked[2000:].mean()) < 0.05
