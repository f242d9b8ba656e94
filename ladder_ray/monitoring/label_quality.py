"""The chance that each label is wrong, by a linear classifier that has not seen the image.

It is fitted twice. The first fit shows which labels are probably wrong. The second leaves those out, and gives a
cause's weak images more weight than the rest of their class, so that it does not share the classifier's shortcuts.
One fit cannot do both, since wrong labels look like errors and so gather among the weak images.

The first is a ridge regression, which wrong labels hardly sway. The second is a softmax regression, since least
squares cannot tell an unlikely class from an impossible one.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Floats, Ints, chunks, rows_by
from ladder_ray.core.threads import blas_threads_for

_PENALTIES = (0.3, 1, 3, 10, 30)  # in units of the covariance's mean eigenvalue
_PRIOR_VARIANCE = 6  # of a logit, for the softmax regression; by trial
# Beyond so many rows x width x classes it takes minutes, and beyond so many rows x classes, gigabytes.
# The second fit is then a ridge too.
_MOST_WORK_FOR_SOFTMAX, _MOST_LOGITS_FOR_SOFTMAX = 2.5e9, 1e7
_LOGITS_AT_ONCE = 2**21
_FEWEST_IN_A_CELL = 10  # a smaller one weighs less than the others
_FEWEST_WRONG, _MOST_NOISE = 0.1, 0.3  # labels in all, and a share of them, that are allowed for
# The gain in log-likelihood that shows some labels to be wrong. Clean labels of a rare class gained up to 3, by trial.
_EVIDENCE = 4
_SCALES = (0.05, 40)  # of logits that have a standard deviation of 1
_SHARPNESS = 2  # the prior density of the scale's logarithm rises as this power of the scale
_Fit = Callable[[Floats, Ints, Floats, Ints, tuple[int, int]], tuple[Floats, Floats]]


@dataclass(frozen=True)
class SecondOpinion:
    weights: Floats  # (folds, width, classes), each fitted to the images of the other folds
    biases: Floats  # (folds, classes)
    noise: float = 0.0  # the share of the labels that seem wrong

    @classmethod
    def fit(cls, x: Floats, labels: Ints, cells: Ints, fold: Ints, shape: tuple[int, int]) -> Self:
        """`shape` is (folds, classes), and `cells` is from `cells_of`. (n, width), and 3 x (n,)"""
        first = cls(*_ridge_by_fold(x, labels, _balanced(np.ones(len(x)), labels), fold, shape))
        trust = scipy.special.expit(-first.calibrated(x, labels, fold).doubts(x, labels, fold)[1])
        # The square root goes halfway, since some of the weak images that are trusted have wrong labels all the same.
        shares = trust / np.sqrt(np.maximum(np.bincount(cells, trust), _FEWEST_IN_A_CELL))[cells]
        is_small = x.size * shape[1] <= _MOST_WORK_FOR_SOFTMAX and len(x) * shape[1] <= _MOST_LOGITS_FOR_SOFTMAX
        fit: _Fit = _softmax_by_fold if is_small else _ridge_by_fold
        return cls(*fit(x, labels, _balanced(shares / shares.mean(), labels), fold, shape)).calibrated(x, labels, fold)

    def calibrated(self, x: Floats, labels: Ints, fold: Ints) -> Self:
        """Turn any scores into log-probabilities of the true class, and estimate the noise."""
        classes = self.biases.shape[1]
        prior = np.log((np.bincount(labels, minlength=classes) + 0.5) / len(labels))
        rows = np.random.default_rng(0).permutation(len(x))[: max(1, _LOGITS_AT_ONCE // classes)]
        scale, power, noise = _calibration(self._logits(x[rows], fold[rows]), labels[rows], prior)
        return replace(self, weights=self.weights * scale, biases=self.biases * scale + power * prior, noise=noise)

    @property
    def prior_odds(self) -> float:
        """The log odds that a wrong label is one certain class, against its being right."""
        return float(scipy.special.logit(self.noise) - np.log(self.biases.shape[1] - 1))

    def doubts(self, x: Floats, labels: Ints, fold: Ints) -> tuple[Ints, Floats]:
        """Return each image's likeliest other class, and the log odds that its label is wrong."""
        suggested, odds = np.empty(len(x), int), np.empty(len(x))
        for at in _batches(len(x), self.biases.shape[1]):
            logits = self._logits(x[at], fold[at])
            labelled = np.arange(len(logits)), labels[at]
            own = logits[labelled]
            logits[labelled] = -np.inf
            suggested[at], odds[at] = logits.argmax(axis=1), scipy.special.logsumexp(logits, axis=1) - own
        return suggested, odds + self.prior_odds

    def _logits(self, x: Floats, fold: Ints) -> Floats:
        logits = np.empty((len(x), self.biases.shape[1]))
        for rows in rows_by(fold):
            logits[rows] = x[rows] @ self.weights[fold[rows[0]]] + self.biases[fold[rows[0]]]
        return logits


