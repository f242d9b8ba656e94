"""Logit adjustment, the default repair: one head, trained with an offset on its logits that is dropped at inference.

The head has no reason to learn what the offset already explains. An offset of log p(class) gives class-balanced
retraining (Menon et al., 2021), and one of log p(class | attributes) gives a head that ignores the attributes.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.model_selection import PredefinedSplit

from ladder_ray.core.arrays import Floats, Ints, centre_within
from ladder_ray.core.heads import Heads, losses, margins
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset
from ladder_ray.repairs.scoring import balancing_weights
from ladder_ray.repairs.training_set import FittedHead, TrainingSet, keep_original

# How strongly to adjust (see `_best_strength`), and how the head is then finished. The values were chosen by trial.
_STEP, _STRENGTHS, _MIN_STRENGTH = 0.25, (0.5, 0.75, 1.0, 1.1, 1.2), 0.1  # the step down, the steps up, the floor
_MAX_RELIANCE = 0.08  # the strength rises while the margins correlate more than this with the attributes
_FULL_SAVING = 0.3  # the share of the loss that adjusting must save, or the strength is cut in proportion
_LIGHT_L2, _LIGHT_L2_BELOW = 0.3, 0.5  # a lighter penalty is tried below this strength; above, it relearns the shortcut
_SOFTNESS = 0.3  # the width of the sigmoid that smooths accuracy, in standard deviations of the margins


class _HeldOut(NamedTuple):
    margins: Floats
    losses: Floats
    offset_losses: Floats  # the losses with the offset, which are what the fit minimises


def class_balanced(training: TrainingSet, fitter: Fitter) -> FittedHead:
    folds, offset = _CrossValidation(training, fitter), training.offset(0)
    heads, held_out = folds.final(offset, folds.held_out(offset), try_light=True)
    account = "The head was retrained on val, with every class weighing alike."
    return FittedHead("class-balanced", heads, held_out, account)


def adjusted(training: TrainingSet, fitter: Fitter) -> FittedHead:
    if not training.attribute_values:
        return keep_original(training, "no slice with a verified name gave an attribute to adjust for")
    folds = _CrossValidation(training, fitter)
    held_out = cache(lambda strength: folds.held_out(training.offset(strength)))
    strength = _best_strength(training, held_out)
    try_light = strength < _LIGHT_L2_BELOW
    heads, out_of_fold = folds.final(training.offset(strength), held_out(strength), try_light=try_light)
    gains = "nothing" if strength >= 1 else "less"
    account = f"The head was retrained on val to gain {gains} from the attributes below (strength {strength:g})."
    fitted = FittedHead("adjusted", heads, out_of_fold, account, tuple(training.attribute_values))
    return _equalise_classes(fitted, training.labels)


def _equalise_classes(fitted: FittedHead, labels: Ints) -> FittedHead:
    """With two classes, shift the bias until both are equally accurate out of fold."""
    if fitted.heads.bias.shape[1] != 2:
        return fitted
    # Under an offset, the fit takes its bias from the few images that break the pattern. This uses all of them.
    before, signs = fitted.held_out, 2 * labels - 1
    softness, reach = _SOFTNESS * centre_within(before, labels).std() + 1e-6, np.abs(before).max() + 1

    def gap(shift: float) -> float:
        right = expit((before + signs * shift) / softness)
        return float(right[labels == 1].mean() - right[labels == 0].mean())

    shift = brentq(gap, -reach, reach)
    heads = replace(fitted.heads, bias=fitted.heads.bias + np.array([0, shift], fitted.heads.bias.dtype))
    return replace(fitted, heads=heads, held_out=before + signs * shift)


def _best_strength(training: TrainingSet, held_out: Callable[[float], _HeldOut]) -> float:
    """Choose the offset's strength by the out-of-fold loss, weighted as if the attributes were independent of class."""
    weights = balancing_weights(training, every_class=True)

    def loss(strength: float) -> float:
        return float(weights @ held_out(strength).losses)

    unadjusted, strength = loss(0), 1.0
    while strength > _STEP and loss(strength - _STEP) < loss(strength):
        strength -= _STEP
    saved = 1 - loss(strength) / max(unadjusted, 1e-12)
    # The weights are capped, so the loss misses the rarest groups, where a head may still rely on the shortcut.
    for stronger in (one for one in _STRENGTHS if one <= 1 or saved >= _FULL_SAVING):
        if stronger > strength and training.attribute_reliance(held_out(strength).margins) > _MAX_RELIANCE:
            strength = stronger
    # An attribute that causes little of the loss may be a legitimate sign of its class, as water is of a fish.
    return strength if saved >= _FULL_SAVING else max(round(strength * saved / _FULL_SAVING, 1), _MIN_STRENGTH)


class _CrossValidation:
    """Keeps a head for each fold. Each warm-starts only from itself, so it never learns from its held-out rows."""

    def __init__(self, training: TrainingSet, fitter: Fitter) -> None:
        self._training, self._fitter, self._heads = training, fitter, dict[int, Floats]()

    def held_out(self, offset: Offset, l2_scale: float = 1) -> _HeldOut:
        training, fitter = self._training, self._fitter
        found = _HeldOut(*np.empty((3, len(training.labels))))
        for fold, (inside, out) in enumerate(PredefinedSplit(training.folds).split()):
            self._heads[fold] = fitter.fit(inside, offset=offset, start=self._heads.get(fold), l2_scale=l2_scale)
            heads = fitter.heads(self._heads[fold])
            for rows in (out[at] for at in heads.batches(len(out))):
                logits, labels = heads.logits(training.features[rows]), training.labels[rows]
                found.margins[rows], found.losses[rows] = margins(logits, labels), losses(logits, labels)
                found.offset_losses[rows] = losses(logits[:, fitter.classes] + offset.of(rows), fitter.labels[rows])
        return found

    def final(self, offset: Offset, usual: _HeldOut, *, try_light: bool) -> tuple[Heads, Floats]:
        """Return the head fitted to all rows and its out-of-fold margins, with a lighter penalty if it is better."""
        light = self.held_out(offset, _LIGHT_L2) if try_light and self._fitter.from_scratch else usual
        l2_scale, best = (_LIGHT_L2, light) if light.offset_losses.sum() < usual.offset_losses.sum() else (1, usual)
        start = np.mean(list(self._heads.values()), axis=0)
        head = self._fitter.fit(self._training.rows, offset=offset, start=start, l2_scale=l2_scale)
        return self._fitter.heads(head), best.margins
