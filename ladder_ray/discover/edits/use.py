"""Whether the classifier uses an attribute: does an edit of it turn more answers than a sham edit does?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.heads import margins
from ladder_ray.core.statistics import paired_interval
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.edits.edit import CARRIED, MOSTLY_CARRIED

_CONSISTENT = 0.7  # the share of images whose margins must move as expected; chosen by trial
_FEW_CLASSES = 4  # with more, each has too few edited images to be tested alone
_NEGLIGIBLE = 0.15  # for "not used", the effect's interval must end below this, and a sham must turn no larger share


class EditedImages(NamedTuple):
    """Images after an edit one way, which would turn their answers if the classifier used the attribute."""

    rows: Ints
    groups: Ints  # images with one number count as one
    labels: Ints  # the class that each answer would turn to, or from
    towards: Bools
    logits: Floats  # (2, n, classes): after the edit, and after the sham

    def of_class(self, label: int) -> "EditedImages":
        """No images, if it has too few."""
        at = np.flatnonzero(self.labels == label)
        at = at if len(at) >= THRESHOLDS.min_members else at[:0]
        return EditedImages(self.rows[at], self.groups[at], self.labels[at], self.towards[at], self.logits[:, at])


@dataclass(frozen=True)
class Answers:
    rows: Ints
    answers: Ints  # (2, n): after the edit, and after the sham
    turned: Bools  # (2, n): in the way that was expected


@dataclass(frozen=True)
class Use:
    used: bool | None
    effect: float  # the share of answers that the edit turned, less the sham's
    interval: tuple[float, float]
    ways: tuple[Answers, ...]  # adding, and removing
    doubt: str | None = None  # why `used` is None


def use_in_any_class(ways: Sequence[EditedImages], carried: float, least: float, rate: float) -> Use:
    """Test all the images together. Failing that, test class by class, since one that ignores it dilutes the rest."""
    together, labels = use_of(ways, carried, least, rate), np.unique(np.concatenate([way.labels for way in ways]))
    if together.used or not 1 < len(labels) <= _FEW_CLASSES:
        return together
    for label in labels:
        own = [way.of_class(label) for way in ways]
        if any(len(way.rows) for way in own) and (use := use_of(own, carried, least, rate / len(labels))).used:
            return use
    return together


def use_of(ways: Sequence[EditedImages], carried: float, least: float, rate: float) -> Use:
    """`ways` are adding and removing. The edit `carried` a share of the attribute, and an effect counts from `least`.

    Any damage to an image makes the classifier less sure, and may favour one class. So each way must move the margins
    as expected, in most images by more than the sham does. A way with no images shows nothing either way.
    """
    found, consistent = [], True
    for way in ways:
        answers = way.logits.argmax(axis=2)
        found.append(Answers(way.rows, answers, (answers == way.labels) == way.towards))
        if len(way.rows):
            edit, sham = (margins(logits, way.labels) for logits in way.logits)
            moves = np.where(way.towards, edit - sham, sham - edit)
            consistent &= bool(np.mean(moves > 0) >= _CONSISTENT and _positive_p(moves, way.groups) <= rate)
    gained = np.concatenate([one.turned[0].astype(float) - one.turned[1] for one in found])
    effect, (low, high) = float(gained.mean()), paired_interval(gained, np.concatenate([one.groups for one in ways]))
    masked = max(way.turned[1].mean() for way in found if len(way.rows)) >= _NEGLIGIBLE
    if carried >= CARRIED and consistent and low > 0 and effect >= least:
        return Use(True, effect, (low, high), tuple(found))
    doubts = {
        "the edit carries too little of it": carried < CARRIED or (carried < MOSTLY_CARRIED and high < _NEGLIGIBLE),
        "the sham turns many answers too": masked,
        "the answers do not follow the edit both ways": high >= _NEGLIGIBLE and not consistent,
        "the effect is too small to be sure of": high >= _NEGLIGIBLE,
    }
    doubt = next((why for why, holds in doubts.items() if holds), None)
    return Use(None if doubt else False, effect, (low, high), tuple(found), doubt)


def _positive_p(moves: Floats, groups: Ints) -> float:
    """The one-sided p-value of a t-test that the mean move is positive, over the groups' means."""
    group = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(group, moves) / np.bincount(group)
    if len(means) < 2:
        return 1.0
    return float(scipy.stats.t.sf(means.mean() / max(scipy.stats.sem(means), 1e-9), len(means) - 1))
