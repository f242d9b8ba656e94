import numpy as np

from ladder_ray.monitoring.drift import novel, shift_p_values


def test_traffic_that_comes_in_groups_as_the_reference_does_is_seldom_called_drifted():
    rng = np.random.default_rng(0)

    def patients(count):
        return np.repeat(rng.normal(size=(count, 6)), 5, axis=0) + rng.normal(0, 0.2, (5 * count, 6))

    groups = np.repeat(np.arange(100), 5)
    assert (
        np.mean([shift_p_values(patients(100), patients(40), groups, 0.05, rng).min() <= 0.05 for _ in range(100)])
        <= 0.1
    )
    shifted = shift_p_values(patients(100), patients(40) + np.eye(6)[2], groups, 0.05, rng)
    assert np.flatnonzero(shifted <= 0.05).tolist() == [2]


def test_images_that_only_the_pixels_show_to_be_strange_are_novel():
    rng, fold = np.random.default_rng(0), np.arange(600) % 5
    features, measures = rng.normal(size=(600, 32)), rng.normal(size=(600, 4))
    measures[560:, 1] -= 6
    usual, new = novel(features[:500], fold[:500], features[500:], fold[500:], measures)
    assert usual.mean() == 0.02
    assert new[:60].mean() < 0.1 < 0.9 < new[60:].mean()
