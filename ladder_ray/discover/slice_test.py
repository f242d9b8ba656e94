"""The errors of slices, counted over all of val, and the test of slices that no witness chose."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ladder_ray.core.arrays import Bools, Ints
from ladder_ray.core.examples import ByClass, Examples
from ladder_ray.core.scorers import Observed, score_all
from ladder_ray.core.slices import Finding, Slice, Status
from ladder_ray.core.statistics import Proportion, error_gap, errors_p, proportion, q_values
from ladder_ray.discover.sources.subgroups.shape import Shape, blind_members, shape_of


class Contrast(NamedTuple):
    """Some images and those that they are compared with: (n,) arrays over their classes."""

    members: Bools
    errors: Bools
    strata: Ints
    groups: Ints | None
    labels: Ints
    answers: Ints

    def take(self, rows: Bools) -> "Contrast":
        return Contrast._make(None if values is None else values[rows] for values in self)

    def accuracy(self, where: Bools) -> Proportion:
        return proportion(~self.errors[where], None if self.groups is None else self.groups[where])

    @property
    def gap(self) -> float:
        return error_gap(self.members, self.errors, self.strata)

    def p_value(self, level: float, rng: np.random.Generator) -> float:
        return errors_p(self.members, self.errors, self.strata, self.groups, level, rng)


class _ClassMembers(NamedTuple):
    examples: Examples  # without what was observed
    members: Mapping[str, Bools]  # by the slice's key
    shapes: Mapping[str, Shape]  # for the subgroups and kinds that have more errors than the rest


@dataclass(frozen=True)
class Memberships:
    """Which images are in each of some slices, class by class."""

    classes: Mapping[int, _ClassMembers]

    @classmethod
    def of(cls, slices: Iterable[Slice], images: ByClass) -> Self:
        by_class = defaultdict[int | None, list[Slice]](list)
        for part in slices:
            by_class[part.label].append(part)
        labels = [label for label in images.labels if by_class[label] or by_class[None]]
        return cls(images.each({label: partial(_in_class, by_class[label] + by_class[None]) for label in labels}))

    def labels_of(self, slices: Iterable[Slice]) -> list[int]:
        labels = {part.label for part in slices}
        return sorted(self.classes if None in labels else self.classes.keys() & labels)

    def contrast(self, slices: Sequence[Slice], labels: Sequence[int] | None = None) -> Contrast:
        """The union of the slices, against the rest of these classes or else of their own."""
        parts = [self.classes[label] for label in (self.labels_of(slices) if labels is None else labels)]
        if not parts:
            flags, numbers = np.empty(0, bool), np.empty(0, int)
            return Contrast(flags, flags, numbers, None, numbers, numbers)
        keys, members = {part.key for part in slices}, []
        for part in parts:
            masks = [part.members[key] for key in keys & part.members.keys()]
            members.append(np.any([np.full(len(part.examples), False), *masks], axis=0))
        classes = [part.examples for part in parts]
        groups = [examples.groups for examples in classes if examples.groups is not None]
        return Contrast(
            np.concatenate(members),
            np.concatenate([examples.errors for examples in classes]),
            np.concatenate([examples.strata for examples in classes]),
            np.concatenate(groups) if groups else None,
            np.concatenate([examples.labels for examples in classes]),
            np.concatenate([examples.answers for examples in classes]),
        )

    def finding(self, part: Slice, status: Status, q_value: float) -> Finding:
        contrast = self.contrast([part])
        inside, outside = contrast.accuracy(contrast.members), contrast.accuracy(~contrast.members)
        return Finding(part.attribute, part.label, status, q_value, inside, outside, contrast.gap * inside.size)

    def together(self, slices: Sequence[Slice], status: Status, q_value: float) -> list[Finding]:
        """For slices that were tested as one, since each class has too few images. An empty one is left out."""
        findings = [self.finding(part, status, q_value) for part in slices]
        return [finding for finding in findings if finding.inside.size] or findings[:1]

    def confirm(self, slices: Sequence[Slice], rate: float, min_gap: float, rng: np.random.Generator) -> list[Finding]:
        """Decide LADDER's equation 2, e(slice) >> e(class), by a test at the false-discovery `rate`.

        A subgroup was drawn with the margins in view. So it must pass the test of its shape too, and its errors are
        tested on the images that it would have without them. So are a kind's, whose scorer may follow the margins.
        """
        shapes = {key: shape for part in self.classes.values() for key, shape in part.shapes.items()}
        level, gaps, p_values = rate / max(len(slices), 1), [], []
        for part in slices:
            contrast = self.contrast([part])
            shape = shapes.get(part.key) or Shape(0, contrast.members)
            gaps.append(contrast.gap)
            if gaps[-1] > 0 and shape.p_value <= rate:
                p_values.append(max(contrast._replace(members=shape.members).p_value(level, rng), shape.p_value))
            else:
                p_values.append(1.0)
        return [
            self.finding(part, "confirmed" if q_value <= rate and gap >= min_gap else "rejected", q_value)
            for part, gap, q_value in zip(slices, gaps, q_values(p_values), strict=True)
        ]


def _in_class(slices: Sequence[Slice], examples: Examples) -> _ClassMembers:
    features = np.hstack([examples.observed.features, *examples.observed.surrogates])
    features -= features.mean(axis=0)
    members, shapes = {}, {}
    scorers = [part.attribute.scorer for part in slices]
    for part, scores in zip(slices, score_all(scorers, examples.observed), strict=True):
        members[part.key] = inside = scores > 0
        if (
            part.attribute.source not in ("subgroups", "kinds")
            or error_gap(inside, examples.errors, examples.strata) <= 0
        ):
            continue
        if part.attribute.source == "subgroups":
            shapes[part.key] = shape_of(inside, features, examples.margins, examples.groups)
        else:  # its name will have to show that it is a group
            shapes[part.key] = Shape(0, blind_members(scores, examples.margins))
    return _ClassMembers(replace(examples, observed=Observed(np.empty((len(examples), 0)))), members, shapes)
