"""Islands: small groups that a clear gap parts from the rest of their class.

k-means follows the widest spread, so it cuts through a small group however far off that lies.
"""

from typing import NamedTuple

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, rows_by
from ladder_ray.discover.thresholds import mixture_likelihood

_CLEAR_GAP = 6  # between the two sides' means, in standard deviations of the wider side
_IMAGES_AN_AXIS = 8  # with fewer, any group can be set apart
_MOST_ROUNDS = 12


class Island(NamedTuple):
    """`x @ weight + bias` is how far an image is on the island's side, in standard deviations."""

    gap: float
    members: Bools
    weight: Floats
    bias: float


def islands(x: Floats, rank: int, cells: Ints, fewest: int) -> list[Island]:
    """Those that are reached from one of the `cells`, or from an end of one of the first `rank` axes. None overlap.

    x is (n, axes), centred and on its principal axes.
    """
    rank = min(rank, len(x) // _IMAGES_AN_AXIS)
    spread = x[:, :rank].std(axis=0)
    white, found = x[:, :rank] / spread, list[Island]()
    starts = [*(white[rows].mean(axis=0) for rows in rows_by(cells)), *np.diag(np.sign((white**3).sum(axis=0)))]
    for one in sorted(filter(None, (_settled(white, start, fewest) for start in starts)), key=lambda one: -one.gap):
        if one.gap >= _CLEAR_GAP and not any((one.members & other.members).any() for other in found):
            found.append(one._replace(weight=np.pad(one.weight / spread, (0, x.shape[1] - rank))))
    return found


def _settled(white: Floats, direction: Floats, fewest: int) -> Island | None:
    """Cut along a direction, then turn to the members' mean, which on white axes is Fisher's discriminant."""
    sizes, members = np.arange(fewest, len(white) // 2 + 1), np.zeros(len(white), bool)
    for _ in range(_MOST_ROUNDS):
        ordered = np.sort(scores := white @ direction)[::-1]
        before, members = members, scores > ordered[sizes[np.argmax(mixture_likelihood(ordered, sizes))]]
        if members.sum() < fewest:
            return None
        if (members == before).all():
            break
        direction = white[members].mean(axis=0)
    # Among many axes, a few stray images stand apart by their own pull on the direction. So each is left out of it.
    count, scores = members.sum(), white @ direction
    scores[members] = (scores[members] * count - (white[members] ** 2).sum(axis=1)) / (count - 1)
    inside, outside = scores[members].mean(), scores[~members].mean()
    within = max(scores[members].std(), scores[~members].std(), 1e-2 * scores.std())
    return Island(float((inside - outside) / within), members, direction / within, -(inside + outside) / 2 / within)
