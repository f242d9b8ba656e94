"""Whether traffic differs from the reference images, and which of its images are like none of them."""

import faiss
import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by, unit
from ladder_ray.core.pca import principal_axes
from ladder_ray.core.statistics import null_sample, tail_p

USUAL_NOVELTY = 0.02  # the share of the reference images that count as novel themselves
_NEIGHBOURS, _AXES, _MOST_FOR_AXES = 5, 16, 2000
_SMALLEST_SHIFT = 0.1  # in standard deviations. With enough traffic, a shift of any size would be significant


def novel(
    reference: Floats, fold: Ints, traffic: Floats, traffic_fold: Ints, measures: Floats | None = None
) -> tuple[Bools, Bools]:
    """Mark the images that are far from their nearest reference images of the other folds (Sun et al., 2022).

    That is by direction or by plain distance. A network's features for a strange image are often just small, and then
    only their direction is far from all others. A network may hardly notice that images have turned dark or grey, so
    any `measures` of the pixels count too. They are (reference + traffic, k).
    """
    both, folds, scores = np.vstack([reference, traffic]).astype(np.float32), np.append(fold, traffic_fold), []
    spaces = [both, unit(both)]
    if measures is not None:
        spaces.append((measures / np.maximum(measures[: len(fold)].std(axis=0), 1e-3)).astype(np.float32))
    for points in spaces:
        found = np.empty(len(points))
        for rows in rows_by(folds):
            others = points[: len(fold)][fold != folds[rows[0]]]
            found[rows] = faiss.knn(points[rows], others, min(_NEIGHBOURS, len(others)))[0][:, -1]
        scores.append((found - found[: len(fold)].mean()) / max(found[: len(fold)].std(), 1e-12))
    furthest = np.max(scores, axis=0)
    usual, new = np.split(furthest > np.quantile(furthest[: len(fold)], 1 - USUAL_NOVELTY), [len(fold)])
    return usual, new


def main_axes(reference: Floats, traffic: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Both on the principal axes of the two together, which favour neither."""
    both = np.vstack([reference, traffic])
    some = both[rng.permutation(len(both))[:_MOST_FOR_AXES]]
    axes = principal_axes(some - some.mean(axis=0))[1][:_AXES].T
    return reference @ axes, traffic @ axes


def shift_p_values(
    reference: Floats, traffic: Floats, groups: Ints | None, rate: float, rng: np.random.Generator
) -> Floats:
    """Test each of k columns for a change of its mean, adjusted for all by max-T. 2 x (n, k) -> (k,)

    Traffic names no patients, so its images are taken to come in groups as the reference's do.
    """
    both = np.vstack([reference, traffic]).astype(np.float32)
    both = (both - both.mean(axis=0)) / np.maximum(both.std(axis=0), 1e-6)
    own = both[: len(reference)] - both[: len(reference)].mean(axis=0)
    inflation = np.ones(both.shape[1])
    if groups is not None:
        clustered = np.array([(np.bincount(groups, column) ** 2).sum() for column in own.T])
        inflation = np.maximum(clustered / np.maximum((own**2).sum(axis=0), 1e-12), 1)
    contrast = np.repeat([-1 / len(reference), 1 / len(traffic)], [len(reference), len(traffic)]).astype(np.float32)
    shift = np.abs(contrast @ both)
    observed = np.where(shift >= _SMALLEST_SHIFT, shift / np.sqrt(inflation) - 1e-5, 0)

    def draw(count: int) -> Floats:
        return np.asarray(np.abs(rng.permuted(np.tile(contrast, (count, 1)), axis=1) @ both).max(axis=1)[:, None])

    return tail_p(null_sample(draw, observed.max(keepdims=True), rate, len(both))[:, 0], observed)
