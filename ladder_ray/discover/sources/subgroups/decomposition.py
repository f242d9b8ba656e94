"""Dividing each class into subgroups by its features and the classifier's outputs, with no encoder.

This is section 3.2 of "Adaptive and Scalable Discovery and Mitigation of Multiple Biased Subgroups".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from ladder_ray.core.arrays import Floats, Ints, chunks, unit
from ladder_ray.core.examples import Examples
from ladder_ray.core.heads import Heads
from ladder_ray.core.pca import axes_of, principal_axes, principal_components
from ladder_ray.core.scorers import Cell, Partition, Scorer
from ladder_ray.core.settings import SubgroupSettings
from ladder_ray.core.slices import Attribute, Slice
from ladder_ray.discover.sources.subgroups.separated_clusters import separated_clusters

REVISION = 4  # raise it when the same class would be split otherwise, so that stored subgroups are found again
_WIDEST_AT_32_BITS = 100  # times the median axis; rounding then moves a weight by at most a thousandth
_MIN_IMAGES = 15  # for each subgroup, so that it is large enough to test (a round number)
_MIN_SIGNALS = 12  # with fewer logits than this, as many principal components are added to the supervision
_MOST_SIGNALS = 100  # of more logits than this, only those that are highest for the class are used
_RESTARTS = 20  # of k-means, which stops in local optima
_MOST_ITERATIONS = 25  # of k-means
_ROWS_AT_ONCE = 2048  # whose similarities to the centroids of every restart are held together
_CLUSTER_SCALE = 10  # makes a separated cluster's score outweigh those of k-means, which are about 1 at most


@dataclass(frozen=True)
class Decomposition:
    """An image of the class is in the subgroup where `weight @ features + bias` is highest."""

    label: int
    weight: Floats  # (subgroups, features); no rows if the class could not be decomposed
    bias: Floats
    problem: str = ""  # why it could not


def decompose(
    examples: Examples, logits: Floats, similarity: Floats | None, settings: SubgroupSettings, seed: int
) -> Decomposition:
    """Divide one class into subgroups (section 3.2). `logits` is (n, classes), and `similarity` an optional (n,)."""
    label, blocks = int(examples.labels[0]), (examples.observed.features, *examples.observed.surrogates)

    def undivided(problem: str) -> Decomposition:
        return Decomposition(label, np.empty((0, 0)), np.empty(0), problem)

    if len(examples) < 2 * _MIN_IMAGES:
        return undivided(f"Too few images: a class needs {2 * _MIN_IMAGES} in val to be decomposed.")
    centre, scale = equal_norms(blocks)
    # On its own axes a class keeps every length and angle, and has no more columns than images.
    scaled = np.hstack(blocks, dtype=np.float32)
    scaled -= centre
    scaled *= scale
    if not _is_resolved(x := principal_components(scaled), min(scaled.shape)):
        x = principal_components(scaled := scaled.astype(np.float64))
    if not x.size:
        return undivided("Their features are constant, so nothing tells one image from another.")
    # The logits follow the features' noise too, so equation 1 alone would cut one round cloud into many groups.
    rank, most = rank_above_noise(x, len(centre)), len(examples) // _MIN_IMAGES
    if not rank:
        return undivided("Their features vary alike in every direction, so they make one subgroup.")
    basis = dynamic_svd(x, supervision(x, logits, examples.margins, similarity), settings.delta, min(rank, most))
    if settings.assignment == "cosine":
        directions = basis
        biases: Floats = np.zeros(len(directions))
    else:
        x = x[:, :rank].astype(np.float64)  # the other axes would add only noise and time
        centres = spherical_k_means(x, min(len(basis) + 1, most), seed)  # once centred, k groups span k - 1 directions
        directions, biases = _with_separated_clusters(x, rank, centres)
    used = np.unique(np.argmax(x @ directions.T + biases, axis=1))
    if len(used) < 2:
        return undivided("They make one subgroup. Lower subgroups.delta for more.")
    weight = (axes_of(x.astype(scaled.dtype), scaled, directions[used]) * scale).astype(np.float32)
    return Decomposition(label, weight, (biases[used] - weight @ centre.astype(float)).astype(np.float32))


def _is_resolved(components: Floats, most: int) -> bool:
    """Whether 32 bits were enough. If one axis dwarfs most others, its rounding hides them and leaks into them."""
    spreads = np.linalg.norm(components, axis=0)
    return len(spreads) > most // 2 and bool(spreads[0] < _WIDEST_AT_32_BITS * spreads[most // 2])


def _with_separated_clusters(x: Floats, rank: int, directions: Floats) -> tuple[Floats, Floats]:
    """Add a subgroup for each separated cluster, and drop those left too small. -> (subgroups, axes), (subgroups,)"""
    cells = np.argmax(x @ directions.T, axis=1)
    if not (found := separated_clusters(x, rank, cells, _MIN_IMAGES)):
        return directions, np.zeros(len(directions))
    remaining = cells[~np.any([one.members for one in found], axis=0)]
    sizes = np.bincount(remaining, minlength=len(directions))
    kept = directions[sizes >= max(1, min(_MIN_IMAGES, sizes.max()))]
    biases = [0.0] * len(kept) + [_CLUSTER_SCALE * one.bias for one in found]
    return np.vstack([kept, *(_CLUSTER_SCALE * one.weight for one in found)]), np.array(biases)


def equal_norms(blocks: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return the centre and scale of each column of G_X that give every model's features equal weight. -> 2 x (d,)"""
    centres, scales = [], []
    for block in blocks:
        centres.append(block.mean(axis=0, dtype=np.float64).astype(np.float32))
        spread = np.linalg.norm(block - centres[-1]) / np.sqrt(len(block))
        varies = spread > 1e-5 * np.linalg.norm(centres[-1])  # and not by rounding alone
        scales.append(np.full(block.shape[1], 1 / spread if varies else 0.0, np.float32))
    return np.concatenate(centres), np.concatenate(scales)


