"""Logit adjustment: one head, trained with an offset on its logits that is dropped at inference.

The head has no reason to learn what the offset already explains. An offset of log p(class) gives class-balanced
retraining (Menon et al., 2021), and one of log p(class | attributes) gives a head that ignores the attributes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import PredefinedSplit

from ladder_ray.core.arrays import Floats, Ints
from ladder_ray.core.heads import Heads, losses, margins
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset
from ladder_ray.repairs.operating_point import class_priors, with_the_same_odds
from ladder_ray.repairs.training_set import FittedHead, TrainingSet, keep_original

_STRENGTHS = (0.5, 0.75, 1.0, 1.1, 1.2, 1.5)  # past 1, since an attribute measured with noise is adjusted too little
_MAX_RELIANCE = 0.08  # the strength rises while the margins correlate more than this with the attributes; by trial
_LIGHT_L2 = 0.3  # a lighter penalty, which is not tried with an attribute since it relearns the shortcut; by trial


def _with_priors(fitter: Fitter, head: Floats, priors: Floats | float) -> Heads:
    return fitter.heads(np.column_stack([head[:, :-1], head[:, -1] + priors]))


class _HeldOut(NamedTuple):
    margins: Floats
    losses: Floats
    offset_losses: Floats  # the losses with the offset, which are what the fit minimises


def class_balanced(training: TrainingSet, fitter: Fitter) -> FittedHead:
    account = "The head was retrained on val, with every class weighing alike."
    return CrossValidation(training, fitter).final("class-balanced", account, 0, _penalties(fitter))


def refit(training: TrainingSet, fitter: Fitter) -> FittedHead:
    folds = CrossValidation(training, fitter, class_priors(training))
    return with_the_same_odds(folds.final("refit", "The head was retrained on val.", 0, _penalties(fitter)), training)


def _penalties(fitter: Fitter) -> tuple[float, ...]:
    return (1, _LIGHT_L2) if fitter.from_scratch else (1,)


def refit_if_promising(training: TrainingSet, fitter: Fitter) -> FittedHead:
    """With very many classes a fit takes minutes, so it is only made if a trial gains on one fold."""
    if fitter.from_scratch:
        return refit(training, fitter)
    inside, out = next(PredefinedSplit(training.folds).split())
    heads = _with_priors(fitter, fitter.trial(inside, training.offset(0)), class_priors(training))
    found = training.margins(heads, out)
    if training.judge.take(out).gain(found, training.original_margins[out]).value > 0:
        return refit(training, fitter)
    return keep_original(training, "the head of the method refit did no better on held-out images")


def adjusted(training: TrainingSet, fitter: Fitter) -> FittedHead:
    if not training.adjusted_for:
        return keep_original(training, "no cause both gives a class away and misleads, and repair.forbid names none")
    folds = CrossValidation(training, fitter, class_priors(training))
    strength = _best_strength(training, cache(lambda strength: folds.held_out(training.offset(strength))))
    gains = "nothing" if strength >= 1 else "less"
    account = f"The head was retrained on val to gain {gains} from the attributes below (strength {strength:g})."
    names = tuple(attribute.name for attribute in training.adjusted_for)
    return with_the_same_odds(replace(folds.final("adjusted", account, strength, (1,)), attributes=names), training)


def _best_strength(training: TrainingSet, held_out: Callable[[float], _HeldOut]) -> float:
    """Choose the offset's strength by the out-of-fold loss, weighted as if the attributes were independent of class."""
    weights, labels = training.judge.weights, training.class_indices
    weights = weights / np.bincount(labels, weights)[labels]
    strength = 1.0 if training.forbids else _STRENGTHS[0]
    for stronger in (one for one in _STRENGTHS if one > strength):
        now = held_out(strength)
        # The weights are capped, so the loss misses the rarest groups, where a head may still rely on the shortcut.
        relies = training.attribute_reliance(now.margins) > _MAX_RELIANCE
        if not relies and weights @ held_out(stronger).losses >= weights @ now.losses:
            break
        strength = stronger
    return strength


class CrossValidation:
    """Keeps a head for each fold. Each warm-starts only from itself, so it never learns from its held-out rows."""

    def __init__(self, training: TrainingSet, fitter: Fitter, priors: Floats | float = 0.0) -> None:
        """`priors` are logits that each head gets back at inference, one for each class that occurs."""
        self._training, self._fitter, self._heads, self._priors = training, fitter, dict[int, Floats](), priors

    def held_out(self, offset: Offset, l2_scale: float = 1) -> _HeldOut:
        training, fitter = self._training, self._fitter
        found = np.empty((len(training.labels), 3))
        for fold, (inside, out) in enumerate(PredefinedSplit(training.folds).split()):
            self._heads[fold] = fitter.fit(inside, offset=offset, start=self._heads.get(fold), l2_scale=l2_scale)
            heads = _with_priors(fitter, self._heads[fold], self._priors)
            found[out] = training.apply(partial(self._scores, heads, offset), out)
        return _HeldOut(*found.T)

    def _scores(self, heads: Heads, offset: Offset, features: Floats, rows: Ints) -> Floats:
        logits, labels = heads.logits(features), self._fitter.labels[rows]
        plain = logits[:, self._fitter.classes] - self._priors
        margin = margins(logits, self._training.labels[rows])
        return np.column_stack([margin, losses(plain, labels), losses(plain + offset.of(rows), labels)])

    def final(self, method: str, account: str, strength: float, l2_scales: Sequence[float]) -> FittedHead:
        """Fit a head to all rows, with the penalty that does best out of fold."""
        offset = self._training.offset(strength)
        tried = {scale: self.held_out(offset, scale) for scale in l2_scales}
        l2_scale = min(tried, key=lambda scale: tried[scale].offset_losses.sum())
        start = np.mean(list(self._heads.values()), axis=0)
        head = self._fitter.fit(self._training.rows, offset=offset, start=start, l2_scale=l2_scale)
        heads = _with_priors(self._fitter, head, self._priors)
        return FittedHead(method, heads, tried[l2_scale].margins, account, strength=strength, l2_scale=l2_scale)
