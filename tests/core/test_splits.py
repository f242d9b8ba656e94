import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.core.splits import cut, folds

rows = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1, max_size=80).map(np.array)


@given(rows, st.floats(0, 0.9), st.integers(0, 99))
def test_a_group_is_never_parted(table, share, seed):
    labels, groups = table.T
    for sides in (
        cut(labels, groups, share, np.random.default_rng(seed)),
        folds(labels, groups, 5, np.random.default_rng(seed)),
    ):
        assert all(len(set(sides[groups == group])) == 1 for group in groups)


@given(rows, st.floats(0, 0.9), st.integers(0, 99))
def test_each_class_is_cut_to_within_one_image(table, share, seed):
    labels = table[:, 0]
    marked = cut(labels, None, share, np.random.default_rng(seed))
    assert np.abs(np.bincount(labels, marked) - share * np.bincount(labels)).max() <= 1 + 1e-9
