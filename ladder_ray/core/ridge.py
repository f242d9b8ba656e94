"""Ridge regression on features that are centred within classes, and its leave-one-out predictions.

Without the centring, an attribute that is correlated with a class would be predicted from the class itself, and its
score would miss exactly the images that break the correlation.
"""

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, centre_within, chunks, rows_by
from ladder_ray.core.share import WHOLE, Share

_PENALTIES = np.logspace(-4, 2, 25)  # the grid to search, in units of the Gram matrix's mean eigenvalue
_GCV_INFLATION = 1.2  # counting each parameter a little over once keeps GCV from interpolating (Kim and Gu, 2004)
_ROWS_AT_ONCE = 4096  # bounds the memory of the centred copy


def leave_one_out(fitted: Floats, residuals: Floats, leverage: Floats) -> Floats:
    """Return what a ridge regression would predict for each row if it had been fitted without that row. All (n,)"""
    return np.asarray(fitted - residuals * leverage / (1 - leverage), np.float64)


def ridge_by_gcv(features: Floats, targets: Floats, labels: Ints, share: Share = WHOLE) -> tuple[Floats, Floats]:
    """Fit a sample that is small enough to copy, choosing the penalty by generalised cross-validation (GCV).

    (own rows, features), (own rows, targets), (n,) -> the weight (features, targets) and each row's leverage (n,)
    """
    x, y = _centred(features, labels, share), _centred(targets, labels, share)
    # The Gram matrix of the rows is the smaller one for few rows, but only a worker that holds them all can make it.
    wide = share.rows is None and len(x) < x.shape[1]
    gram = x @ x.T if wide else share.sum(x.T @ x)
    (total,) = share.sum(np.array([np.linalg.norm(y) ** 2]))
    if np.trace(gram) < 1e-12 or total < 1e-12:
        return np.zeros((x.shape[1], y.shape[1]), np.float32), np.zeros(len(labels))

    values, vectors = map(share.agreed, np.linalg.eigh(gram))
    kept = values > 1e-12 * values[-1]
    # With x = U S V', `values` is S^2 and `along` is U S. Single precision will do from here on.
    values, roots = values[kept], np.sqrt(values[kept]).astype(np.float32)
    x, y, vectors = (one.astype(np.float32) for one in (x, y, vectors[:, kept]))
    along, axes = (vectors * roots, x.T @ (vectors / roots)) if wide else (x @ vectors, vectors)
    rotated = share.sum(along.T @ y)

    penalties = (_PENALTIES * values.sum() / x.shape[1])[:, None]
    shrunk = values + penalties  # (penalties, rank)
    residual = total - ((shrunk + penalties) / shrunk**2) @ (rotated**2).sum(axis=1, dtype=np.float64)
    unused = 1 - _GCV_INFLATION * (values / shrunk).sum(axis=1) / (len(labels) - len(np.unique(labels)))
    best = shrunk[np.argmin(np.where(unused > 0, residual / np.maximum(unused, 1e-9) ** 2, np.inf))]
    leverage = share.gather(lambda rows: along[share.places(rows)] ** 2 @ (1 / best), np.arange(len(labels)))
    return axes @ (rotated / best[:, None].astype(np.float32)), leverage


def _centred(values: Floats, labels: Ints, share: Share) -> Floats:
    """Subtract from each of a worker's rows the mean of its class over all the workers."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    own = classes[share.own(np.arange(len(labels)))]
    sums = np.zeros((len(sizes), values.shape[1]))
    for rows in rows_by(own):
        sums[own[rows[0]]] = values[rows].sum(axis=0, dtype=np.float64)
    centred = (share.sum(sums) / sizes[:, None])[own]
    return np.asarray(np.subtract(values, centred, out=centred))


class ChunkedRidge:
    """The same regression at a fixed penalty, for features that are too many to copy. `labels` count from 0."""

    def __init__(self, features: Floats, labels: Ints) -> None:
        self._features, self._labels = features, labels
        self._means = np.stack([features[rows].mean(axis=0) for rows in rows_by(labels)])
        gram, parts = np.zeros((features.shape[1],) * 2), list(chunks(len(labels), _ROWS_AT_ONCE))
        for x in map(self._centred, parts):
            gram += x.T @ x
        penalty = max(np.trace(gram) / len(gram), 1e-12)  # the mean eigenvalue
        self._inverse = np.linalg.inv(gram + penalty * np.eye(len(gram))).astype(features.dtype)
        self._leverage = np.concatenate([(x @ self._inverse * x).sum(axis=1) for x in map(self._centred, parts)])

    def fit(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return the weight, and each row's leave-one-out prediction. (n,) -> (features,), (n,)"""
        targets = centre_within(targets, self._labels).astype(self._inverse.dtype)
        weight = self._inverse @ (targets @ self._features)
        fitted = self._features @ weight
        return weight, leave_one_out(fitted, targets - fitted + (self._means @ weight)[self._labels], self._leverage)

    def _centred(self, rows: slice) -> Floats:
        return np.asarray(self._features[rows] - self._means[self._labels[rows]])
