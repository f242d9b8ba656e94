"""The non-linear terms of the baseline finders' rules. Each maps (n, features) to the scores (n, cells)."""

from dataclasses import dataclass

import numpy as np
import scipy

from ladder_ray.core.arrays import Floats, unit


@dataclass(frozen=True)
class Gaussians:
    """`power` times the log-density of `axes @ features`, up to a constant, under each cell's Gaussian."""

    axes: Floats  # (k, features)
    means: Floats  # (cells, k)
    roots: Floats  # of the precisions: (cells, k) if they are diagonal, else (cells, k, k) and lower triangular
    power: float

    def scores(self, features: Floats) -> Floats:
        return self.at(features @ self.axes.T)

    def at(self, points: Floats) -> Floats:
        diagonal, columns = self.roots.ndim == 2, []
        for mean, root in zip(self.means, self.roots, strict=True):
            whitened = (points - mean) * root if diagonal else (points - mean) @ root
            columns.append(np.log(root if diagonal else root.diagonal()).sum() - (whitened**2).sum(axis=1) / 2)
        return np.asarray(self.power * np.column_stack(columns))


@dataclass(frozen=True)
class Categoricals:
    """`power` times the log-probability that the head and the cell draw the same class from their distributions."""

    weight: Floats  # (classes, features)
    bias: Floats
    shares: Floats  # (cells, classes)
    power: float

    def scores(self, features: Floats) -> Floats:
        return self.at(scipy.special.softmax(features @ self.weight.T + self.bias, axis=1))

    def at(self, probabilities: Floats) -> Floats:
        return np.asarray(self.power * np.log(probabilities @ self.shares.T + 1e-12))


@dataclass(frozen=True)
class Directions:
    """Dot products with the features, once those are standardised and of unit length."""

    centre: Floats  # (features,)
    scale: Floats  # (features,)
    directions: Floats  # (cells, features)
    absolute: bool = False

    def scores(self, features: Floats) -> Floats:
        along = unit((features - self.centre) / self.scale) @ self.directions.T
        return np.asarray(np.abs(along) if self.absolute else along)


Term = Gaussians | Categoricals | Directions
