"""The routed ensemble: a shared head, and for each cause an expert that is shrunk towards it.

    logits(x) = shared(x) + sum_k gate_k(x) (expert_k(x) - shared(x))

A gate is the chance, judged from the features alone, that an image has the cause's attribute. Once the gates are fixed,
the logits are linear in the heads. So one softmax regression fits them all, and its L2 penalty does the shrinking.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.heads import Heads
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.repairs.heads.adjusted import CrossValidation
from ladder_ray.repairs.heads.fitter import Fitter
from ladder_ray.repairs.heads.regression import Offset, Regression, principal_axes
from ladder_ray.repairs.operating_point import class_priors, with_the_same_odds
from ladder_ray.repairs.training_set import FittedHead, Speciality, TrainingSet

# How far an expert may stray. At 2, the experts together are as free as the shared head. Each side of an attribute that
# gives a class away has few images of some class, and a free expert would learn those by heart.
_FREEDOM, _FREEDOM_AT_A_SHORTCUT = 2.0, 0.5


def specialities_of(training: TrainingSet) -> list[Speciality]:
    """Those that have enough images on both sides."""
    least, count = THRESHOLDS.min_members, len(training.labels)
    return [speciality for speciality in training.specialities if least <= speciality.members.sum() <= count - least]


def with_experts(training: TrainingSet, single: FittedHead) -> FittedHead:
    """Fit the ensemble with the offset and the penalty that were chosen for a `single` head."""
    specialities = specialities_of(training)
    folds = CrossValidation(training, _ExpertFitter(training, specialities), class_priors(training))
    causes = ", ".join(speciality.cause for speciality in specialities)
    account = f"{single.account} It has an expert for each of these causes, in the order of the heads: {causes}."
    fitted = folds.final("ensemble", account, single.strength, (single.l2_scale,))
    return with_the_same_odds(replace(fitted, attributes=single.attributes), training)


class _ExpertFitter(Fitter):
    """Its inputs are the shared head's and then each expert's, with the 1 for the bias last.

    An expert sees only the principal axes, which hold nearly all that the penalty would let it use. Its inputs are
    multiplied by its gate less the gate's mean, so that it cannot do the shared head's work.
    """

    def __init__(self, training: TrainingSet, specialities: Sequence[Speciality]) -> None:
        super().__init__(training.features, training.labels, training.original, training.share)
        shared, count = self.inputs, len(self.labels)
        self._gates = np.stack([self._gate(speciality.members) for speciality in specialities])
        opened = expit(shared @ self._gates.T)
        self._usual = self._share.sum(opened.sum(axis=0)) / count
        self._basis = np.vstack([principal_axes(shared, count, self._share)[0], np.eye(1, shared.shape[1])[:, ::-1]])
        freedom = [_FREEDOM_AT_A_SHORTCUT if speciality.gives_class_away else _FREEDOM for speciality in specialities]
        self._freedom = np.array(freedom) / np.sqrt(len(freedom))
        along, weights = shared @ self._basis.T.astype(np.float32), (opened - self._usual) * self._freedom
        experts = [along * weight[:, None].astype(np.float32) for weight in weights.T]
        self.inputs = np.hstack([shared[:, :-1], *experts, shared[:, -1:]])
        self.centre = np.insert(self.centre, [-1] * (len(experts) * len(self._basis)), 0, axis=1)

    def _gate(self, members: Bools) -> Floats:
        """A logistic regression that weighs both sides alike. -> (features + 1,)"""
        sides = members.astype(int)
        balance, zero = Offset.constant(np.log(np.bincount(sides)), len(sides)), np.zeros((2, self.inputs.shape[1]))
        outside, inside = Regression(self.inputs, sides, self._share).fit(
            np.arange(len(sides)), balance, self.penalty, zero, None
        )
        return np.asarray(inside - outside)

    def heads(self, head: Floats) -> Heads:
        width = self._basis.shape[1] - 1
        parts = np.split(head[:, width:-1], len(self._gates), axis=1)
        changes = np.stack([freedom * part @ self._basis for freedom, part in zip(self._freedom, parts, strict=True)])
        shared = np.column_stack([head[:, :width], head[:, -1]]) - np.tensordot(self._usual, changes, 1)
        each = list(map(super().heads, [shared, *(shared + changes)]))
        weight, bias = np.concatenate([one.weight for one in each]), np.concatenate([one.bias for one in each])
        router_weight, router_bias = self._on_features(np.pad(self._gates, ((1, 0), (0, 0))))
        return Heads(weight, bias, router_weight.astype(weight.dtype), router_bias.astype(bias.dtype), soft=True)
