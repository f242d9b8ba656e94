"""The chance that each label is wrong, by a linear classifier that has not seen the image.

It is fitted twice. The first fit shows which labels are probably wrong. The second leaves those out, and gives a
cause's weak images more weight than the rest of their class, so that it does not share the classifier's shortcuts.
One fit cannot do both, since wrong labels look like errors and so gather among the weak images.

The first is a ridge regression, which wrong labels hardly sway. The second is a softmax regression, since least
squares cannot tell an unlikely class from an impossible one.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Floats, Ints, rows_by

_PENALTIES = (0.3, 1, 3, 10, 30)  # in units of the covariance's mean eigenvalue
_PRIOR_VARIANCE = 6  # of a logit, for the softmax regression; by trial
_MOST_FOR_SOFTMAX = 2.5e9  # rows x width x classes, beyond which it takes minutes, and the second fit is a ridge too
_FEWEST_IN_A_CELL = 10  # a smaller one weighs less than the others
_NOISE = (0.001, 0.3)  # the least and the greatest share of wrong labels that is allowed for
_Fit = Callable[[Floats, Floats, Floats, Ints, int], tuple[Floats, Floats, Floats]]


@dataclass(frozen=True)
class SecondOpinion:
    weights: Floats  # (folds, width, classes), each fitted to the images of the other folds
    biases: Floats  # (folds, classes)
    noise: float  # the share of the labels that seem wrong

    @classmethod
    def fit(cls, x: Floats, labels: Ints, cells: Ints, fold: Ints, shape: tuple[int, int]) -> Self:
        """`shape` is (folds, classes), and `cells` is from `cells_of`. (n, width), and 3 x (n,)"""
        first = cls._weighted(_ridge_by_fold, x, labels, _balanced(np.ones(len(x)), labels), fold, shape)
        trust = scipy.special.expit(-first.doubts(x, labels, fold)[1])
        # The square root goes halfway, since some of the weak images that are trusted have wrong labels all the same.
        shares = trust / np.sqrt(np.maximum(np.bincount(cells, trust), _FEWEST_IN_A_CELL))[cells]
        fit = _softmax_by_fold if x.size * shape[1] <= _MOST_FOR_SOFTMAX else _ridge_by_fold
        return cls._weighted(fit, x, labels, _balanced(shares / shares.mean(), labels), fold, shape)

    @classmethod
    def _weighted(cls, fit: _Fit, x: Floats, labels: Ints, shares: Floats, fold: Ints, shape: tuple[int, int]) -> Self:
        weights, biases, outputs = fit(x, np.eye(shape[1], dtype=x.dtype)[labels], shares, fold, shape[0])
        prior = np.log((np.bincount(labels, minlength=shape[1]) + 1e-3) / len(labels))
        scale, noise = _calibration(outputs, labels, prior)
        return cls(weights * scale, biases * scale + prior, noise)

    def doubts(self, x: Floats, labels: Ints, fold: Ints) -> tuple[Ints, Floats]:
        """Return each image's likeliest other class, and the log odds that its label is wrong."""
        logits, everyone = np.empty((len(x), self.biases.shape[1])), np.arange(len(x))
        for rows in rows_by(fold):
            logits[rows] = x[rows] @ self.weights[fold[rows[0]]] + self.biases[fold[rows[0]]]
        own, logits[everyone, labels] = logits[everyone, labels], -np.inf
        before = scipy.special.logit(self.noise) - np.log(logits.shape[1] - 1)
        return logits.argmax(axis=1), scipy.special.logsumexp(logits, axis=1) - own + before


def _balanced(shares: Floats, labels: Ints) -> Floats:
    """Give each class the same weight. The shares have a mean of 1."""
    return np.asarray(shares / np.maximum(np.bincount(labels, shares), _FEWEST_IN_A_CELL)[labels])


def _ridge_by_fold(x: Floats, targets: Floats, shares: Floats, fold: Ints, folds: int) -> tuple[Floats, Floats, Floats]:
    """Return each fold's weights and biases, and the held-out outputs, at the penalty whose outputs are closest."""
    weights = np.empty((len(_PENALTIES), folds, x.shape[1], targets.shape[1]), x.dtype)
    biases, outputs = np.empty_like(weights[:, :, 0]), np.empty((len(_PENALTIES), *targets.shape), x.dtype)
    for at in range(folds):
        own = (shares * (fold != at) / shares[fold != at].sum()).astype(x.dtype)
        centre, mean = own @ x, own @ targets
        rooted = (x - centre) * np.sqrt(own)[:, None]
        covariance, cross = rooted.T @ rooted, rooted.T @ ((targets - mean) * np.sqrt(own)[:, None])
        unit = np.eye(len(covariance), dtype=x.dtype) * max(np.trace(covariance) / len(covariance), 1e-12)
        weights[:, at] = [scipy.linalg.solve(covariance + one * unit, cross, assume_a="pos") for one in _PENALTIES]
        biases[:, at] = mean - centre @ weights[:, at]
        outputs[:, fold == at] = x[fold == at] @ weights[:, at] + biases[:, at, None]
    best = np.argmin([np.square(one - targets).sum(axis=1) @ shares for one in outputs])
    return weights[best], biases[best], outputs[best]


def _softmax_by_fold(
    x: Floats, targets: Floats, shares: Floats, fold: Ints, folds: int
) -> tuple[Floats, Floats, Floats]:
    """The same for a softmax regression. A class that a fit has not seen gets a logit of 0, which is the mean."""
    labels, centre, outputs = targets.argmax(axis=1), x.mean(axis=0), np.empty_like(targets)
    weights, biases = np.zeros((folds, x.shape[1], targets.shape[1]), x.dtype), np.zeros((folds, targets.shape[1]))
    model = LogisticRegression(C=_PRIOR_VARIANCE / max(float(x.var(axis=0).sum()), 1e-12), tol=1e-3)
    for at in range(folds):
        if len(seen := np.unique(labels[taught := fold != at])) > 1:
            # It warns of a fit that is unfinished or has tiny classes, which the calibration allows for.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                model.fit(x[taught] - centre, labels[taught], shares[taught] / shares[taught].mean())
            sides = np.array([-0.5, 0.5]) if len(seen) == 2 else 1  # two classes share one logit
            weights[at][:, seen] = model.coef_.T * sides
            biases[at, seen] = (model.intercept_ - model.coef_ @ centre) * sides
        outputs[~taught] = x[~taught] @ weights[at] + biases[at]
    return weights, biases, outputs


def _calibration(outputs: Floats, labels: Ints, prior: Floats) -> tuple[float, float]:
    """The scale of the outputs and the share of labels, wrong at random, under which the labels are likeliest."""

    def loss(logs: Floats) -> float:
        scale, noise = np.exp(logs)
        own = scipy.special.softmax(scale * outputs + prior, axis=1)[np.arange(len(labels)), labels]
        return float(-np.log((1 - noise) * own + noise * (1 - own) / (len(prior) - 1)).mean())

    found = scipy.optimize.minimize(
        loss, np.log([2 / max(float(outputs.std()), 2e-3), 0.03]), bounds=np.log([(0.1, 1000), _NOISE])
    )
    return float(np.exp(found.x[0])), float(np.exp(found.x[1]))
