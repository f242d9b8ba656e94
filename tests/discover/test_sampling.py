import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.discover.sampling import classes_with_most_errors, uniform_sample


@given(st.lists(st.integers(0, 6)), st.integers(0, 60), st.sets(st.integers(0, 6)))
def test_a_sample_is_as_large_as_asked_and_repeats_no_row(labels, size, favoured):
    rows = uniform_sample(np.array(labels, int), size, np.random.default_rng(0), np.array(list(favoured), int))
    assert len(set(rows)) == len(rows) == min(size, len(labels))


def test_where_no_class_could_be_searched_those_with_most_errors_can():
    labels = np.repeat(np.arange(100), 200)
    errors = np.arange(len(labels)) % 200 < labels
    favoured = classes_with_most_errors(labels, errors, 400, 20)
    counts = np.bincount(labels[uniform_sample(labels, 400, np.random.default_rng(0), favoured)])
    assert counts.tolist() == [2] * 95 + [42] * 5
    assert not len(classes_with_most_errors(labels, errors, 2000, 20))
    assert classes_with_most_errors(labels, errors, 1999, 20)[0] == 99