def among_copies(labels: Ints, log_chances: Floats) -> tuple[Ints, Floats]:
    """Of the different labels that the copies of one image have, at most one is right.

    `log_chances` are those of each copy's label, by the image alone. Return for each copy the likeliest of the other
    labels, and the chance that its own is wrong. All are (copies,).
    """
    distinct, own = np.unique(labels, return_inverse=True)
    chances = scipy.special.softmax(np.bincount(own, log_chances) / np.bincount(own))
    best, second = distinct[np.argsort(-chances, kind="stable")[:2]]
    return np.where(labels == best, second, best), 1 - chances[own]


def _batches(rows: int, classes: int) -> Iterator[slice]:
    return chunks(rows, max(1, _LOGITS_AT_ONCE // classes))


def _balanced(shares: Floats, labels: Ints) -> Floats:
    """Give each class the same weight. The shares have a mean of 1."""
    return np.asarray(shares / np.maximum(np.bincount(labels, shares), _FEWEST_IN_A_CELL)[labels])


def _ridge(x: Floats, labels: Ints, shares: Floats, classes: int) -> Callable[[float], tuple[Floats, Floats]]:
    """From a penalty to the weight and the bias of a weighted regression on one-hot labels."""
    shares = (shares / shares.sum()).astype(x.dtype)
    centre, mean = shares @ x, np.bincount(labels, shares, classes)
    rooted = (x - centre) * np.sqrt(shares)[:, None]
    targets = scipy.sparse.csr_array((np.sqrt(shares), (labels, np.arange(len(x)))), shape=(classes, len(x)))
    covariance, cross = rooted.T @ rooted, (targets @ rooted).T
    unit = max(float(np.trace(covariance)) / len(covariance), 1e-12)

    def solved(penalty: float) -> tuple[Floats, Floats]:
        penalised = covariance + penalty * unit * np.eye(len(covariance), dtype=x.dtype)
        weight = scipy.linalg.solve(penalised, cross, assume_a="pos")
        return weight, mean - centre @ weight

    return solved


def _ridge_by_fold(
    x: Floats, labels: Ints, shares: Floats, fold: Ints, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Return each fold's weights and biases, at the penalty whose held-out outputs are closest to the labels."""
    fits = [_ridge(x, labels, shares * (fold != at), shape[1]) for at in range(shape[0])]

    def squared_error(penalty: float) -> float:
        """Less the constant that the one-hot labels add."""
        error = 0.0
        for held_out in rows_by(fold):
            weight, bias = fits[fold[held_out[0]]](penalty)
            for rows in (held_out[at] for at in _batches(len(held_out), shape[1])):
                outputs = x[rows] @ weight + bias
                error += shares[rows] @ (
                    np.square(outputs).sum(axis=1) - 2 * outputs[np.arange(len(rows)), labels[rows]]
                )
        return error

    with blas_threads_for(x.size * shape[1]):
        best = min(_PENALTIES, key=squared_error)
        weights, biases = zip(*(fit(best) for fit in fits), strict=True)
    return np.stack(weights), np.stack(biases)


def _softmax_by_fold(
    x: Floats, labels: Ints, shares: Floats, fold: Ints, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """The same for a softmax regression. A class that a fit has not seen gets a logit of 0, which is the mean."""
    weights, biases, centre = np.zeros((shape[0], x.shape[1], shape[1]), x.dtype), np.zeros(shape), x.mean(axis=0)
    model = LogisticRegression(C=_PRIOR_VARIANCE / max(float(x.var(axis=0).sum()), 1e-12), tol=1e-3)
    for at in range(shape[0]):
        if len(seen := np.unique(labels[taught := fold != at])) > 1:
            # It warns of a fit that is unfinished or has tiny classes, which the calibration allows for.
            with warnings.catch_warnings(action="ignore", category=UserWarning), blas_threads_for(x.size * shape[1]):
                model.fit(x[taught] - centre, labels[taught], shares[taught] / shares[taught].mean())
            sides = np.array([-0.5, 0.5]) if len(seen) == 2 else 1  # two classes share one logit
            weights[at][:, seen] = model.coef_.T * sides
            biases[at, seen] = (model.intercept_ - model.coef_ @ centre) * sides
    return weights, biases


def _calibration(outputs: Floats, labels: Ints, prior: Floats) -> tuple[float, float, float]:
    """Return the scale of the outputs, the power of the prior and the share of labels that are wrong at random.

    They are those under which the labels are likeliest. But a little noise always fits a little better than none, and
    would account for much of a rare class. So next to none is assumed, unless a likelihood-ratio test shows more.

    Where the classes lie far apart, wrong labels fit a flat scale as well as they fit noise. So the scale's prior
    favours sharp ones, which counts for little wherever some images lie between the classes.
    """
    outputs = outputs - outputs.mean(axis=1, keepdims=True)
    spread, least = max(float(outputs.std()), 2e-3), min(_FEWEST_WRONG / len(labels), _MOST_NOISE)
    outputs, prior, rows = outputs / spread, prior - prior.mean(), np.arange(len(labels))

    def loss(point: Floats) -> tuple[float, Floats]:
        """With its gradient. The point is the log of the scale, the power, and the log of the noise."""
        scale, power, noise = np.exp(point[0]), point[1], np.exp(point[2])
        chances = scipy.special.softmax(scale * outputs + power * prior, axis=1)
        own, stray = chances[rows, labels], noise / (len(prior) - 1)
        likelihood = (1 - noise) * own + stray * (1 - own)
        pull = (1 - noise - stray) * own / likelihood
        gradient = (
            _SHARPNESS + scale * pull @ (outputs[rows, labels] - np.einsum("nc,nc->n", chances, outputs)),
            pull @ (prior[labels] - chances @ prior),
            ((stray * (1 - own) - noise * own) / likelihood).sum(),
        )
        return float(-np.log(likelihood).sum() - _SHARPNESS * point[0]), -np.array(gradient)

    def best(noise: float, most: float) -> scipy.optimize.OptimizeResult:
        """The loss is flat at large scales, so the search starts from the best of a few."""
        starts = (np.array([scale, 1, np.log(noise)]) for scale in np.log(np.geomspace(*_SCALES, 9)))
        bounds = [np.log(_SCALES), (-1, 2), np.log([least, most])]
        return scipy.optimize.minimize(loss, min(starts, key=lambda at: loss(at)[0]), jac=True, bounds=bounds)

    errors = float(np.clip((outputs.argmax(axis=1) != labels).mean(), least, _MOST_NOISE))
    clean, noisy = best(least, least), best(errors, _MOST_NOISE)
    found = noisy.x if clean.fun - noisy.fun > _EVIDENCE else clean.x
    return float(np.exp(found[0])) / spread, float(found[1]), float(np.exp(found[2]))
