"""What draws answers: an attribute that pulls images of many classes to one wrong answer."""

from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.examples import Examples
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.core.thresholds import THRESHOLDS

_MOST_ANSWERS = 10  # that are searched, since each takes a share of the error rate
FEWEST_CLASSES = 3  # whose images are drawn. With fewer, it is only a confusion


@dataclass(frozen=True)
class Draw:
    answer: int
    count: int  # val images with the attribute that wrongly get this answer
    classes: int  # that those belong to


def common_wrong_answers(labels: Ints, answers: Ints) -> list[int]:
    """Of many classes, the few that the most other classes are taken for.

    Shuffling the answers within classes leaves this as it is, so choosing by it costs a test nothing.
    """
    if len(np.unique(labels)) <= FEW_CLASSES:
        return []
    pairs = np.unique(np.column_stack([labels, answers])[labels != answers], axis=0)
    sources = np.bincount(pairs[:, 1])
    commonest = np.argsort(-sources, kind="stable")[:_MOST_ANSWERS]
    return [int(answer) for answer in commonest if sources[answer] >= THRESHOLDS.min_members]


def is_drawn(labels: Ints, answers: Ints, answer: int) -> Bools:
    return np.asarray((answers == answer) & (labels != answer))


def with_one_error(examples: Examples, answer: int) -> Examples:
    """The examples as if that answer were the only way to be wrong."""
    drawn = is_drawn(examples.labels, examples.answers, answer)
    return replace(examples, margins=1 - 2.0 * drawn, errors=drawn)
