from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from ladder_ray.core.heads import Heads


@given(st.integers(0, 1000), st.floats(0.05, 0.95), st.sampled_from([1, 1000]))
def test_a_threshold_moves_the_answers_and_the_margins_but_not_the_probabilities(seed, threshold, scale):
    rng = np.random.default_rng(seed)
    weight, bias, x = rng.normal(size=(2, 3)), rng.normal(size=2), scale * rng.normal(size=(20, 3))
    labels, probabilities = rng.integers(2, size=20), softmax(x @ weight.T + bias, axis=1)
    found = replace(Heads.single(weight, bias), threshold=threshold).predict(x, labels)
    np.testing.assert_array_equal(found.labels, probabilities[:, 1] > threshold)
    np.testing.assert_allclose(found.confidences, probabilities[np.arange(20), found.labels])
    np.testing.assert_array_equal(found.margins > 0, found.labels == labels)


def test_without_labels_there_are_no_margins():
    assert np.isnan(Heads.single(np.eye(3), np.zeros(3)).predict(np.eye(3)).margins).all()
