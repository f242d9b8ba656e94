"""Detecting labels that are the model's classes in another order."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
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
    # Most pairs of classes are never confused, so the table of shares is sparse. Each label may always stay as it is.
    shape, own = (len(present), len(targets)), (np.arange(len(present)), np.searchsorted(targets, present))
    shares = csr_array((1 / np.bincount(rows)[rows], (rows, np.searchsorted(targets, predicted[fitting]))), shape)
    costs = shares + csr_array((np.full(len(present), 1e-6), own), shape)
    costs.data = 2 - costs.data
    best = targets[min_weight_full_bipartite_matching(costs)[1]]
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
