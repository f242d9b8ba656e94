"""One head, trained with an offset on its logits that is dropped at inference.

Whatever the offset already explains, the head has no reason to learn. With the classes' log frequencies that gives
class-balanced retraining (Menon et al., 2021). With log p(class | attributes) it gives a head that ignores them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from ladder_ray.core.arrays import Floats, Ints, centre_within
from ladder_ray.core.heads import Heads, losses, margins
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset
from ladder_ray.repairs.scoring import balancing_weights
from ladder_ray.repairs.training_set import FittedHead, TrainingSet, keep_original

_STEP, _STRENGTHS = 0.25, (0.5, 0.75, 1.0, 1.1, 1.2)
_FULL_SAVING = 0.3  # of the loss
_LEAST_LEAN = 0.08
_LIGHTER = 0.3  # times the usual penalty
_SOFTNESS = 0.3  # of the margins' spread


class _HeldOut(NamedTuple):
    margins: Floats
    losses: Floats
    misfits: Floats  # the losses with the offset, which are what the fit minimises


def class_balanced(training: TrainingSet, fitter: Fitter) -> FittedHead:
    folds, offset = _Folds(training, fitter), training.offset(0)
    heads, held_out = folds.final(offset, folds.held_out(offset), may_lighten=True)
    return FittedHead(
        "class-balanced", heads, held_out, "The head was retrained on val, with every class weighing alike."
    )


def adjusted(training: TrainingSet, fitter: Fitter) -> FittedHead:
    if not training.measures:
        return keep_original(training, "no slice with a verified name gave an attribute to adjust for")
    folds = _Folds(training, fitter)
    held_out = cache(lambda strength: folds.held_out(training.offset(strength)))
    strength = _best_strength(training, held_out)
    # Under a lighter penalty, a head learns a strong shortcut again.
    heads, out_of_fold = folds.final(training.offset(strength), held_out(strength), may_lighten=strength < 0.5)
    gains = "nothing" if strength >= 1 else "less"
    account = f"The head was retrained on val to gain {gains} from the attributes below (strength {strength:g})."
    return _levelled(FittedHead("adjusted", heads, out_of_fold, account, tuple(training.measures)), training.labels)


def _levelled(attempt: FittedHead, labels: Ints) -> FittedHead:
    """Of two classes, with the bias at which they do alike out of fold.

    Under an offset, the fit takes its bias from the few images that break the pattern. This takes it from all of them.
    """
    if attempt.heads.bias.shape[1] != 2:
        return attempt
    before, signs = attempt.held_out, 2 * labels - 1
    softness, reach = _SOFTNESS * centre_within(before, labels).std() + 1e-6, np.abs(before).max() + 1

    def gap(shift: float) -> float:
        right = expit((before + signs * shift) / softness)
        return float(right[labels == 1].mean() - right[labels == 0].mean())

    shift = brentq(gap, -reach, reach)
    heads = replace(attempt.heads, bias=attempt.heads.bias + np.array([0, shift], attempt.heads.bias.dtype))
    return replace(attempt, heads=heads, held_out=before + signs * shift)


def _best_strength(training: TrainingSet, held_out: Callable[[float], _HeldOut]) -> float:
    """By the loss out of fold, weighted as if the attributes told nothing about the class."""
    weights = balancing_weights(training, every_class=True)

    def loss(strength: float) -> float:
        return float(weights @ held_out(strength).losses)

    unadjusted, strength = loss(0), 1.0
    while strength > _STEP and loss(strength - _STEP) < loss(strength):
        strength -= _STEP
    saved = 1 - loss(strength) / max(unadjusted, 1e-12)
    # The weights are capped, so the loss is blind to the rarest groups, where a head may still lean on the shortcut.
    for stronger in (one for one in _STRENGTHS if one <= 1 or saved >= _FULL_SAVING):
        if stronger > strength and training.lean(held_out(strength).margins) > _LEAST_LEAN:
            strength = stronger
    # An attribute that is behind little of the loss may as well be a fair sign of its class, as water is of a fish.
    return strength if saved >= _FULL_SAVING else max(round(strength * saved / _FULL_SAVING, 1), 0.1)


class _Folds:
    """A head for each fold, which starts from its own last one, and so never learns of the rows that judge it."""

    def __init__(self, training: TrainingSet, fitter: Fitter) -> None:
        self._training, self._fitter, self._heads = training, fitter, dict[int, Floats]()

    def held_out(self, offset: Offset, l2_scale: float = 1) -> _HeldOut:
        training, fitter = self._training, self._fitter
        found = _HeldOut(*np.empty((3, len(training.labels))))
        for fold in np.unique(training.folds).tolist():
            inside, out = np.flatnonzero(training.folds != fold), np.flatnonzero(training.folds == fold)
            self._heads[fold] = fitter.fit(inside, offset=offset, start=self._heads.get(fold), l2_scale=l2_scale)
            heads = fitter.heads(self._heads[fold])
            for rows in (out[at] for at in heads.batches(len(out))):
                logits, labels = heads.logits(training.features[rows]), training.labels[rows]
                found.margins[rows], found.losses[rows] = margins(logits, labels), losses(logits, labels)
                found.misfits[rows] = losses(logits[:, fitter.classes] + offset.of(rows), fitter.labels[rows])
        return found

    def final(self, offset: Offset, usual: _HeldOut, *, may_lighten: bool) -> tuple[Heads, Floats]:
        """The head of all the rows and its margins out of fold, under a lighter penalty if that fits better."""
        light = self.held_out(offset, _LIGHTER) if may_lighten and self._fitter.afresh else usual
        l2_scale, best = (_LIGHTER, light) if light.misfits.sum() < usual.misfits.sum() else (1, usual)
        start = np.mean(list(self._heads.values()), axis=0)
        head = self._fitter.fit(self._training.rows, offset=offset, start=start, l2_scale=l2_scale)
        return self._fitter.heads(head), best.margins
