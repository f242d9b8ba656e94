"""Giving a repaired binary classifier a new threshold, since a repair moves its probabilities."""

from dataclasses import replace

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import Held
from ladder_ray.repairs.training_set import FittedHead, TrainingSet

_LARGEST_LOGIT = 30.0  # beyond it a probability rounds to 1


def at_the_same_operating_point(fitted: FittedHead, training: TrainingSet) -> FittedHead:
    """Recalibrate the head and set its threshold on out-of-fold scores, since training scores are too optimistic."""
    if training.original.threshold is None or fitted.method == "none":
        return fitted
    positive, predicted = training.labels == 1, training.original.answers(training.features)[0] == 1
    scores = np.where(positive, fitted.held_out, -fitted.held_out)
    slope, intercept = platt_scaling(scores, positive)
    scores = slope * scores + intercept
    scaled = replace(fitted.heads, weight=slope * fitted.heads.weight, bias=slope * fitted.heads.bias + [0, intercept])
    heads = with_threshold(scaled, scores, positive, predicted, training.hold)
    return replace(fitted, heads=heads, held_out=np.where(positive, scores - heads.cutoff, heads.cutoff - scores))


def platt_scaling(scores: Floats, positive: Bools) -> tuple[float, float]:
    """Return the slope and intercept that turn (n,) scores into log-odds at val's prevalence, which balancing lost."""
    model = LogisticRegression().fit(scores[:, None], positive)
    slope, intercept = float(model.coef_[0, 0]), float(model.intercept_[0])
    return (slope, intercept) if slope > 0 else (1.0, 0.0)


def with_threshold(heads: Heads, scores: Floats, positive: Bools, predicted: Bools, hold: Held) -> Heads:
    """Set the threshold that calls as many images of the held class positive as the original `predicted`. All (n,)"""
    held = positive == (hold == "sensitivity")
    if not held.any():
        return replace(heads, threshold=0.5)
    ordered = np.sort(scores[held])[::-1]
    padded = np.concatenate([[ordered[0] + 1], ordered, [ordered[-1] - 1]])
    cutoff = padded[predicted[held].sum() :][:2].mean()
    return replace(heads, threshold=float(expit(np.clip(cutoff, -_LARGEST_LOGIT, _LARGEST_LOGIT))))
