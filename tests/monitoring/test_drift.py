import numpy as np

from ladder_ray.monitoring.drift import Columns, bursts, novel, shift_p_values


def test_traffic_that_comes_in_groups_as_the_reference_does_is_seldom_called_drifted():
    rng = np.random.default_rng(0)

    def patients(count, shift=0):
        values = np.repeat(rng.normal(size=(count, 6)), 5, axis=0) + rng.normal(0, 0.2, (5 * count, 6))
        return Columns.of(values + shift, None, rng)

    groups = np.repeat(np.arange(100), 5)
    alarms = [shift_p_values(patients(100), patients(40), groups, 0.05, rng).min() <= 0.05 for _ in range(100)]
    assert np.mean(alarms) <= 0.1
    shifted = shift_p_values(patients(100), patients(40, np.eye(6)[2]), groups, 0.05, rng)
    assert np.flatnonzero(shifted <= 0.05).tolist() == [2]


def test_named_groups_of_very_unequal_sizes_are_seldom_called_drifted():
    rng = np.random.default_rng(0)

    def clips(count, longest, shift=0):
        groups = np.repeat(np.arange(count), np.geomspace(1, longest, count).astype(int))
        return Columns.of(rng.normal(size=(count, 6))[groups] + shift, groups, rng)

    assert (
        np.mean([shift_p_values(clips(300, 4), clips(30, 200), None, 0.05, rng).min() <= 0.05 for _ in range(100)])
        <= 0.1
    )
    assert shift_p_values(clips(300, 4), clips(30, 200, 2), None, 0.05, rng).min() <= 0.05


def test_the_frames_of_a_slow_pan_are_one_burst_and_other_images_are_not():
    rng = np.random.default_rng(0)
    reference, alone = rng.normal(size=(2, 400, 16))
    pan = rng.normal(size=16) + np.cumsum(rng.normal(0, 0.1, (200, 16)), axis=0)
    found = bursts(reference, np.arange(400) % 5, np.vstack([alone, pan]))
    assert (len(set(found[:400])), len(set(found[400:]))) == (400, 1)


def test_images_that_only_the_pixels_show_to_be_strange_are_novel():
    rng, fold = np.random.default_rng(0), np.arange(600) % 5
    features, measures = rng.normal(size=(600, 32)), rng.normal(size=(600, 4))
    measures[560:, 1] -= 6
    usual, new = novel(features[:500], fold[:500], features[500:], fold[500:], measures)
    assert usual.mean() == 0.02
    assert new[:60].mean() < 0.1 < 0.9 < new[60:].mean()
