"""The linear map from the classifier's features to the encoder's embeddings (LADDER, section 2.1)."""

from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, centre_within
from ladder_ray.core.protocols import ProcessGroup

_PENALTIES = np.logspace(-4, 2, 25)  # times the features' mean sum of squares


@dataclass(frozen=True)
class Projection:
    weight: Floats  # (features, embedding)
    leverage: Floats  # (n,): how much each image of the sample moves its own projection

    def fold(self, direction: Floats) -> Floats:
        """Equation 1, s_H(X) = <projection(features(X)), H>, as one vector. (embedding,) -> (features,)"""
        return np.asarray(self.weight @ direction, dtype=np.float32)


def left_out(fitted: Floats, own: Floats, leverage: Floats, labels: Ints) -> Floats:
    """The projected score that each image of the sample would have had if the fit had not seen it. All (n,)"""
    return np.asarray(fitted - centre_within(own - fitted, labels) * leverage / (1 - leverage))


def fit_projection(features: Floats, embeddings: Floats, labels: Ints, process_group: ProcessGroup) -> Projection:
    """Ridge regression in closed form, with the penalty chosen by generalised cross-validation.

    Both sides are centred within classes. Otherwise an attribute that goes with a class would be predicted from the
    class itself, and its score would miss just the images that break the pattern.

    (n, features), (n, embedding), (n,) -> Projection
    """
    x, y = centre_within(features, labels), centre_within(embeddings, labels)
    wide, spread = len(x) < x.shape[1], float(np.linalg.norm(y)) ** 2
    share = (x.T if wide else x)[
        process_group.rank :: process_group.size
    ]  # the smaller Gram matrix has the same eigenvalues
    gram = process_group.all_reduce(share.T @ share)
    if np.trace(gram) < 1e-12 or spread < 1e-12:
        return Projection(np.zeros((x.shape[1], y.shape[1]), np.float32), np.zeros(len(labels)))

    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * values[-1]
    # With x = U S V', `values` is S^2 and `along` is U S. Single precision will do from here on.
    values, roots = values[kept], np.sqrt(values[kept]).astype(np.float32)
    x, y, vectors = (one.astype(np.float32) for one in (x, y, vectors[:, kept]))
    along, axes = (vectors * roots, x.T @ (vectors / roots)) if wide else (x @ vectors, vectors)
    rotated = along.T @ y  # not a sum over the team, since another processor may give an axis the other sign
    energies, free = (rotated**2).sum(axis=1, dtype=np.float64), len(labels) - len(np.unique(labels))
    shrunk = values + _best_penalty(_PENALTIES * values.sum() / x.shape[1], values, energies, spread, free)
    return Projection(axes @ (rotated / shrunk[:, None].astype(np.float32)), along**2 @ (1 / shrunk))


def _best_penalty(penalties: Floats, values: Floats, energies: Floats, spread: float, free: int) -> float:
    """By generalised cross-validation. `energies` is |(U S)' y|^2 for each eigenvalue, and `spread` is |y|^2."""
    shrunk = values + penalties[:, None]
    residual = spread - ((shrunk + penalties[:, None]) / shrunk**2) @ energies
    # Counting each parameter a little over once keeps the criterion from interpolating (Kim and Gu, 2004).
    left = 1 - 1.2 * (values / shrunk).sum(axis=1) / free
    return float(penalties[np.argmin(np.where(left > 0, residual / np.maximum(left, 1e-9) ** 2, np.inf))])
