import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ladder_ray.monitoring.diversity import varied


@given(st.integers(1, 80), st.integers(0, 100))
def test_every_image_is_listed_once_and_the_scores_never_rise(count, seed):
    rng = np.random.default_rng(seed)
    order, scores = varied(relevance := rng.random(count), rng.normal(size=(count, 3)))
    assert sorted(order) == list(range(count))
    assert (np.diff(scores) <= 0).all()
    assert (scores <= relevance[order]).all()


def test_the_frames_of_one_burst_do_not_fill_the_top():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(300, 32))
    embeddings[:100] = embeddings[0] + rng.normal(0, 0.05, (100, 32))
    first = varied(np.repeat([0.99, 0.9, 0.1], 100), embeddings)[0][:50]
    assert (first < 100).sum() <= 2
    assert (first < 200).all()
