import numpy as np
import pytest

from ladder_ray.core.statistics import Estimate, proportion
from ladder_ray.monitoring.accuracy import Judged, estimate_shift, pooled, prediction_powered


@pytest.mark.parametrize("informed", [True, False])
def test_a_few_labels_cover_the_truth_however_wrong_the_chances_are(informed):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(300):
        true = rng.beta(0.6, 0.2, 3000)
        right, chances = rng.random(3000) < true, true if informed else rng.random(3000) / 2
        low, high = prediction_powered(right[:60], chances[:60], chances).interval
        covered.append(low <= right.mean() <= high)
        widths.append((high - low) / np.ptp(proportion(right[:60]).interval))
    assert np.mean(covered) >= 0.94
    assert (np.mean(widths) < 0.8) == informed


def test_two_estimates_are_pooled_only_if_they_agree():
    one = Estimate(0.8, (0.7, 0.9))
    both = pooled(one, Estimate(0.7, (0.6, 0.8)))
    assert both.value == pytest.approx(0.75)
    assert np.ptp(both.interval) == pytest.approx(0.2 / np.sqrt(2), abs=0.01)
    assert pooled(one, Estimate(0.5, (0.4, 0.6))) is None


@pytest.mark.parametrize("classes", [5, 30, 100])
def test_a_shift_towards_the_hard_classes_is_followed_however_many_there_are(classes):
    rng, accuracy = np.random.default_rng(0), np.linspace(0.5, 1, classes)

    def images(count, shares):
        labels = rng.choice(classes, count, p=shares / shares.sum())
        right = rng.random(count) < accuracy[labels]
        logits = 3 * (rng.normal(size=(count, classes)) + 3 * np.eye(classes)[labels])
        return Judged(logits.__getitem__, np.where(right, labels, rng.integers(classes, size=count))), labels

    (known, labels), (new, true) = images(60 * classes, np.ones(classes)), images(1000, (1.01 - accuracy) ** 3)
    cells, none = (labels, np.arange(classes), np.zeros(classes, int)), np.zeros((len(labels), 0), bool)
    found = estimate_shift(known, new, cells, known.answers == labels, none, rng).accuracy
    assert found.value == pytest.approx((new.answers == true).mean(), abs=0.05)
