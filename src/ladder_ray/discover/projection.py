"""The linear map from the classifier's features to the encoder's embeddings (LADDER, section 2.1)."""

from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, centre_within
from ladder_ray.core.protocols import Team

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


def fit_projection(features: Floats, embeddings: Floats, labels: Ints, team: Team) -> Projection:
    """Ridge regression in closed form, with the penalty chosen by generalised cross-validation.

    Both sides are centred within classes. Otherwise an attribute that goes with a class would be predicted from the
    class itself, and its score would miss just the images that break the pattern.

    (n, features), (n, embedding), (n,) -> Projection
    """
    mine = slice(team.rank, None, team.size)
    centred = centre_within(features, labels)
    x, y = centred[mine], centre_within(embeddings, labels)[mine]
    gram, cross, spread = team.total(x.T @ x), team.total(x.T @ y), team.total(np.array([(y**2).sum()]))[0]
    if np.trace(gram) < 1e-12 or spread < 1e-12:
        return Projection(np.zeros(cross.shape, np.float32), np.zeros(len(labels)))

    values, vectors = np.linalg.eigh(gram)
    values, rotated = np.maximum(values, 0), vectors.T @ cross
    penalties = _PENALTIES[:, None] * values.mean()
    residual = spread - ((values + 2 * penalties) / (values + penalties) ** 2) @ (rotated**2).sum(axis=1)
    free = len(labels) - len(np.unique(labels))
    # Counting each parameter a little over once keeps the criterion from interpolating (Kim and Gu, 2004).
    left = 1 - 1.2 * (values / (values + penalties)).sum(axis=1) / free
    error = np.where(left > 0, residual / np.maximum(left, 1e-9) ** 2, np.inf)
    shrunk = values + penalties[np.argmin(error)]
    weight = vectors @ (rotated / shrunk[:, None])
    return Projection(weight.astype(np.float32), (centred @ vectors) ** 2 @ (1 / shrunk))
