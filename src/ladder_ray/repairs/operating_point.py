"""Keeping the classifier's class priors and operating point, which a new head would otherwise move."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Bools, Floats, centre_within
from ladder_ray.core.heads import Heads, losses
from ladder_ray.core.settings import Held
from ladder_ray.repairs.training_set import FittedHead, TrainingSet

_LARGEST_LOGIT = 30.0  # beyond it a probability rounds to 1
_MOST_FOR_PRIORS = 5000  # images to estimate one number from
_CHANCE = 1.92  # a log-likelihood ratio that chance stays under 19 times in 20
_SOFTNESS = 0.3  # the width of the sigmoid that smooths a count of answers, in standard deviations of the margins


def class_priors(training: TrainingSet) -> Floats:
    """Return the logits that give a class-balanced head the priors that the classifier has. -> (classes that occur,)

    A classifier may have learnt the classes' shares, or have been trained to ignore them. Its priors are taken to be
    val's shares to a power from 0 to 1: the lowest that explains its logits on val about as well as any.
    """
    shares = training.log_prior - training.log_prior.mean()
    if training.equal_priors:
        return np.zeros(len(shares))
    rows = training.rows[:: -(-len(training.rows) // _MOST_FOR_PRIORS)]
    logits, labels = training.original.logits(training.features[rows]), training.class_indices[rows]
    logits = logits[:, np.unique(training.labels)]

    def loss(power: float) -> float:
        def at(scale: float) -> float:
            return float(losses(np.exp(scale) * (logits - power * shares) + shares, labels).mean())

        return float(minimize_scalar(at, bounds=(-5, 3), options={"xatol": 0.05}).fun)

    fits = {power: loss(power) for power in (0, 0.5, 1)}
    return np.asarray(next(power for power in fits if fits[power] <= min(fits.values()) + _CHANCE / len(rows)) * shares)


def with_the_same_answers(fitted: FittedHead, training: TrainingSet) -> FittedHead:
    """With two classes and no threshold, shift the bias until each is answered as often as before, out of fold.

    With `equal_priors`, shift it until both are equally accurate instead. Under an offset, a fit takes its bias from
    the few images that break the pattern, whereas this uses all of them.
    """
    if fitted.heads.bias.shape[1] != 2 or training.original.threshold is not None:
        return fitted
    labels, signs = training.labels, 2 * training.labels - 1
    before, answered = fitted.held_out, training.original.answers(training.features)[0].mean()
    softness = _SOFTNESS * centre_within(before, labels).std() + 1e-6
    reach, answered = np.abs(before).max() + _LARGEST_LOGIT * softness, np.clip(answered, 1e-9, 1 - 1e-9)

    def gap(shift: float) -> float:
        second = expit((signs * before + shift) / softness)
        if training.equal_priors:
            return float(second[labels == 1].mean() + second[labels == 0].mean() - 1)
        return float(second.mean() - answered)

    shift = brentq(gap, -reach, reach)
    heads = replace(fitted.heads, bias=fitted.heads.bias + np.array([0, shift], fitted.heads.bias.dtype))
    return replace(fitted, heads=heads, held_out=before + signs * shift)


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
