"""Linear heads over the classifier's features: the original one, and whatever a repair makes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from ladder_ray.core.arrays import Floats, Ints, rows_by


@dataclass(frozen=True)
class Heads:
    """H heads and a router that gives each image to one of them. A plain classifier is the case H = 1."""

    weight: Floats  # (H, classes, features)
    bias: Floats  # (H, classes)
    router_weight: Floats  # (H, features)
    router_bias: Floats  # (H,)

    @classmethod
    def single(cls, weight: Floats, bias: Floats) -> Self:
        return cls(weight[None], bias[None], np.zeros((1, weight.shape[1]), weight.dtype), np.zeros(1, weight.dtype))

    def route(self, features: Floats) -> Ints:
        """H* = argmax_H s_H(X), section 2.3 of LADDER. (n, features) -> (n,)"""
        return np.asarray(np.argmax(features @ self.router_weight.T + self.router_bias, axis=1))

    def logits(self, features: Floats) -> Floats:
        """(n, features) -> (n, classes)"""
        logits = np.empty((len(features), self.bias.shape[1]))
        route = self.route(features)
        for rows in rows_by(route):
            head = route[rows[0]]
            logits[rows] = features[rows] @ self.weight[head].T + self.bias[head]
        return logits

    def probabilities(self, features: Floats) -> Floats:
        return np.asarray(softmax(self.logits(features), axis=1))


def margins(logits: Floats, labels: Ints) -> Floats:
    """The true class's logit less its best rival's: negative where the answer is wrong. (n, classes) -> (n,)"""
    rows = np.arange(len(labels))
    rivals = logits.copy()
    rivals[rows, labels] = -np.inf
    return np.asarray(logits[rows, labels] - rivals.max(axis=1))
