"""A repair moves the probabilities, so a model that answers by a threshold gets a new one."""

from dataclasses import replace

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.heads import Heads
from ladder_ray.core.settings import Held
from ladder_ray.repairs.training_set import FittedHead, TrainingSet

_LARGEST_LOGIT = 30.0  # beyond it a probability rounds to 1


def at_the_same_operating_point(attempt: FittedHead, training: TrainingSet) -> FittedHead:
    """By its scores out of fold, since those on the images that it learnt from are too good."""
    if training.original.threshold is None or attempt.method == "none":
        return attempt
    positive, said = training.labels == 1, training.original.answers(training.features)[0] == 1
    scores = np.where(positive, attempt.held_out, -attempt.held_out)
    slope, level = platt(scores, positive)
    scores = slope * scores + level
    scaled = replace(attempt.heads, weight=slope * attempt.heads.weight, bias=slope * attempt.heads.bias + [0, level])
    heads = with_threshold(scaled, scores, positive, said, training.hold)
    return replace(attempt, heads=heads, held_out=np.where(positive, scores - heads.cutoff, heads.cutoff - scores))


def platt(scores: Floats, positive: Bools) -> tuple[float, float]:
    """The slope and level that make scores log-odds at val's own prevalence, which a balanced head has forgotten."""
    fitted = LogisticRegression().fit(scores[:, None], positive)
    slope, level = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    return (slope, level) if slope > 0 else (1.0, 0.0)


def with_threshold(heads: Heads, scores: Floats, positive: Bools, said: Bools, hold: Held) -> Heads:
    """The threshold at which the held class has as many images called positive as the original `said`. All (n,)"""
    held = positive == (hold == "sensitivity")
    if not held.any():
        return replace(heads, threshold=0.5)
    ordered = np.sort(scores[held])[::-1]
    padded = np.concatenate([[ordered[0] + 1], ordered, [ordered[-1] - 1]])
    cutoff = padded[said[held].sum() :][:2].mean()
    return replace(heads, threshold=float(expit(np.clip(cutoff, -_LARGEST_LOGIT, _LARGEST_LOGIT))))
