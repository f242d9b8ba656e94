"""Where to threshold a score to make a slice."""

import sys

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, centre_within, rows_by
from ladder_ray.core.thresholds import THRESHOLDS


def best_cut(scores: Floats, target: Floats, strata: Ints) -> float | None:
    """Return the threshold above which the images correlate most with `target`, within strata. All (n,)

    It is None if no threshold leaves enough images on both sides. An image with no score is never above it.
    """
    known = np.flatnonzero(np.isfinite(scores))
    order = known[np.argsort(-scores[known], kind="stable")]
    ordered, steps = scores[order], np.empty(len(order))
    counts = np.bincount(strata)
    for places in rows_by(strata[order]):  # what each next member adds to the membership's sum of squares
        steps[places] = 1 - (2 * np.arange(len(places)) + 1) / counts[strata[order[places[0]]]]
    sizes = np.flatnonzero(ordered[:-1] > ordered[1:]) + 1
    sizes = sizes[(sizes >= THRESHOLDS.min_members) & (sizes <= len(scores) - THRESHOLDS.min_members)]
    if not len(sizes):
        return None
    covariance, squares = (np.cumsum(one)[sizes - 1] for one in (centre_within(target, strata)[order], steps))
    best = sizes[np.argmax(covariance / np.sqrt(np.maximum(squares, 1)))]
    return _roundest_between(float(ordered[best]), float(ordered[best - 1]))


def _roundest_between(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, sys.float_info.dig))
    return next((one for one in rounded if low < one < high), middle)
