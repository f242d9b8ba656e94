"""How weak a slice looks on the proposing half, and where to threshold a score to make a slice."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.examples import Examples

# Which slices are proposed. Every test costs the other candidates power. The values were chosen by trial.
WORTH_A_TEST = 2.0  # standard errors of excess soft error
_MIN_EXCESS_ELSEWHERE = 2.0  # the same for a slice that spans classes, once its strongest class is left out
_MIN_MEMBERS, _MIN_SHARE, _MAX_SHARE = 8, 0.02, 0.8  # a slice and the rest must both be large enough to compare
_SMALL_SLICE, _SMALL_SLICE_POWER = 10, 0.3  # how much a cut prefers a small slice, whose name fits more of its members


class Cut(NamedTuple):
    threshold: float
    strength: float  # the slice's excess soft error, in standard errors


def soft_errors(examples: Examples) -> Floats:
    """Return a sigmoid of the negated margin, centred within classes. It counts near misses too. -> (n,)"""
    spread = centre_within(examples.margins, examples.strata).std()
    return centre_within(expit(-examples.margins / max(spread / 2, 1e-9)), examples.strata)


def excess_soft_error(members: Bools, examples: Examples) -> float:
    """Return how far the members' soft error is above the rest's, in standard errors; 0 for too few members."""
    soft_error = soft_errors(examples)
    error = soft_error.std() * np.sqrt(members.sum() * (~members).mean())
    return float(soft_error[members].sum() / error) if error > 1e-12 and members.sum() >= _MIN_MEMBERS else 0.0


def best_cut(scores: Floats, examples: Examples, *, bimodal: bool = False) -> Cut | None:
    """Choose the threshold on (n,) scores above which the soft error most exceeds the rest's; None if there is none.

    Set `bimodal` if the score stands for an attribute that an image has or lacks. The cut then also seeks the gap
    between the two modes and prefers a small slice, so that the attribute's name is true of the members.
    """
    soft_error, known = soft_errors(examples), np.flatnonzero(np.isfinite(scores))
    order, count = known[np.argsort(-scores[known], kind="stable")], len(scores)
    ordered = scores[order]
    sizes = np.flatnonzero(ordered[:-1] > ordered[1:]) + 1
    two_valued = len(sizes) == 1  # such a score has only one cut, however many images are above it
    most = count - _MIN_MEMBERS if two_valued else _MAX_SHARE * count
    sizes = sizes[(sizes >= max(_MIN_MEMBERS, _MIN_SHARE * count)) & (sizes <= most)]
    if not len(sizes) or soft_error.std() < 1e-12:
        return None
    balance = sizes * (count - sizes) / count
    strength = np.cumsum(soft_error[order])[sizes - 1] / (soft_error.std() * np.sqrt(balance))
    objective = strength
    if bimodal:
        preference = (_SMALL_SLICE / balance) ** _SMALL_SLICE_POWER
        objective = np.maximum(strength, 0) ** 2 * preference + mixture_likelihood(ordered, sizes)
    best = int(np.argmax(objective))
    return Cut(float(ordered[sizes[best] - 1] + ordered[sizes[best]]) / 2, float(strength[best]))


def mixture_likelihood(ordered: Floats, sizes: Ints) -> Floats:
    """Score each split of the sorted values into the first `sizes` and the rest. (n,), (splits,) -> (splits,)

    The score is the log-likelihood, up to a constant, of two Gaussians of equal variance (Kittler and Illingworth,
    1986). Unlike Otsu's criterion, it finds a small minority.
    """
    count, centred = len(ordered), ordered - ordered.mean()
    rest = count - sizes
    within = centred @ centred - np.cumsum(centred)[sizes - 1] ** 2 * count / (sizes * rest)
    return np.asarray(sizes * np.log(sizes) + rest * np.log(rest) - count / 2 * np.log(np.maximum(within, 1e-300)))


def spans_classes(attribute: Floats | Bools, examples: Examples) -> bool:
    """Return whether an (n,) attribute still goes with soft errors once its strongest class is left out."""
    soft_error, members = soft_errors(examples), centre_within(attribute, examples.strata)
    excess = np.bincount(examples.strata, members * soft_error)
    sizes = np.maximum(np.bincount(examples.strata), 1)
    variance = np.bincount(examples.strata, members**2) * np.bincount(examples.strata, soft_error**2) / sizes
    others = np.arange(len(excess)) != np.argmax(excess)
    return bool(excess[others].sum() > _MIN_EXCESS_ELSEWHERE * np.sqrt(variance[others].sum()) + 1e-9)