def supervision(x: Floats, logits: Floats, margins: Floats, similarity: Floats | None) -> Floats:
    """Build P (section 3.2) from the logits, the loss and any similarity. (n, axes), (n, classes) -> (n, signals)"""
    loss = np.logaddexp(0, -margins)  # the cross-entropy against the strongest other class
    logits = logits - logits.mean(axis=1, keepdims=True)
    single = [loss] if similarity is None else [loss, similarity]
    parts = [(logits, logits.shape[1]), *((signal[:, None], 1) for signal in single)]
    # The rank cannot exceed the number of signals, and two classes give about one. So with few classes the leading
    # principal components are signals too, as in the paper's section 3.1.
    if logits.shape[1] < _MIN_SIGNALS:
        parts.append((x[:, :_MIN_SIGNALS], _MIN_SIGNALS))
    centred = [(signals - signals.mean(axis=0), count) for signals, count in parts]
    return np.hstack([signals * np.sqrt(count) / max(np.linalg.norm(signals), 1e-9) for signals, count in centred])


def dynamic_svd(x: Floats, signals: Floats, delta: float, most: int | None = None) -> Floats:
    """Keep the fewest singular vectors that leave out at most `delta` of the energy (subgroups paper, equation 1).

    We decompose the cross-covariance P'G_X, since on the features alone the rule asks for dozens of subgroups.
    centred (n, features), (n, signals) -> (g, features), where g <= `most`
    """
    along, vectors = principal_axes(cross := signals.astype(x.dtype).T @ x, most)
    energies, whole = (along**2).sum(axis=0), np.square(cross, dtype=np.float64).sum()
    left_out = whole - (np.cumsum(energies) - energies)  # by keeping 0, 1, 2... vectors
    return vectors[: np.count_nonzero(left_out > delta * whole)]


def rank_above_noise(x: Floats, width: int) -> int:
    """Count the directions above white noise (Gavish and Donoho, 2014). x is (n, axes), from `width` features."""
    short, long = sorted((len(x), width))
    values, shape = np.pad(np.linalg.norm(x, axis=0), (0, short - x.shape[1])), short / long
    return int(np.count_nonzero(values > np.polyval([0.56, -0.95, 1.82, 1.43], shape) * np.median(values)))


