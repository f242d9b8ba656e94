"""The figures by which a model of two classes is judged at its threshold."""

from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Bools, Floats

_BINS = 10


@dataclass(frozen=True)
class Diagnostics:
    sensitivity: float
    specificity: float
    precision: float | None  # None if no image is called positive
    auroc: float
    calibration_error: float


def diagnostics(positive: Bools, said: Bools, probability: Floats, prevalence: float) -> Diagnostics | None:
    """With the images weighted so that the positives are a share `prevalence`. None unless both kinds occur.

    Precision and calibration depend on that share, and a slice of one class would otherwise change it. The
    calibration error is the mean gap between probability and outcome, in ten bins of equal width.
    """
    from sklearn.metrics import roc_auc_score  # slow to import, and every command reads this module

    if positive.all() or not positive.any():
        return None
    weights = np.where(positive, prevalence / positive.sum(), (1 - prevalence) / (~positive).sum())
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    return Diagnostics(
        sensitivity=float(said[positive].mean()),
        specificity=float(1 - said[~positive].mean()),
        precision=float(np.average(positive[said], weights=weights[said])) if said.any() else None,
        auroc=float(roc_auc_score(positive, probability)),
        calibration_error=float(np.abs(np.bincount(bins, weights * (probability - positive))).sum()),
    )
