"""Linear heads over the classifier's features: the original one, and whatever a repair makes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints, chunks, rows_by

_MAX_LOGITS = 2**21  # held at once, which is 16 MB


class Predictions(NamedTuple):
    """A head's answers. All are (n,)."""

    labels: Ints
    confidences: Floats  # the probability of that label
    margins: Floats  # NaN where the true class was not given

    @classmethod
    def empty(cls, count: int) -> "Predictions":
        return cls(np.full(count, -1, np.int32), np.full(count, np.nan), np.full(count, np.nan))

    @classmethod
    def gathered(cls, count: int, batches: Sequence[Ints], parts: Sequence["Predictions"]) -> "Predictions":
        """Put each part at its batch's rows."""
        found = cls.empty(count)
        for rows, part in zip(batches, parts, strict=True):
            found.labels[rows], found.confidences[rows], found.margins[rows] = part
        return found

    def take(self, rows: Ints) -> "Predictions":
        return Predictions(self.labels[rows], self.confidences[rows], self.margins[rows])


@dataclass(frozen=True)
class Heads:
    """H heads and a router. A plain classifier is the case H = 1.

    A hard router gives each image to one head. With a `soft` one, head 0 is shared and the others are experts. Each
    moves the shared logits towards its own, as far as the sigmoid of its router's score.
    """

    weight: Floats  # (H, classes, features)
    bias: Floats  # (H, classes)
    router_weight: Floats  # (H, features)
    router_bias: Floats  # (H,)
    threshold: float | None = None  # with two classes, the second is predicted if its probability is over this
    soft: bool = False

    @classmethod
    def single(cls, weight: Floats, bias: Floats) -> Self:
        return cls(weight[None], bias[None], np.zeros((1, weight.shape[1]), weight.dtype), np.zeros(1, weight.dtype))

    @classmethod
    def of_layer(cls, weight: Floats, bias: Floats, output: int | None, threshold: float | None) -> Self:
        """Wrap a model's last layer, or a single `output` of it. A sigmoid is a softmax over 0 and the logit."""
        if output is None:
            return replace(cls.single(weight, bias), threshold=threshold)
        pair = (np.stack([np.zeros_like(values[output]), values[output]]) for values in (weight, bias))
        return replace(cls.single(*pair), threshold=threshold or 0.5)

    @property
    def cutoff(self) -> float:
        """The threshold as a logit."""
        return 0.0 if self.threshold is None else float(scipy.special.logit(self.threshold))

    def route(self, features: Floats) -> Ints:
        """Choose each image's head, H* = argmax_H s_H(X) (LADDER, section 2.3, scenario 2.2). (n, features) -> (n,)

        A soft router scores the shared head 0, so this is the expert with the most say, if that is over a half.
        """
        return np.asarray(np.argmax(self._router_scores(features), axis=1))

    def _router_scores(self, features: Floats) -> Floats:
        return np.asarray(features @ self.router_weight.T + self.router_bias)

    def leanings(self, features: Floats) -> Floats:
        """Return probabilities that are even at the threshold, so that the highest is the answer. -> (n, classes)"""
        return np.asarray(scipy.special.softmax(self.logits(features).astype(np.float64), axis=1))

    def logits(self, features: Floats) -> Floats:
        """Return logits, shifted by any threshold so that the highest is predicted. (n, features) -> (n, classes)"""
        logits = self._blended(features) if self.soft else self._routed(features)
        logits[:, -1] -= self.cutoff
        return logits

    def _blended(self, features: Floats) -> Floats:
        shared, gates = features @ self.weight[0].T + self.bias[0], scipy.special.expit(self._router_scores(features))
        logits = shared.astype(np.float64)
        for expert in range(1, len(self.bias)):
            logits += gates[:, [expert]] * (features @ self.weight[expert].T + self.bias[expert] - shared)
        return np.asarray(logits)

    def _routed(self, features: Floats) -> Floats:
        logits = np.empty((len(features), self.bias.shape[1]))
        route = self.route(features)
        for rows in rows_by(route):
            head, at = route[rows[0]], slice(None) if len(rows) == len(route) else rows  # which spares a copy
            logits[at] = features[at] @ self.weight[head].T + self.bias[head]
        return logits

    def batches(self, count: int) -> Iterator[slice]:
        """Split `count` rows into batches whose logits take little memory, however many classes there are."""
        return chunks(count, max(1, _MAX_LOGITS // self.bias.shape[1]))

    def margins_and_errors(self, features: Floats, labels: Ints) -> tuple[Floats, Bools]:
        """Return each image's margin, and whether it is misclassified. (n, features), (n,) -> (n,), (n,)"""
        found = self.predict(features, labels)
        return found.margins, found.labels != labels

    def predict(self, features: Floats, labels: Ints | None = None) -> Predictions:
        """Answer any number of images, with their margins if their true `labels` are given. (n, features), (n,)"""
        found = Predictions.empty(len(features))
        for at in self.batches(len(features)):
            logits = self.logits(features[at])
            found.labels[at] = answers = logits.argmax(axis=1)
            if labels is not None:
                found.margins[at] = margins(logits, labels[at])
            logits[:, -1] += self.cutoff
            logits -= logits.max(axis=1, keepdims=True)
            found.confidences[at] = np.exp(logits, out=logits)[np.arange(len(logits)), answers] / logits.sum(axis=1)
        return found

    def answers(self, features: Floats) -> tuple[Ints, Floats]:
        """Return the predicted classes and the class probabilities. (n, features) -> (n,), (n, classes)"""
        logits = self.logits(features)
        labels = logits.argmax(axis=1)
        logits[:, -1] += self.cutoff
        return labels, np.asarray(scipy.special.softmax(logits, axis=1))


def logit_margin(confidences: Floats, positive: Bools, threshold: float | None) -> Floats:
    """Return how far each prediction is past the threshold, in logits. `positive` marks the second class. All (n,)"""
    cutoff = scipy.special.logit(threshold or 0.5)
    return np.asarray(scipy.special.logit(confidences) - np.where(positive, cutoff, -cutoff))


def losses(logits: Floats, labels: Ints) -> Floats:
    """Each image's cross-entropy. (n, classes) -> (n,)"""
    return np.asarray(-scipy.special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels])


def margins(logits: Floats, labels: Ints) -> Floats:
    """Return the true class's logit minus the highest other, which is negative for an error. (n, classes) -> (n,)"""
    rows = np.arange(len(labels))
    others = logits.copy()
    others[rows, labels] = -np.inf
    return np.asarray(logits[rows, labels] - others.max(axis=1))
