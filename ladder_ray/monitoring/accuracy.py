"""The accuracy to expect on unlabelled traffic, if its mix of classes and causes is what has changed.

The mix is estimated by black-box shift estimation (Lipton et al., 2018), and a few labels are brought in by
prediction-powered inference (Angelopoulos et al., 2023).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints, chunks
from ladder_ray.core.statistics import Estimate, clopper_pearson, proportion

# Images of a cell whose share is estimated by itself, and such cells. No share can be negative, so with many cells
# noise would inflate the small ones, which are the weak ones.
_FEWEST_IN_A_PART, _MOST_PARTS = 25, 8
_FEWEST_IN_A_BAND, _MOST_BANDS = 100, 8  # for the other cells of one cause
_DRAWS = 200
_LOGITS_AT_ONCE = 2**21
_MOST_GAIN = 4  # labels are never taken to be worth more than this many times their number


@dataclass(frozen=True)
class Judged:
    """What is known of some images without their labels."""

    logits: Callable[[slice], Floats]  # of some rows, (n, cells), from a discriminant that never saw them
    answers: Ints  # the classifier's
    groups: Ints | None = None

    @property
    def units(self) -> Ints:
        """Each image's group, numbered from 0. With no groups, each image is one."""
        return np.arange(len(self.answers)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]


@dataclass(frozen=True)
class Shift:
    accuracy: Estimate
    chances: Floats  # (traffic,): that each answer is right
    shares: Floats  # (causes,): of the traffic, that are each one's weak images
    draws: Floats  # (draws, causes): bootstrap draws of how much those have grown
    signatures: tuple[Floats, Floats]  # each (n, parts), for the reference and the traffic


def estimate_shift(
    reference: Judged,
    traffic: Judged,
    cells: tuple[Ints, Ints, Ints],
    right: Bools,
    weak: Bools,
    rng: np.random.Generator,
) -> Shift:
    """`cells` is from `cells_of`. `right` (n,) and `weak` (n, causes) are those of the reference images."""
    cell, cell_classes, cell_causes = cells
    sizes, parts = np.bincount(cell), _parts(cell, cell_causes, right)
    of_cells, of_images = (np.eye(parts.max() + 1)[one] for one in (parts, parts[cell]))
    within = sizes / (sizes @ of_cells)[parts]
    known, new = (
        np.vstack([posterior @ of_cells for _, posterior in _posteriors(images, within)])
        for images in (reference, traffic)
    )

    def part_means(values: Floats, counts: Floats) -> Floats:
        return np.asarray((of_images.T * counts) @ values / np.maximum(counts @ of_images, 1e-12)[:, None])

    def mix(counts: Floats, drawn: Floats) -> Floats:
        """The shares of the parts whose mean signatures add up to the traffic's."""
        system = np.vstack([part_means(known, counts).T, np.full(known.shape[1], 10)])
        found = scipy.optimize.nnls(system, np.append(drawn @ new / drawn.sum(), 10), maxiter=10_000)[0]
        return np.asarray(found / found.sum())

    everyone = np.ones(len(known)), np.ones(len(new))
    prior = within * (mix(*everyone) + 1 / len(new))[parts]
    before, chances = (_chances_right(images, prior, cell_classes) for images in (reference, traffic))
    outcomes = np.column_stack([right - before, weak])

    def figures(counts: Floats, drawn: Floats) -> Floats:
        """The mean chance, corrected by how far it is off in each part. Then each cause's growth."""
        found = mix(counts, drawn) @ part_means(outcomes, counts)
        return np.asarray(found + np.append(drawn @ chances / drawn.sum(), -counts @ weak / counts.sum()))

    units = reference.units, traffic.units
    draws = np.stack([figures(*(rng.exponential(size=own.max() + 1)[own] for own in units)) for _ in range(_DRAWS)])
    independent = len(new) ** 2 / (np.bincount(traffic.units) ** 2).sum()  # Kish's effective size
    value, *growth = figures(*everyone)
    value = float(np.clip(value, 0, 1))
    # The traffic's own accuracy also varies about what its images lead one to expect.
    variance = draws[:, 0].var() + (chances * (1 - chances)).mean() / independent
    accuracy = _with_interval(value, variance, min(len(known), independent))
    return Shift(accuracy, chances, weak.mean(axis=0) + growth, draws[:, 1:], (known, new))


def prediction_powered(right: Bools, labelled_chances: Floats, chances: Floats, groups: Ints | None = None) -> Estimate:
    """From a random few of the traffic that have labels. It holds however wrong the `chances` are (PPI++).

    If some of the few share one of the `groups`, the labels alone are used, with each group as one.
    """
    if groups is not None and len(np.unique(groups)) < len(groups):
        return Estimate(float(right.mean()), proportion(right, groups).interval)
    spread = labelled_chances.var()
    slope = np.clip(np.mean((right - right.mean()) * labelled_chances) / spread, 0, 1) if spread > 1e-9 else 0.0
    value = float(np.clip(right.mean() + slope * (chances.mean() - labelled_chances.mean()), 0, 1))
    left = (right - slope * labelled_chances).var() + slope**2 * spread * len(right) / len(chances)
    gain = np.clip(right.var() / max(left, 1e-12), 1, _MOST_GAIN)
    return Estimate(value, clopper_pearson(value, float(len(right) * gain)))


def pooled(one: Estimate, other: Estimate) -> Estimate | None:
    """Weigh two independent estimates by their precision. None if they contradict each other."""
    first, second = ((np.ptp(each.interval) / 3.92) ** 2 + 1e-12 for each in (one, other))
    if abs(one.value - other.value) > 1.96 * np.sqrt(first + second):
        return None
    value = (one.value * second + other.value * first) / (first + second)
    return _with_interval(float(value), first * second / (first + second), np.inf)


def _parts(cell: Ints, causes: Ints, right: Bools) -> Ints:
    """For each cell, the part whose share is estimated. Small cells, or very many, are pooled by cause and accuracy."""
    sizes = np.bincount(cell)
    alone = (sizes >= _FEWEST_IN_A_PART) & ((sizes >= _FEWEST_IN_A_PART).sum() <= _MOST_PARTS)
    codes, order = -1 - np.arange(len(sizes)), np.argsort(np.bincount(cell, right) / sizes, kind="stable")
    for cause in np.unique(causes[~alone]):
        own = order[(~alone & (causes == cause))[order]]
        bands = np.clip(sizes[own].sum() // _FEWEST_IN_A_BAND, 1, _MOST_BANDS)
        codes[own] = cause * _MOST_BANDS + (np.cumsum(sizes[own]) - sizes[own]) * bands // sizes[own].sum()
    return np.asarray(np.unique(codes, return_inverse=True)[1])


def _posteriors(images: Judged, prior: Floats) -> Iterator[tuple[slice, Floats]]:
    """A batch at a time, since there may be thousands of cells."""
    for at in chunks(len(images.answers), max(1, _LOGITS_AT_ONCE // len(prior))):
        yield at, scipy.special.softmax(images.logits(at) + np.log(prior), axis=1)


def _chances_right(images: Judged, prior: Floats, cell_classes: Ints) -> Floats:
    batches = _posteriors(images, prior)
    return np.concatenate(
        [(posterior * (cell_classes == images.answers[at, None])).sum(axis=1) for at, posterior in batches]
    )


def _with_interval(value: float, variance: float, most: float) -> Estimate:
    """That of a proportion with this variance, from at `most` so many images."""
    size = min(max(value * (1 - value), np.sqrt(variance)) / max(variance, 1e-12), most)
    return Estimate(value, clopper_pearson(value, float(size)))
