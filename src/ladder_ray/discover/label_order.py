"""Detecting labels that are the model's classes in another order."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from ladder_ray.core.arrays import Ints

# Calling correct labels permuted would mislead the user, so the gain must be both large and highly significant.
_MIN_GAIN, _MAX_P_VALUE = 0.1, 1e-3  # in class-balanced accuracy, and by a sign test


def permutation(labels: Ints, predicted: Ints) -> dict[int, int]:
    """Map each label that should be read as another class to that class, if that is clearly more accurate. All (n,)"""
    # Some mapping always fits one image a class, so it is fitted on alternate images and judged on the others.
    order = np.argsort(labels, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    fitting, judged = order[place % 2 == 0], order[place % 2 == 1]
    if not len(judged):
        return {}
    present, rows = np.unique(labels[fitting], return_inverse=True)
    targets = np.union1d(present, predicted[fitting])
    shares = np.zeros((len(present), len(targets)))
    np.add.at(shares, (rows, np.searchsorted(targets, predicted[fitting])), 1 / np.bincount(rows)[rows])
    best = targets[linear_sum_assignment(shares + 1e-6 * (present[:, None] == targets), maximize=True)[1]]
    truth, answers = labels[judged], predicted[judged]
    gained = (best[np.searchsorted(present, truth)] == answers).astype(int) - (truth == answers)
    moved = best != present
    touched = np.isin(truth, present[moved])
    better, changed = int((gained > 0).sum()), int((gained != 0).sum())
    if not changed or binomtest(better, changed, alternative="greater").pvalue > _MAX_P_VALUE:
        return {}
    if np.average(gained[touched], weights=1 / np.bincount(truth)[truth[touched]]) < _MIN_GAIN:
        return {}
    return dict(zip(present[moved].tolist(), best[moved].tolist(), strict=True))
