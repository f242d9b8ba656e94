"""Comparing repairs without true groups: accuracy out of fold, as if the attributes told nothing about the class.

Accuracy inside the slices would not do. Their members are picked by the classifier's own features, and many are
ordinary images of the class that a fair head finds hard, so that measure favours keeping the shortcut.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from ladder_ray.core.arrays import Floats, Ints, centre_within
from ladder_ray.repairs.training_set import Attribute, TrainingSet

_HEAVIEST = 50  # times the weight of an image whose attributes tell nothing
_TELLING = 0.75  # an area under the ROC curve


def balancing_weights(training: TrainingSet, *, every_class: bool = False) -> Floats:
    """1 / p(class | attributes), capped, and scaled so that the classes weigh alike. -> (n,), summing to 1"""
    labels, weights = training.places, np.exp(np.minimum(training.surprise, np.log(_HEAVIEST)))
    weights /= np.bincount(labels, weights)[labels]
    if training.original.threshold is not None and labels.any() and not every_class:  # all do alike on the held class
        weights[labels == (training.hold == "sensitivity")] = 0
    return np.asarray(weights / weights.sum())


def balanced_accuracy(training: TrainingSet, held_out: Floats) -> float:
    return float(balancing_weights(training) @ (held_out > 0))


def tells_its_class(cue: Attribute, labels: Ints) -> bool:
    """Whether the attribute, as the encoder or the pixels show it, sets its class apart, as a shortcut must.

    The sharpened measure cannot say, since it was drawn towards the classes.
    """
    assert cue.encoder_scores is not None
    seen = np.isfinite(cue.encoder_scores)
    inside = labels[seen] == cue.label
    if inside.all() or not inside.any():
        return False
    return bool(abs(roc_auc_score(inside, cue.encoder_scores[seen]) - 0.5) >= _TELLING - 0.5)


def lead(training: TrainingSet, first: Floats, second: Floats) -> float:
    """How far the first margins beat the second in balanced accuracy, in standard errors of the paired difference."""
    weights, gained = balancing_weights(training), (first > 0).astype(float) - (second > 0)
    noise = weights * centre_within(gained, training.labels)
    error = np.linalg.norm(noise if training.groups is None else np.bincount(training.groups, noise))
    return float(weights @ gained / max(error, 1e-12))
