"""Where a score should be cut to make a slice."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.examples import Examples

WORTH_A_TEST = 2.0  # standard errors; testing a weaker slice would only cost the other candidates power
_FEWEST_MEMBERS = 8
_SMALLEST_SHARE, _LARGEST_SHARE = 0.02, 0.8


class Cut(NamedTuple):
    threshold: float
    strength: float  # the slice's excess doubt, in standard errors


def soft_errors(examples: Examples) -> Floats:
    """A soft error, less its class's mean. It counts near misses too, so that a handful of errors does not decide."""
    spread = centre_within(examples.margins, examples.strata).std()
    return centre_within(expit(-examples.margins / max(spread / 2, 1e-9)), examples.strata)


def excess_soft_error(members: Bools, examples: Examples) -> float:
    """How far the members' doubt is above the rest's, in standard errors; 0 for too few members."""
    soft_error = soft_errors(examples)
    error = soft_error.std() * np.sqrt(members.sum() * (~members).mean())
    return float(soft_error[members].sum() / error) if error > 1e-12 and members.sum() >= _FEWEST_MEMBERS else 0.0


def best_cut(scores: Floats, examples: Examples, *, two_kinds: bool = False) -> Cut | None:
    """The threshold over which doubt is most out of line with the rest of the class, if any cut is possible.

    With `two_kinds` the score stands for an attribute that an image has or lacks. The cut then also seeks the gap
    between the two, and leans to the narrow side, so that the attribute's name is true of the members.
    """
    soft_error, known = soft_errors(examples), np.flatnonzero(np.isfinite(scores))
    order, count = known[np.argsort(-scores[known], kind="stable")], len(scores)
    ordered = scores[order]
    sizes = np.flatnonzero(ordered[:-1] > ordered[1:]) + 1
    yes_or_no = len(sizes) == 1  # it cannot be cut anywhere else, however common its yes
    most = count - _FEWEST_MEMBERS if yes_or_no else _LARGEST_SHARE * count
    sizes = sizes[(sizes >= max(_FEWEST_MEMBERS, _SMALLEST_SHARE * count)) & (sizes <= most)]
    if not len(sizes) or soft_error.std() < 1e-12:
        return None
    balance = sizes * (count - sizes) / count
    strength = np.cumsum(soft_error[order])[sizes - 1] / (soft_error.std() * np.sqrt(balance))
    merit = strength
    if two_kinds:
        merit = np.maximum(strength, 0) ** 2 * (10 / balance) ** 0.3 + mixture_likelihood(ordered, sizes)
    best = int(np.argmax(merit))
    return Cut(float(ordered[sizes[best] - 1] + ordered[sizes[best]]) / 2, float(strength[best]))


def mixture_likelihood(ordered: Floats, sizes: Ints) -> Floats:
    """The log-likelihood, up to a constant, of two Gaussians of one variance that part after each of `sizes`.

    This is the minimum-error criterion of Kittler and Illingworth (1986). Unlike Otsu's, it finds a small minority.
    """
    count, centred = len(ordered), ordered - ordered.mean()
    rest = count - sizes
    within = centred @ centred - np.cumsum(centred)[sizes - 1] ** 2 * count / (sizes * rest)
    return np.asarray(sizes * np.log(sizes) + rest * np.log(rest) - count / 2 * np.log(np.maximum(within, 1e-300)))
