"""Domino (Eyuboglu et al., 2022) and FACTS (Yenamandra et al., 2023): mixtures over features and a head's outputs.

Both run within one class, where the term for the label is a constant.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.linear_model import LogisticRegression

from ladder_ray.core.arrays import Floats, principal_axes
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule
from ladder_ray.core.terms import Answers, Gaussians
from ladder_ray.discover.baselines.search import Search, worst_cells

_AXES = 128
_ROUNDS, _TOLERANCE = 100, 1e-3
_IMAGES_EACH = 10
_PRIOR = 5  # images' worth of the class's own variance in each component's, or a small one would take no new image
_DOMINO_COMPONENTS, _DOMINO_FEWEST, _DOMINO_WEIGHT = 25, 8, 40.0
_FACTS_COMPONENTS, _FACTS_WEIGHT, _FACTS_DECAY = 36, 25.0, 1.0

Preprocessing = tuple[
    Floats, Callable[[Floats], Gaussians | Answers]
]  # points, and the fit to them under responsibilities


def domino(examples: Examples, search: Search) -> list[Rule]:
    """The components start from the classifier's answers, and are ranked by the true class's probability."""
    features, (weight, bias) = examples.observed.features, search.contenders(examples)
    probabilities = softmax(features @ weight.T + bias, axis=1)
    power = _DOMINO_WEIGHT if search.output_weight is None else search.output_weight

    def answers(shares: Floats) -> Answers:
        return Answers(weight, bias, shares.T @ probabilities / shares.sum(axis=0)[:, None], power)

    count, said = max(_DOMINO_COMPONENTS // search.classes, _DOMINO_FEWEST), probabilities.argmax(axis=1)
    sizes = np.bincount(said)
    # Each answer gets a component in turn, the commonest first, while it has the images for another.
    turns = [(turn, -size, at) for at, size in enumerate(sizes) for turn in range(count) if size > turn * _IMAGES_EACH]
    start = said[:, None] == [answer for *_, answer in sorted(turns)[:count]]
    start = start + 1e-3 * np.random.default_rng(search.seed).random(start.shape)
    mixture = fit_mixture([_feature_view(features), (probabilities, answers)], start)
    return worst_cells(mixture, examples, probabilities[:, 0])


def facts(examples: Examples, search: Search) -> list[Rule]:
    """`search.head` is the amplified one."""
    features, weight = examples.observed.features, search.contenders(examples)[0]
    power = _FACTS_WEIGHT if search.output_weight is None else search.output_weight
    # The logits' common level says nothing, and classes that val lacks all have the same row.
    axes = principal_axes((weight[1:] - weight[0]).astype(np.float64))[1]
    axes = axes if len(axes) else weight[:1]
    outputs, count = features @ axes.T, int(np.clip(len(examples) // _IMAGES_EACH, 2, _FACTS_COMPONENTS))
    second: Preprocessing = (outputs, partial(fit_gaussians, outputs, axes, power=power, full=True))
    seeds = outputs[np.random.default_rng(search.seed).choice(len(outputs), count, replace=False)]
    nearest = np.argmin([((outputs - seed) ** 2).sum(axis=1) for seed in seeds], axis=0)
    return worst_cells(fit_mixture([_feature_view(features), second], np.eye(count)[nearest] + 1e-6), examples)


def amplified_head(examples: Examples, original: Heads) -> Heads:
    """Retrained under a weight decay so strong that only the easiest cue is learnt."""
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


def fit_mixture(views: Sequence[Preprocessing], start: Floats) -> Rule:
    """EM for components under which the views are independent. `start` is (n, components), and positive."""
    shares, before = start / start.sum(axis=1, keepdims=True), -np.inf
    for _ in range(_ROUNDS):
        terms, prior = [fit(shares) for _, fit in views], np.log(shares.mean(axis=0))
        joint = prior + sum(term.at(points) for term, (points, _) in zip(terms, views, strict=True))
        shares, likelihood = softmax(joint, axis=1) + 1e-12, logsumexp(joint, axis=1).mean()
        if abs(likelihood - before) < _TOLERANCE:
            break
        before = likelihood
    return Rule("terms", bias=prior, terms=tuple(terms))


def fit_gaussians(points: Floats, axes: Floats, shares: Floats, *, power: float = 1, full: bool = False) -> Gaussians:
    """(n, k), (k, features), (n, components)"""
    points, sizes = points.astype(np.float64), shares.sum(axis=0)
    means, whole, own = shares.T @ points / sizes[:, None], points - points.mean(axis=0), sizes / (sizes + _PRIOR)
    if not full:
        variances = np.maximum(shares.T @ points**2 / sizes[:, None] - means**2, 0)
        variances = own[:, None] * variances + np.outer(1 - own, whole.var(axis=0))
        return Gaussians(axes, means, (variances + 1e-12) ** -0.5, power)
    prior, jitter = _PRIOR * whole.T @ whole / len(points), (1e-6 * whole.var() + 1e-12) * np.eye(len(axes))
    scatters = [(points - mean).T * weights @ (points - mean) for mean, weights in zip(means, shares.T, strict=True)]
    spreads = (scatters + prior) / (sizes + _PRIOR)[:, None, None] + jitter
    return Gaussians(axes, means, np.linalg.cholesky(np.linalg.inv(spreads)), power)


def _feature_view(features: Floats) -> Preprocessing:
    axes = principal_axes(features - features.mean(axis=0, dtype=np.float64))[1][:_AXES].astype(np.float32)
    return (points := features @ axes.T), partial(fit_gaussians, points, axes)
