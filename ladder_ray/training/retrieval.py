"""How well held-out images and their reports find each other, and whether one encoder does it better than another."""

from dataclasses import dataclass

import numpy as np
import scipy

from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.statistics import clustered_error

_CHANCE = 0.05  # that an encoder which is no better is called better


@dataclass(frozen=True)
class Retrieval:
    auroc: float  # how often a report ranks its own image above an image with another report
    recall_at_1: float  # how often an image's nearest report is its own, or one with the same words
    recall_at_10: float


@dataclass(frozen=True)
class Gain:
    """In the AUROC, with an interval by patient that allows for having picked the best of several checkpoints."""

    value: float
    interval: tuple[float, float]


def placements(similarity: Floats, own: Ints) -> Floats:
    """For each image, the share of the images with other reports that its report ranks lower. -> (n,)

    `similarity` is (images, distinct reports), and `own` gives each image's report. Unlike a recall, this gains nothing
    from always answering with the commonest report.
    """
    found = np.empty(len(own))
    for rows in rows_by(own):
        scores = similarity[:, own[rows[0]]]
        others = np.sort(np.delete(scores, rows))
        found[rows] = np.mean([np.searchsorted(others, scores[rows], side) for side in ("left", "right")], axis=0)
        found[rows] /= len(others)
    return found


def retrieval(similarity: Floats, own: Ints) -> Retrieval:
    ranks = (similarity >= similarity[np.arange(len(own)), own][:, None]).sum(axis=1)
    return Retrieval(float(placements(similarity, own).mean()), float(np.mean(ranks <= 1)), float(np.mean(ranks <= 10)))


def gain(before: Floats, after: Floats, groups: Ints, checkpoints: int) -> Gain:
    """Compare two encoders' `placements` of the same images. All (n,)"""
    change, patients = after - before, len(np.unique(groups))
    # The other images vary too, and add about as much again as the own ones, as in DeLong's variance of an AUROC.
    error = clustered_error(change - change.mean(), groups) * np.sqrt(2 * patients / (patients - 1)) / len(change)
    reach = float(error * scipy.stats.t.isf(_CHANCE / 2 / checkpoints, patients - 1))
    return Gain(float(change.mean()), (float(change.mean()) - reach, float(change.mean()) + reach))
