"""Fitting new heads to the classifier's stored features."""

from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, chunks
from ladder_ray.core.heads import Heads
from ladder_ray.core.share import WHOLE, Share
from ladder_ray.repairs.heads.regression import Offset, Regression

_PRIOR_VARIANCE = 5.0  # of a logit. It sets the L2 penalty alike for features of any width and scale
_MAX_CLASSES_FROM_SCRATCH = 100  # with more, a capped sample has too few images of each to learn it again


class Fitter:
    """Fits heads to standardised inputs: the features centred, divided by one scale, and followed by a 1 for the bias.

    A fitted head is (classes, features + 1), over the classes that have examples. Other classes keep their original
    rows. The penalty then pulls towards the original head instead of zero, so that old and new rows stay on one scale.
    It does the same when there are very many classes.
    """

    def __init__(self, features: Floats, labels: Ints, original: Heads, share: Share = WHOLE) -> None:
        """`features` are those of the `share`'s rows."""
        self.classes, self.labels = np.unique(labels, return_inverse=True)
        self._original, self._mean = original, share.sum(features.sum(axis=0, dtype=np.float64)) / len(labels)
        self.inputs, squares = np.ones((len(features), features.shape[1] + 1), np.float32), np.zeros(features.shape[1])
        for at in chunks(len(features), 4096):
            self.inputs[at, :-1] = centred = features[at] - self._mean
            squares += (centred**2).sum(axis=0)
        self._scale = float(np.sqrt(share.sum(squares) / len(labels)).mean()) or 1.0
        self.inputs[:, :-1] /= self._scale
        weight, bias = original.weight[0, self.classes], original.bias[0, self.classes]
        head = np.column_stack([weight * self._scale, bias + weight @ self._mean])
        self._shared = head.mean(axis=0)  # a softmax ignores it, but an absent class would not
        self.penalty = features.shape[1] / _PRIOR_VARIANCE
        self.from_scratch = original.bias.shape[1] == len(self.classes) <= _MAX_CLASSES_FROM_SCRATCH
        self.centre = (head - self._shared) * (not self.from_scratch)
        self._share = share

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self.inputs, self.labels, self._share)

    def fit(
        self,
        rows: Ints,
        *,
        offset: Offset | None = None,
        anchor: Floats | None = None,
        start: Floats | None = None,
        l2_scale: float = 1,
    ) -> Floats:
        """Fit a head to `rows`. The L2 penalty, times `l2_scale`, pulls it towards `anchor`, by default `centre`."""
        anchor = self.centre if anchor is None else anchor
        return self._regression.fit(rows, offset, l2_scale * self.penalty, anchor, start)

    def trial(self, rows: Ints, offset: Offset) -> Floats:
        """The first few steps of a fit."""
        return self._regression.fit(rows, offset, self.penalty, self.centre, None, trial=True)

    def heads(self, head: Floats) -> Heads:
        """Convert a fitted head to one over the classifier's own features and all of its classes."""
        weight, bias = self._original.weight[0].copy(), self._original.bias[0].copy()
        weight[self.classes], bias[self.classes] = self._on_features(head + self._shared)
        return Heads.single(weight, bias)

    def _on_features(self, linear: Floats) -> tuple[Floats, Floats]:
        """The weight and the bias that do to the features what these do to the inputs. (k, features + 1)"""
        weight = linear[:, :-1] / self._scale
        return weight, linear[:, -1] - weight @ self._mean
