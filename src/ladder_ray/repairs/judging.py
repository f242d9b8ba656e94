"""Comparing repairs without true groups: accuracy out of fold, with each slice counting as much as the rest."""

import numpy as np

from ladder_ray.core.arrays import Floats, centre_within, rows_by
from ladder_ray.repairs.training import Training

_FEWEST_MEMBERS = 5


def balancing_weights(training: Training) -> Floats:
    """Classes weigh alike, and so do the inside and the outside of each of a class's slices. -> (n,), summing to 1"""
    weights = np.zeros(len(training.labels))
    for rows in rows_by(training.labels):
        sides = [cue.members[rows] for cue in training.cues if cue.label in (None, training.labels[rows[0]])]
        even = [
            np.where(members, 1 / members.sum(), 1 / (~members).sum())
            for members in sides
            if min(members.sum(), (~members).sum()) >= _FEWEST_MEMBERS
        ]
        mine = np.sum(even, axis=0) if even else np.ones(len(rows))
        weights[rows] = mine / mine.sum()
    return np.asarray(weights / weights.sum())


def balanced_accuracy(training: Training, held_out: Floats) -> float:
    return float(balancing_weights(training) @ (held_out > 0))


def lead(training: Training, first: Floats, second: Floats) -> float:
    """How far the first margins beat the second in balanced accuracy, in standard errors of the paired difference."""
    weights, gained = balancing_weights(training), (first > 0).astype(float) - (second > 0)
    noise = weights * centre_within(gained, training.labels)
    error = np.linalg.norm(noise if training.groups is None else np.bincount(training.groups, noise))
    return float(weights @ gained / max(error, 1e-12))