def spherical_k_means(x: Floats, count: int, seed: int) -> Floats:
    """Cluster by cosine similarity, and return the centroids. (n, features) -> (count, features), each of length 1

    This is Lloyd's algorithm on every row. The restarts advance together, which keeps a thousand small classes cheap.
    """
    points, rng = unit(x).astype(np.float32), np.random.default_rng(seed)
    centroids = points[[rng.choice(len(points), count, replace=False) for _ in range(_RESTARTS)]]
    cells = np.full((len(points), _RESTARTS), -1)
    for _ in range(_MOST_ITERATIONS):
        nearest = _nearest(points, centroids)
        if np.array_equal(nearest, cells):
            break
        cells = nearest
        sums = _sums_by_cell(points, cells, count)
        lengths = np.linalg.norm(sums, axis=2)  # a cell's length is its members' total similarity to its centroid
        centroids[lengths > 0] = unit(sums)[lengths > 0]
    return np.asarray(centroids[lengths.sum(axis=1).argmax()])


def _nearest(points: Floats, centroids: Floats) -> Ints:
    """(n, features), (restarts, count, features) -> (n, restarts)"""
    restarts, count, width = centroids.shape
    similarities = (points[rows] @ centroids.reshape(-1, width).T for rows in chunks(len(points), _ROWS_AT_ONCE))
    return np.concatenate([block.reshape(-1, restarts, count).argmax(axis=2) for block in similarities])


def _sums_by_cell(points: Floats, cells: Ints, count: int) -> Floats:
    """(n, features), (n, restarts) -> (restarts, count, features)"""
    restarts = cells.shape[1]
    rows = (cells + count * np.arange(restarts)).ravel()
    starts = np.arange(0, len(rows) + 1, restarts)
    membership = sparse.csc_array((np.ones(len(rows), np.float32), rows, starts), (restarts * count, len(points)))
    return np.asarray(membership @ points).reshape(restarts, count, -1)


@dataclass(frozen=True)
class ClassSubgroups:
    label: int
    problem: str  # why the class could not be decomposed
    slices: tuple[Slice, ...] = ()  # numbered from the weakest
    excess_errors: float = 0  # how many more errors the weakest has than its size would give it

    @classmethod
    def of(cls, decomposition: Decomposition, examples: Examples) -> Self:
        if decomposition.problem:
            return cls(decomposition.label, decomposition.problem)
        with_surrogates = bool(examples.observed.surrogates)
        partition = Partition.linear(decomposition.weight, decomposition.bias, with_surrogates=with_surrogates)
        cells = partition(examples.observed).argmax(axis=1)
        excess = np.bincount(cells, examples.errors - examples.errors.mean(), len(partition.bias))
        scorers = [Cell(partition=partition, index=index) for index in np.argsort(-excess, kind="stable").tolist()]
        return cls(decomposition.label, "", numbered_subgroups("subgroups", scorers, decomposition.label), excess.max())


def numbered_subgroups(source: str, scorers: Sequence[Scorer], label: int) -> tuple[Slice, ...]:
    attributes = (Attribute(source, scorer.key, scorer, subgroup=number) for number, scorer in enumerate(scorers, 1))
    return tuple(Slice(attribute, label) for attribute in attributes)


def find_subgroups(
    head: Heads, class_direction: Floats | None, settings: SubgroupSettings, seed: int, examples: Examples
) -> ClassSubgroups:
    """Decompose and rate one class. Any `class_direction`, (features,), gives the class similarity as a signal."""
    features = examples.observed.features
    similarity = None if class_direction is None else features @ class_direction
    likely = np.sort(np.argsort(-head.logits(features.mean(axis=0, keepdims=True))[0])[:_MOST_SIGNALS])
    logits = replace(head, weight=head.weight[:, likely], bias=head.bias[:, likely]).logits(features)
    return ClassSubgroups.of(decompose(examples, logits, similarity, settings, seed), examples)
