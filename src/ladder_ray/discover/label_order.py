"""Whether the labels look like the model's classes in another order."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from ladder_ray.core.arrays import Ints

_LEAST_GAIN = 0.1  # in accuracy, with the classes weighing alike
_CHANCE = 1e-3


def permutation(labels: Ints, predicted: Ints) -> dict[int, int]:
    """The labels that should be read as another class, and as which; nothing if no renaming does clearly better.

    The renaming is fitted to every other image of each class and judged on the rest, since with one image a class
    some renaming always fits.
    """
    order = np.argsort(labels, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    fitting, judged = order[place % 2 == 0], order[place % 2 == 1]
    if not len(judged):
        return {}
    given, rows = np.unique(labels[fitting], return_inverse=True)
    said = np.union1d(given, predicted[fitting])
    shares = np.zeros((len(given), len(said)))
    np.add.at(shares, (rows, np.searchsorted(said, predicted[fitting])), 1 / np.bincount(rows)[rows])
    best = said[linear_sum_assignment(shares + 1e-6 * (given[:, None] == said), maximize=True)[1]]
    truth, answers = labels[judged], predicted[judged]
    gained = (best[np.searchsorted(given, truth)] == answers).astype(int) - (truth == answers)
    moved = best != given
    touched = np.isin(truth, given[moved])
    if (
        not gained.any()
        or binomtest(int((gained > 0).sum()), int((gained != 0).sum()), alternative="greater").pvalue > _CHANCE
    ):
        return {}
    if np.average(gained[touched], weights=1 / np.bincount(truth)[truth[touched]]) < _LEAST_GAIN:
        return {}
    return dict(zip(given[moved].tolist(), best[moved].tolist(), strict=True))
