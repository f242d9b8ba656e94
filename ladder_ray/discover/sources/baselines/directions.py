"""Finders of directions: an SVM's (Jain et al., 2023), and DIM's (Zhang et al., 2024)."""

import warnings

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from ladder_ray.core.arrays import unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import losses
from ladder_ray.core.pca import principal_axes
from ladder_ray.core.scorers import Cell, Partition
from ladder_ray.core.terms import Directions
from ladder_ray.discover.sources.baselines.search import Search, worst_cells

_PLS_COMPONENTS = 5  # DIM needs the number of subgroups in advance; this is a round number


def svm_direction(examples: Examples, search: Search) -> list[Cell]:
    """Fit a class-balanced linear SVM to predict the errors, and take the images that it flags as the slice."""
    if min(examples.errors.sum(), (~examples.errors).sum()) < 2:
        return []
    features = examples.observed.features
    centre, spread = features.mean(axis=0), features.std(axis=0)
    scale = np.where(spread > 0, spread, 1)
    svm = LinearSVC(class_weight="balanced", random_state=search.seed)
    searched = GridSearchCV(svm, {"C": np.logspace(-6, 0, 7)}, scoring="balanced_accuracy", cv=2)
    best = searched.fit(unit((features - centre) / scale), examples.errors).best_estimator_
    term = Directions(centre, scale, np.vstack([best.coef_, np.zeros_like(best.coef_)]))
    return [Cell(partition=Partition.of_terms([term], np.append(best.intercept_, 0)), index=0)]


def dim(examples: Examples, search: Search) -> list[Cell]:
    """Fit partial least squares to the loss and the features, and group the images by their largest absolute cosine.

    The paper uses the losses of 30 checkpoints, and an audit has only the last. Features are centred before they are
    scaled to unit length, since those after a ReLU all point much the same way.
    """
    features = examples.observed.features
    centre = features.mean(axis=0, dtype=np.float64)
    points, loss = unit(features - centre), losses(search.head.logits(features), examples.labels)
    count = min(_PLS_COMPONENTS, len(principal_axes(points - points.mean(axis=0))[1]))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # between two directions of one size
        fitted = PLSRegression(count, scale=False, max_iter=100).fit(points, np.column_stack([loss, points]))
    term = Directions(centre, np.ones_like(centre), unit(fitted.x_weights_.T), absolute=True)
    return worst_cells(Partition.of_terms([term], np.zeros(count)), examples)
