from types import SimpleNamespace

import numpy as np
import pytest

from ladder_ray.auditing.repair import Problem
from ladder_ray.core.arrays import unit
from ladder_ray.core.settings import Settings
from ladder_ray.monitoring.label_quality import SecondOpinion


def with_a_shortcut(noise, classes=2, count=2000):
    """The shortcut is plainer than the class, and a twentieth of the images break it."""
    rng = np.random.default_rng(0)
    true, (breaks, flipped) = rng.integers(classes, size=count), rng.random((2, count)) < [[0.05], [noise]]
    x = rng.normal(size=(count, 40))
    x[np.arange(count), true] += 5
    x[np.arange(count), 20 + (true + breaks) % classes] += 8
    return x, (true + flipped * rng.integers(1, classes, count)) % classes, breaks, flipped


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("noise", [0, 0.03, 0.15])
def test_it_finds_how_many_labels_are_wrong_and_spares_the_images_that_break_a_shortcut(noise, classes):
    x, labels, breaks, flipped = with_a_shortcut(noise, classes)
    fold = np.arange(len(x)) % 5
    opinion = SecondOpinion.fit(x, labels, 2 * labels + (breaks | flipped), fold, (5, classes))
    doubted = opinion.doubts(x, labels, fold)[1] > 0
    assert opinion.noise == pytest.approx(flipped.mean(), abs=0.01)
    assert (doubted & flipped).sum() >= 0.9 * flipped.sum()
    assert doubted[breaks & ~flipped].mean() < 0.15


def doubted_among(x, labels):
    fold = np.arange(len(x)) // 2 % 5
    return SecondOpinion.fit(x, labels, labels, fold, (5, 2)).doubts(x, labels, fold)[1] > 0


@pytest.mark.parametrize("apart", [6, 40])
@pytest.mark.parametrize("wrong", [1, 20, 150])
def test_plainly_wrong_labels_are_all_doubted(wrong, apart):
    for rng in map(np.random.default_rng, range(4)):
        true, flipped = np.arange(1000) % 2, rng.permutation(1000) < wrong
        assert (
            doubted_among(apart * np.eye(2, 64)[true] + rng.normal(size=(1000, 64)), true ^ flipped) == flipped
        ).all()


def test_the_hard_positives_of_a_rare_class_are_not_doubted():
    shares = []
    for rng in map(np.random.default_rng, range(12)):
        labels = 1 * (rng.random(3000) < 0.02)
        x = rng.normal(size=(3000, 16)) + 2 * np.outer(labels, np.eye(16)[0])
        shares.append(doubted_among(unit(x), labels)[labels == 1].mean())
    assert np.mean(shares) < 0.01


@pytest.mark.parametrize(("evidence", "noise"), [("encoder", 0.05), ("encoder", 0), ("features", 0.05), (None, 0.05)])
def test_a_repair_goes_without_wrong_labels_but_not_without_those_that_break_a_pattern(evidence, noise):
    rng, truth = np.random.default_rng(0), np.arange(1000) % 2
    marked, flipped = (truth == 1) & (rng.random(1000) < 0.9), rng.random(1000) < noise
    by_name = 0.02 * np.eye(2)[truth] + 0.0025 * rng.normal(size=(1000, 2))
    cause = SimpleNamespace(mark=None, evidence=evidence)
    task = SimpleNamespace(
        halves=SimpleNamespace(sampled=2 * np.arange(1000)),
        sample=SimpleNamespace(
            embeddings=np.c_[by_name, marked], examples=SimpleNamespace(labels=truth ^ flipped, groups=None)
        ),
    )
    discovery = SimpleNamespace(causes=[cause], by_name=by_name)
    rows = Problem(None, None, None, None, task, discovery, Settings()).doubted
    assert len(set(rows) ^ set(2 * np.flatnonzero(flipped & (evidence == "encoder")))) <= 3
