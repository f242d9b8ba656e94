"""The colour of the light: its warmth and its tint, or else the casts of several sites.

If each of several sites or cameras took most of one class's images, two thresholds could not part them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ladder_ray.core.arrays import Floats, centre_within, rows_by
from ladder_ray.core.examples import Examples
from ladder_ray.core.properties import COLUMNS, MEASURES, STOPS, WHITE_BALANCE, as_a_cast
from ladder_ray.core.scorers import Linear
from ladder_ray.core.slices import Attribute
from ladder_ray.core.splits import FEW_CLASSES
from ladder_ray.discover.class_association import class_told
from ladder_ray.discover.cuts import best_cut
from ladder_ray.discover.edits.wording import of_cast
from ladder_ray.discover.sources.measures import of_measure
from ladder_ray.discover.sources.proposal import Cut, Proposal
from ladder_ray.discover.val import Val

_FEWEST = 3  # casts


@dataclass(frozen=True)
class Cast(Proposal):
    """The labels chose its threshold, so that no error did."""

    family = "measured"
    attribute: Attribute
    fit: float

    def witness(self, examples: Examples) -> Floats:
        return self.attribute.scorer.holds(examples.observed).astype(float)

    def cut(self, examples: Examples, difficulty: Floats) -> Cut | None:
        return Cut(self.attribute, self.witness(examples) > 0, self.fit, is_exact=True)


def propose(val: Val) -> Sequence[Proposal]:
    measured = val.pooled.observed.properties
    if not measured.keys() >= set(WHITE_BALANCE):
        return []
    if len(val.images.labels) <= FEW_CLASSES and len(casts := list(_of_classes(val))) >= _FEWEST:
        return casts
    return [replace(of_measure(name), fit=as_a_cast(measured, np.equal(WHITE_BALANCE, name))) for name in WHITE_BALANCE]


def _of_classes(val: Val) -> Iterator[Cast]:
    labels, classes = val.pooled.labels, rows_by(val.pooled.labels)
    balances = np.column_stack([val.pooled.observed.properties[name] for name in WHITE_BALANCE])
    centres = np.array([np.median(balances[rows], axis=0) for rows in classes])
    precision = np.linalg.pinv(np.cov(centre_within(balances, labels).T))
    for rows, shift in zip(classes, centres - centres.mean(axis=0), strict=True):
        label, direction = labels[rows[0]], precision @ shift  # Fisher's discriminant
        threshold = best_cut(balances @ direction, 1.0 * (labels == label), np.zeros(len(labels), int))
        if threshold is None or class_told(balances @ direction > threshold, labels) != label:
            continue
        weights = np.zeros(MEASURES)
        weights[[*map(COLUMNS.index, WHITE_BALANCE)]] = direction
        lacking, having = of_cast(shift @ np.array([STOPS[name] for name in WHITE_BALANCE]))
        scorer = Linear(kind="measures", weights=weights, bias=-threshold)
        attribute = Attribute("casts", val.classes[label], scorer, having, lacking)
        yield Cast(attribute, as_a_cast(val.pooled.observed.properties, direction))
