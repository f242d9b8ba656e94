"""A second opinion on an image's class that does not share the classifier's shortcuts.

It is a linear discriminant over *cells*: a class's weak images of each cause, and its other images. All cells count
alike, so a minority is as well known as the majority. Each image is judged by a fit that never saw it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
from sklearn.covariance import ledoit_wolf

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by, unit

FOLDS = 5
_FEWEST_IN_A_CELL = 5
_NOISE = 0.02  # the share of wrong labels that calibration allows for, so that a few cannot flatten all else
_MOST_LOGITS = 2**22  # that the temperature is fitted to


def cells_of(labels: Ints, weak: Bools) -> tuple[Ints, Ints, Ints]:
    """Number the cells. (n,), (n, causes) -> each image's cell, and each cell's class and cause (0 for none)"""
    kinds = weak.shape[1] + 1
    codes = labels * kinds + np.column_stack([~weak.any(axis=1), weak]).argmax(axis=1)
    codes = np.where(np.bincount(codes)[codes] >= _FEWEST_IN_A_CELL, codes, labels * kinds)
    known, cells = np.unique(codes, return_inverse=True)
    return cells, known // kinds, known % kinds


@dataclass(frozen=True)
class Discriminants:
    """One for each fold, fitted to the images of the others."""

    weights: Floats  # (folds, width, cells)
    biases: Floats  # (folds, cells)

    @classmethod
    def fit(cls, x: Floats, cells: Ints, count: int, fold: Ints) -> Self:
        """`count` is the number of cells. A row whose fold is -1 is in every fit. (n, width), (n,), (n,)"""
        points = unit(x)
        fits = [_fitted(points[fold != at], cells[fold != at], count) for at in range(FOLDS)]
        raw = cls(np.stack([weight for weight, _ in fits]), np.stack([bias for _, bias in fits]))
        rows = np.flatnonzero(fold >= 0)[:: -(-len(x) * count // _MOST_LOGITS)]
        scale = _inverse_temperature(raw.logits(x[rows], fold[rows]), cells[rows])
        return replace(raw, weights=raw.weights * scale, biases=raw.biases * scale)

    def logits(self, x: Floats, fold: Ints) -> Floats:
        """The log-likelihood of each cell, up to a constant for the image. (n, width), (n,) -> (n, cells)"""
        found = np.empty((len(x), self.biases.shape[1]), np.float32)
        for rows in rows_by(fold):
            found[rows] = unit(x[rows]) @ self.weights[fold[rows[0]]] + self.biases[fold[rows[0]]]
        return found


def log_chance(discriminants: Discriminants, wanted: Bools, x: Floats) -> Floats:
    """That each new image is of one of the `wanted` cells, by the mean of the fits. (cells,), (n, width) -> (n,)"""
    logits = unit(x) @ discriminants.weights.mean(axis=0) + discriminants.biases.mean(axis=0)
    return np.asarray(scipy.special.logsumexp(scipy.special.log_softmax(logits, axis=1)[:, wanted], axis=1))


def _fitted(points: Floats, cells: Ints, count: int) -> tuple[Floats, Floats]:
    """A cell with no image gets the mean of all, and so says nothing."""
    centre = points.mean(axis=0)
    means = np.zeros((count, points.shape[1]), points.dtype)
    for rows in rows_by(cells):
        means[cells[rows[0]]] = points[rows].mean(axis=0) - centre
    covariance = ledoit_wolf(points - centre - means[cells], assume_centered=True)[0]
    covariance[np.diag_indices_from(covariance)] += 1e-3 * np.trace(covariance) / len(covariance) + 1e-12
    weight = np.linalg.solve(covariance, means.T)
    return weight.astype(np.float32), -((centre + means / 2) * weight.T).sum(axis=1)


def _inverse_temperature(logits: Floats, cells: Ints) -> float:
    balance, rows = 1 / np.bincount(cells)[cells], np.arange(len(cells))

    def loss(log_scale: float) -> float:
        own = scipy.special.softmax(logits * np.exp(log_scale), axis=1)[rows, cells]
        return float(-balance @ np.log((1 - _NOISE) * own + _NOISE / logits.shape[1]))

    return float(np.exp(min(np.linspace(-6, 1, 22), key=loss))) if len(cells) else 1.0
