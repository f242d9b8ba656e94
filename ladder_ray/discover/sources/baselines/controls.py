"""The controls that a finder must beat: clusters that ignore the errors, the lowest margins alone, and chance."""

import numpy as np
from sklearn.cluster import KMeans

from ladder_ray.core.arrays import Floats
from ladder_ray.core.examples import Examples
from ladder_ray.core.scorers import Cell, Partition
from ladder_ray.discover.sources.baselines.search import Search, worst_cells

# Round numbers that give each control slices of about a tenth of a class, and of ten images or more on average.
_GROUPS, _IMAGES_EACH, _LEAST_CONFIDENT = 10, 10, 0.1


def k_means(examples: Examples, search: Search) -> list[Cell]:
    features = examples.observed.features
    count = min(_count(examples), len(np.unique(features, axis=0)))
    centres = KMeans(count, n_init=3, random_state=search.seed).fit(features).cluster_centers_
    return _partition(centres, -(centres**2).sum(axis=1) / 2, examples)


def random_groups(examples: Examples, search: Search) -> list[Cell]:
    """Group the images by the largest of some random projections, since a scorer must be able to place a new image."""
    features = examples.observed.features
    spread = features.std(axis=0)
    weight = np.random.default_rng(search.seed).normal(size=(_count(examples), features.shape[1]))
    weight /= np.where(spread > 0, spread, np.inf)
    return _partition(weight, -weight @ features.mean(axis=0), examples)


def least_confident(examples: Examples, search: Search) -> list[Cell]:
    """Take the images with the lowest margins as one slice."""
    weight, bias = search.confused_classes(examples)
    scorer = Cell(partition=Partition.linear(weight, bias), index=0, sign=-1)
    threshold = float(np.quantile(scorer(examples.observed), 1 - _LEAST_CONFIDENT))
    return [scorer.model_copy(update={"threshold": threshold})]


def _count(examples: Examples) -> int:
    return max(2, min(_GROUPS, len(examples) // _IMAGES_EACH))


def _partition(weight: Floats, bias: Floats, examples: Examples) -> list[Cell]:
    return worst_cells(Partition.linear(weight.astype(np.float32), bias.astype(np.float32)), examples)
