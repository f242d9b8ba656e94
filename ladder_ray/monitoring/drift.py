"""Whether traffic differs from the reference images, and which of its images are like none of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, chunks, rows_by, unit
from ladder_ray.core.pca import principal_axes
from ladder_ray.core.splits import connected
from ladder_ray.core.statistics import design_effect, null_sample, tail_p

USUAL_NOVELTY = 0.02  # the share of the reference images that count as novel themselves
_NEIGHBOURS, _AXES, _MOST_FOR_AXES = 5, 16, 2000
_SMALLEST_SHIFT = 0.1  # in standard deviations. With enough traffic, a shift of any size would be significant
# Two images are of one burst if they are under half as far apart as the closest 1% of independent neighbours.
_CLOSEST, _BURST_DISTANCE = 0.01, 0.5
_DISTANCES_AT_ONCE = 2**23


@dataclass(frozen=True)
class Columns:
    """Numbers for a test of drift, with a row for each independent image."""

    values: Floats  # (n, k)
    sizes: Ints  # (n,): how many images each row stands for

    @classmethod
    def of(cls, values: Floats, groups: Ints | None, rng: np.random.Generator) -> Self:
        """One image is drawn for each group. A group's mean would vary less than an image, so could not be permuted."""
        if groups is None:
            return cls(values, np.ones(len(values), int))
        order = rng.permutation(len(groups))
        _, first, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        return cls(values[order[first]], sizes)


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
        found = _to_neighbour(points, folds, points[: len(fold)], fold, _NEIGHBOURS)
        scores.append((found - found[: len(fold)].mean()) / max(found[: len(fold)].std(), 1e-12))
    furthest = np.max(scores, axis=0)
    usual, new = np.split(furthest > np.quantile(furthest[: len(fold)], 1 - USUAL_NOVELTY), [len(fold)])
    return usual, new


def bursts(reference: Floats, fold: Ints, traffic: Floats) -> Ints:
    """A number that the traffic's images share if they are too alike to be independent, as a video's frames are."""
    some = slice(None, None, -(-len(reference) // _MOST_FOR_AXES))
    bar = _BURST_DISTANCE**2 * np.quantile(_to_neighbour(reference[some], fold[some], reference, fold, 1), _CLOSEST)
    rows = np.arange(len(traffic))
    first_near = rows.copy()
    for at, distances in _squared_distances(traffic, traffic):
        first_near[at] = ((distances < bar) | (rows == rows[at, None])).argmax(axis=1)
    return connected(np.append(rows, rows), np.append(rows, first_near))[: len(rows)]


def _to_neighbour(points: Floats, folds: Ints, reference: Floats, reference_folds: Ints, rank: int) -> Floats:
    """The squared distance from each point to its nearest reference image of that `rank`, in the other folds."""
    found = np.empty(len(points))
    for rows in rows_by(folds):
        others = reference[reference_folds != folds[rows[0]]]
        place = min(rank, len(others)) - 1
        for at, distances in _squared_distances(points[rows], others):
            found[rows[at]] = np.partition(distances, place, axis=1)[:, place]
    return found


def _squared_distances(points: Floats, others: Floats) -> Iterator[tuple[slice, Floats]]:
    """A batch of the points at a time. They are centred first, or rounding would swamp the small distances."""
    centre = others.mean(axis=0)
    others = others - centre
    lengths = np.square(others).sum(axis=1)
    for at in chunks(len(points), max(1, _DISTANCES_AT_ONCE // len(others))):
        batch = points[at] - centre
        yield at, np.maximum(np.square(batch).sum(axis=1)[:, None] - 2 * batch @ others.T + lengths, 0)


def main_axes(reference: Floats, traffic: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Both on the principal axes of the two together, which favour neither."""
    both = np.vstack([reference, traffic])
    some = both[rng.permutation(len(both))[:_MOST_FOR_AXES]]
    axes = principal_axes(some - some.mean(axis=0))[1][:_AXES].T
    return reference @ axes, traffic @ axes


def shift_p_values(
    reference: Columns, traffic: Columns, groups: Ints | None, rate: float, rng: np.random.Generator
) -> Floats:
    """Test each of k columns for a change of its mean, adjusted for all by max-T. -> (k,)

    With `groups` for the reference's rows, the traffic is taken to come in such groups too, though it names none.
    """
    both = np.vstack([reference.values, traffic.values]).astype(np.float32)
    both = (both - both.mean(axis=0)) / np.maximum(both.std(axis=0), 1e-6)
    inflation = np.array([design_effect(column, groups) for column in both[: len(reference.sizes)].T])
    contrast = np.append(-reference.sizes / reference.sizes.sum(), traffic.sizes / traffic.sizes.sum()).astype(
        np.float32
    )
    shift = np.abs(contrast @ both)
    observed = np.where(shift >= _SMALLEST_SHIFT, shift / np.sqrt(inflation) - 1e-5, 0)

    def draw(count: int) -> Floats:
        return np.asarray(np.abs(rng.permuted(np.tile(contrast, (count, 1)), axis=1) @ both).max(axis=1)[:, None])

    return tail_p(null_sample(draw, observed.max(keepdims=True), rate, len(both))[:, 0], observed)
