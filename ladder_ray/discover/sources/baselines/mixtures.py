"""Domino (Eyuboglu et al., 2022) and FACTS (Yenamandra et al., 2023): mixtures over features and a head's outputs.

Both run within one class, where the term for the label is a constant.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.pca import principal_axes
from ladder_ray.core.scorers import Cell, Partition
from ladder_ray.core.terms import Categoricals, Gaussians
from ladder_ray.discover.sources.baselines.search import Search, worst_cells

_AXES = 128  # principal components of the features that are modelled, which bounds the cost
_ROUNDS, _TOLERANCE = 100, 1e-3  # when EM stops, as in scikit-learn's `GaussianMixture`
_IMAGES_EACH = 10  # at most one component for this many images, so that its slice holds on new images
_PRIOR = 5  # images' worth of the class's own variance in each component's, or a small one would take no new image
# Each method's number of components and weight on the outputs. docs/auditing.md says where they leave the papers.
_DOMINO_COMPONENTS, _DOMINO_FEWEST, _DOMINO_WEIGHT = 25, 8, 40.0
_FACTS_COMPONENTS, _FACTS_WEIGHT, _FACTS_DECAY = 36, 25.0, 1.0

View = tuple[Floats, Callable[[Floats], Gaussians | Categoricals]]  # (n, k) points, and the M step that fits them


def domino(examples: Examples, search: Search) -> list[Cell]:
    """Fit Domino's mixture, starting from the predicted classes. Rank components by the true class's probability."""
    features, (weight, bias) = examples.observed.features, search.confused_classes(examples)
    probabilities = softmax(features @ weight.T + bias, axis=1)
    power = _DOMINO_WEIGHT if search.output_weight is None else search.output_weight

    def fit_outputs(posterior: Floats) -> Categoricals:
        return Categoricals(weight, bias, posterior.T @ probabilities / posterior.sum(axis=0)[:, None], power)

    count, predicted = max(_DOMINO_COMPONENTS // search.classes, _DOMINO_FEWEST), probabilities.argmax(axis=1)
    sizes = np.bincount(predicted)
    # Each answer gets a component in turn, the commonest first, while it has the images for another.
    turns = [(turn, -size, at) for at, size in enumerate(sizes) for turn in range(count) if size > turn * _IMAGES_EACH]
    start = predicted[:, None] == [answer for *_, answer in sorted(turns)[:count]]
    start = start + 1e-3 * np.random.default_rng(search.seed).random(start.shape)
    mixture = fit_mixture([_feature_view(features), (probabilities, fit_outputs)], start)
    return worst_cells(mixture, examples, probabilities[:, 0])


def facts(examples: Examples, search: Search) -> list[Cell]:
    """Fit the mixture of FACTS to the features and the logits. `search.head` must come from `amplified_head`."""
    features, weight = examples.observed.features, search.confused_classes(examples)[0]
    power = _FACTS_WEIGHT if search.output_weight is None else search.output_weight
    # The logits' common level says nothing, and classes that val lacks all have the same row.
    axes = principal_axes((weight[1:] - weight[0]).astype(np.float64))[1]
    axes = axes if len(axes) else weight[:1]
    outputs, count = features @ axes.T, int(np.clip(len(examples) // _IMAGES_EACH, 2, _FACTS_COMPONENTS))
    second: View = (outputs, partial(fit_gaussians, outputs, axes, power=power, full=True))
    seeds = outputs[np.random.default_rng(search.seed).choice(len(outputs), count, replace=False)]
    nearest = np.argmin([((outputs - seed) ** 2).sum(axis=1) for seed in seeds], axis=0)
    return worst_cells(fit_mixture([_feature_view(features), second], np.eye(count)[nearest] + 1e-6), examples)


def amplified_head(examples: Examples, original: Heads) -> Heads:
    """Retrain the head under a weight decay so strong that it learns only the easiest signal."""
    features = examples.observed.features
    centre, scale = features.mean(axis=0), float(features.std(axis=0).mean())
    if len(np.unique(examples.labels)) < 2 or not scale:
        return original
    fitted = LogisticRegression(C=1 / (_FACTS_DECAY * len(examples)), max_iter=300)
    fitted.fit((features - centre) / scale, examples.labels)
    weight, bias = np.zeros_like(original.weight[0]), np.full_like(original.bias[0], -1e4)
    bias[fitted.classes_[0]], rows = 0, fitted.classes_[-len(fitted.coef_) :]  # two classes share one row
    weight[rows], bias[rows] = fitted.coef_ / scale, fitted.intercept_ - fitted.coef_ @ centre / scale
    return Heads.single(weight, bias)


def fit_mixture(views: Sequence[View], start: Floats) -> Partition:
    """Fit by EM a mixture whose views are independent within a component. `start` is (n, components) and positive."""
    posterior, before = start / start.sum(axis=1, keepdims=True), -np.inf
    for _ in range(_ROUNDS):
        terms, prior = [fit(posterior) for _, fit in views], np.log(posterior.mean(axis=0))
        joint = prior + sum(term.at(points) for term, (points, _) in zip(terms, views, strict=True))
        posterior, likelihood = softmax(joint, axis=1) + 1e-12, logsumexp(joint, axis=1).mean()
        if abs(likelihood - before) < _TOLERANCE:
            break
        before = likelihood
    return Partition.of_terms(terms, prior)


def fit_gaussians(
    points: Floats, axes: Floats, posterior: Floats, *, power: float = 1, full: bool = False
) -> Gaussians:
    """Run the M step for Gaussians, shrunk to the overall variance. (n, k), (k, features), (n, components)"""
    points, sizes = points.astype(np.float64), posterior.sum(axis=0)
    means, whole, own = posterior.T @ points / sizes[:, None], points - points.mean(axis=0), sizes / (sizes + _PRIOR)
    if not full:
        variances = np.maximum(posterior.T @ points**2 / sizes[:, None] - means**2, 0)
        variances = own[:, None] * variances + np.outer(1 - own, whole.var(axis=0))
        return Gaussians(axes, means, (variances + 1e-12) ** -0.5, power)
    prior, jitter = _PRIOR * whole.T @ whole / len(points), (1e-6 * whole.var() + 1e-12) * np.eye(len(axes))
    scatters = [(points - mean).T * weights @ (points - mean) for mean, weights in zip(means, posterior.T, strict=True)]
    spreads = (scatters + prior) / (sizes + _PRIOR)[:, None, None] + jitter
    return Gaussians(axes, means, np.linalg.cholesky(np.linalg.inv(spreads)), power)


def _feature_view(features: Floats) -> View:
    axes = principal_axes(features - features.mean(axis=0, dtype=np.float64))[1][:_AXES].astype(np.float32)
    return (points := features @ axes.T), partial(fit_gaussians, points, axes)
