import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.discover.sampling import enriched_sample, sampling_weights, uniform_sample


@given(st.lists(st.integers(0, 6)), st.integers(0, 60), st.sets(st.integers(0, 6)))
def test_a_sample_is_as_large_as_asked_and_repeats_no_row(labels, size, favoured):
    rows = uniform_sample(np.array(labels, int), size, np.random.default_rng(0), np.array(list(favoured), int))
    assert len(set(rows)) == len(rows) == min(size, len(labels))


@given(st.integers(0, 1000), st.integers(4, 300))
def test_an_enriched_sample_stands_for_each_whole_class(seed, size):
    rng, labels = np.random.default_rng(seed), np.arange(200) % 2
    margins = rng.normal(size=200)
    sampled = np.isin(np.arange(200), enriched_sample(labels, margins, size))
    weights = sampling_weights(labels, margins, sampled)
    np.testing.assert_allclose(np.bincount(labels, weights), [100, 100])
    assert (weights[np.argmin(margins)], weights[~sampled].sum()) == (1, 0)
