"""Comparing repairs without true groups: out-of-fold accuracy, as if the attributes were independent of the class.

Accuracy inside the slices would favour keeping the shortcut. Their members are picked by the classifier's own features,
and many are ordinary images of the class that a fair head finds hard.
"""

import numpy as np

from ladder_ray.core.arrays import Floats, centre_within
from ladder_ray.repairs.training_set import TrainingSet

_MAX_WEIGHT = 50  # caps the weights, so that a few rare images cannot decide a comparison; chosen by trial


def balancing_weights(training: TrainingSet, *, every_class: bool = False) -> Floats:
    """Return 1 / p(class | attributes), capped and scaled so that the classes weigh the same. -> (n,), summing to 1"""
    labels, weights = training.class_indices, np.exp(np.minimum(training.surprise, np.log(_MAX_WEIGHT)))
    weights /= np.bincount(labels, weights)[labels]
    if training.original.threshold is not None and labels.any() and not every_class:  # heads tie on the held class
        weights[labels == (training.hold == "sensitivity")] = 0
    return np.asarray(weights / weights.sum())


def balanced_accuracy(training: TrainingSet, held_out: Floats) -> float:
    return float(balancing_weights(training) @ (held_out > 0))


def lead(training: TrainingSet, first: Floats, second: Floats) -> float:
    """Return by how many paired standard errors the first (n,) margins beat the second in balanced accuracy."""
    weights, gained = balancing_weights(training), (first > 0).astype(float) - (second > 0)
    noise = weights * centre_within(gained, training.labels)
    error = np.linalg.norm(noise if training.groups is None else np.bincount(training.groups, noise))
    return float(weights @ gained / max(error, 1e-12))
