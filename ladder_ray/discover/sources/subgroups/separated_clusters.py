"""Finding small, well-separated clusters, which k-means cuts through because it follows the largest variance."""

from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by

MIN_GAP = 6  # standard deviations between the two sides' means, chosen by trial; a long tail must not pass
_IMAGES_PER_AXIS = 8  # with fewer, any group can be separated
_MAX_ROUNDS = 12  # a bound on the refinement, which stops as soon as the members stay the same


class Cluster(NamedTuple):
    """`x @ weight + bias` is how far an image is on the cluster's side of the gap, in standard deviations."""

    gap: float
    members: Bools
    weight: Floats
    bias: float


def separated_clusters(x: Floats, rank: int, cells: Ints, fewest: int) -> list[Cluster]:
    """Search from each k-means cell and each leading axis for disjoint clusters. x is (n, principal axes), centred."""
    rank = min(rank, len(x) // _IMAGES_PER_AXIS)
    spread = x[:, :rank].std(axis=0)
    whitened, found = x[:, :rank] / spread, list[Cluster]()
    starts = [*(whitened[rows].mean(axis=0) for rows in rows_by(cells)), *np.diag(np.sign((whitened**3).sum(axis=0)))]
    for one in sorted(filter(None, (_refine(whitened, start, fewest) for start in starts)), key=lambda one: -one.gap):
        if one.gap >= MIN_GAP and not any((one.members & other.members).any() for other in found):
            found.append(one._replace(weight=np.pad(one.weight / spread, (0, x.shape[1] - rank))))
    return found


def _refine(whitened: Floats, direction: Floats, fewest: int) -> Cluster | None:
    """Alternately threshold along a direction and point it at the members' mean (whitened: Fisher's discriminant)."""
    sizes, members = np.arange(fewest, len(whitened) // 2 + 1), np.zeros(len(whitened), bool)
    for _ in range(_MAX_ROUNDS):
        ordered = np.sort(scores := whitened @ direction)[::-1]
        before, members = members, scores > ordered[sizes[np.argmax(mixture_likelihood(ordered, sizes))]]
        if members.sum() < fewest:
            return None
        if (members == before).all():
            break
        direction = whitened[members].mean(axis=0)
    # With many axes, a few outliers look separated only by their own part in the mean, so each is left out of it.
    count, scores = members.sum(), whitened @ direction
    scores[members] = (scores[members] * count - (whitened[members] ** 2).sum(axis=1)) / (count - 1)
    inside, outside = scores[members].mean(), scores[~members].mean()
    within = max(scores[members].std(), scores[~members].std(), 1e-2 * scores.std())
    return Cluster(float((inside - outside) / within), members, direction / within, -(inside + outside) / 2 / within)


def mixture_likelihood(ordered: Floats, sizes: Ints) -> Floats:
    """Score each split of the sorted values into the first `sizes` and the rest. (n,), (splits,) -> (splits,)

    The score is the log-likelihood, up to a constant, of two Gaussians of equal variance (Kittler and Illingworth,
    1986). Unlike Otsu's criterion, it finds a small minority.
    """
    count, centred = len(ordered), ordered - ordered.mean()
    rest = count - sizes
    within = centred @ centred - np.cumsum(centred)[sizes - 1] ** 2 * count / (sizes * rest)
    return np.asarray(sizes * np.log(sizes) + rest * np.log(rest) - count / 2 * np.log(np.maximum(within, 1e-300)))
