"""The metrics of a binary classifier at its decision threshold."""

from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Floats
from ladder_ray.core.statistics import binary_auroc

_BINS = 10  # the usual number for the expected calibration error


@dataclass(frozen=True)
class Diagnostics:
    sensitivity: float
    specificity: float
    precision: float | None  # None if no image is called positive
    auroc: float
    calibration_error: float


def diagnostics(positive: Bools, predicted: Bools, probability: Floats, prevalence: float) -> Diagnostics | None:
    """Compute the metrics with the images reweighted to a positive share of `prevalence`. The arrays are (n,).

    Precision and calibration depend on that share, which a slice of one class would change. The calibration error is
    the mean gap between probability and outcome in bins of equal width. Returns None unless both classes occur.
    """

    if positive.all() or not positive.any():
        return None
    weights = np.where(positive, prevalence / positive.sum(), (1 - prevalence) / (~positive).sum())
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    return Diagnostics(
        sensitivity=float(predicted[positive].mean()),
        specificity=float(1 - predicted[~positive].mean()),
        precision=float(np.average(positive[predicted], weights=weights[predicted])) if predicted.any() else None,
        auroc=binary_auroc(positive, probability),
        calibration_error=float(np.abs(np.bincount(bins, weights * (probability - positive))).sum()),
    )
