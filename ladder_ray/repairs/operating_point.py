"""Keeping the classifier's class priors and operating point, which a new head would otherwise move."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.heads import Heads, losses
from ladder_ray.core.settings import Held
from ladder_ray.repairs.training_set import FittedHead, TrainingSet

_LARGEST_LOGIT = 30.0  # beyond it a probability rounds to 1
_MOST_FOR_PRIORS = 5000  # images to estimate one number from
_CHANCE = 1.92  # a log-likelihood ratio that chance stays under 19 times in 20


def class_priors(training: TrainingSet) -> Floats:
    """Return the logits that give a class-balanced head the priors that the classifier has. -> (classes that occur,)

    A classifier may have learnt the classes' shares, or have been trained to ignore them. Its priors are taken to be
    val's shares to a power from 0 to 1: the lowest that explains its logits on val about as well as any.
    """
    shares = training.log_prior - training.log_prior.mean()
    if training.equal_priors:
        return np.zeros(len(shares))
    rows = training.rows[:: -(-len(training.rows) // _MOST_FOR_PRIORS)]
    logits = training.apply(lambda features, _: training.original.logits(features), rows)
    logits, labels = logits[:, np.unique(training.labels)], training.class_indices[rows]

    def loss(power: float) -> float:
        def at(scale: float) -> float:
            return float(losses(np.exp(scale) * (logits - power * shares) + shares, labels).mean())

        return float(minimize_scalar(at, bounds=(-5, 3), options={"xatol": 0.05}).fun)

    fits = {power: loss(power) for power in (0, 0.5, 1)}
    return np.asarray(next(power for power in fits if fits[power] <= min(fits.values()) + _CHANCE / len(rows)) * shares)


def with_the_same_odds(fitted: FittedHead, training: TrainingSet) -> FittedHead:
    """With two classes and no threshold, set the bias so that the answer changes at the same true odds as before.

    A classifier that calls a rare class at odds of 1 to 9 goes on doing so. With `equal_priors` the odds are val's own.
    For a head that is adjusted for attributes, the images weigh as if those said nothing of the class.
    """
    if fitted.heads.bias.shape[1] != 2 or training.original.threshold is not None:
        return fitted
    positive, signs = training.labels == 1, 2 * training.labels - 1
    odds = float(np.diff(training.log_prior)[0]) if training.equal_priors else _odds_at_the_boundary(training)
    weights = None
    if fitted.attributes:
        # A leaning that the classes' shares do not explain is the shortcut's doing, and goes with it.
        shares = float(np.diff(training.log_prior)[0])
        odds = float(np.clip(odds + training.favour, min(shares, 0), max(shares, 0)))
        weights = training.weights(one_at_a_time=True)
        weights = weights * (np.bincount(positive) / np.bincount(positive, weights))[training.labels]
    slope, intercept = platt_scaling(signs * fitted.held_out, positive, weights)
    shift = (intercept - odds) / slope
    heads = replace(fitted.heads, bias=fitted.heads.bias + np.array([0, shift], fitted.heads.bias.dtype))
    return replace(fitted, heads=heads, held_out=fitted.held_out + signs * shift)


def _log_odds(margins: Floats, positive: Bools) -> Floats:
    """With two classes, turn each image's margin into the second class's log-odds, less any cutoff. All (n,)"""
    return np.where(positive, margins, -margins)


def _odds_at_the_boundary(training: TrainingSet) -> float:
    """Return the true log-odds of the second class where the classifier is undecided; 0 unless val shows otherwise."""
    positive = training.labels == 1
    scores = _log_odds(training.original_margins, positive)[:, None]
    free, even = (LogisticRegression(fit_intercept=one).fit(scores, positive) for one in (True, False))
    gain = np.diff([log_loss(positive, one.predict_proba(scores), normalize=False) for one in (free, even)])[0]
    return float(free.intercept_[0]) if gain > _CHANCE else 0.0


def at_the_same_operating_point(fitted: FittedHead, training: TrainingSet) -> FittedHead:
    """Recalibrate the head and set its threshold on out-of-fold scores, since training scores are too optimistic."""
    if training.original.threshold is None or fitted.method == "none":
        return fitted
    positive = training.labels == 1
    predicted = _log_odds(training.original_margins, positive) > 0
    scores = _log_odds(fitted.held_out, positive)
    slope, intercept = platt_scaling(scores, positive)
    scores = slope * scores + intercept
    scaled = replace(fitted.heads, weight=slope * fitted.heads.weight, bias=slope * fitted.heads.bias + [0, intercept])
    heads = with_threshold(scaled, scores, positive, predicted, training.hold)
    return replace(fitted, heads=heads, held_out=np.where(positive, scores - heads.cutoff, heads.cutoff - scores))


def platt_scaling(scores: Floats, positive: Bools, weights: Floats | None = None) -> tuple[float, float]:
    """Return the slope and intercept that turn (n,) scores into log-odds at val's prevalence, which balancing lost."""
    model = LogisticRegression().fit(scores[:, None], positive, weights)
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
