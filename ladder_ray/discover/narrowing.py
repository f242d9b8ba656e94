"""What more can be said of a cause that spans the classes: where it does most harm, and which answer it draws."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from ladder_ray.core.statistics import gap_and_error
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.cause import Cause
from ladder_ray.discover.class_groups import ClassGroup
from ladder_ray.discover.draws import FEWEST_CLASSES, Draw, is_drawn
from ladder_ray.discover.slice_test import Contrast

_DRAWN_SHARE = 0.1  # of a cause's errors, from which one answer is worth a mention


def worst_groups(contrast: Contrast, groups: Sequence[ClassGroup], rate: float) -> tuple[ClassGroup, ...]:
    """Those whose gap exceeds that of the other classes, by a z-test with Bonferroni's correction. The worst first."""
    excess = {}
    for group in groups:
        inside = np.isin(contrast.labels, group.labels)
        sides = [contrast.take(rows) for rows in (inside, ~inside)]
        fewest = min(np.bincount(side.members, minlength=2).min() for side in sides)
        if fewest < 2 * THRESHOLDS.min_members:
            continue
        own, others = (gap_and_error(side.members, side.errors, side.strata, side.groups) for side in sides)
        if own[0] - others[0] > np.hypot(own[1], others[1]) * -scipy.special.ndtri(rate / len(groups)):
            excess[group] = own[0]
    return tuple(sorted(excess, key=excess.__getitem__, reverse=True))


def drawn_answer(contrast: Contrast, rate: float, rng: np.random.Generator) -> Draw | None:
    """The members' commonest wrong answer, if the other errors of the same classes get it less often."""
    errors = contrast.take(contrast.errors)
    counts = np.bincount(errors.answers[errors.members], minlength=1)
    answer, level = int(counts.argmax()), rate / max(len(np.unique(errors.answers)), 1)
    drawn = is_drawn(errors.labels, errors.answers, answer)
    classes = len(np.unique(errors.labels[drawn & errors.members]))
    if classes < FEWEST_CLASSES or counts[answer] < _DRAWN_SHARE * counts.sum():
        return None
    is_sure = errors._replace(errors=drawn).p_value(level, rng) <= level
    return Draw(answer, int(counts[answer]), classes) if is_sure else None


def with_their_own_draws(causes: Sequence[Cause]) -> list[Cause]:
    """A broad cause seems to draw an answer if it holds a narrow one that does. The answer is the narrow one's."""

    def pull(cause: Cause) -> float:
        return cause.draw.count / sum(part.inside.size for part in cause.weak) if cause.draw else 0

    def is_borrowed(cause: Cause) -> bool:
        rivals = (other for other in causes if other.draw and cause.draw and other.draw.answer == cause.draw.answer)
        return pull(cause) < max(map(pull, rivals), default=0) / 2

    return [replace(cause, draw=None) if is_borrowed(cause) else cause for cause in causes]
