import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.discover.label_order import permutation

SIZES = st.sampled_from([(2, 200), (10, 400), (1000, 1300)])


def answers(classes, count, accuracy, rng):
    labels = rng.integers(classes, size=count)
    return labels, np.where(rng.random(count) < accuracy, labels, rng.integers(classes, size=count))


@given(SIZES, st.floats(0, 1), st.integers(0, 1000))
def test_a_classifier_that_is_only_bad_is_not_called_permuted(sizes, accuracy, seed):
    assert not permutation(*answers(*sizes, accuracy, np.random.default_rng(seed)))


@given(SIZES, st.integers(0, 1000))
def test_labels_that_are_off_by_one_are(sizes, seed):
    labels, predicted = answers(*sizes, 0.7, np.random.default_rng(seed))
    renamed = permutation((labels + 1) % sizes[0], predicted)
    assert np.mean([label == (other + 1) % sizes[0] for label, other in renamed.items()]) > 0.5


def test_a_threshold_that_calls_most_images_positive_is_not():
    labels = np.arange(2000) < 100
    assert not permutation(labels.astype(int), (labels | (np.arange(2000) % 10 < 7)).astype(int))


def test_ten_thousand_classes_take_little_memory():
    labels, predicted = answers(10_000, 50_000, 0.7, np.random.default_rng(0))
    tracemalloc.start()
    renamed = permutation((labels + 1) % 10_000, predicted)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(renamed) > 8000
    assert peak < 50e6
