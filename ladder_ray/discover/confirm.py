"""Counting the errors in slices, and testing the slices that were found without words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.examples import ByClass, Examples
from ladder_ray.core.rules import members_of
from ladder_ray.core.slices import Candidate, Finding, Status
from ladder_ray.core.statistics import Proportion, correlation_within, error_gap, errors_p, proportion, q_values
from ladder_ray.discover.subgroups.separated_clusters import MIN_GAP
from ladder_ray.discover.thresholds import MIN_MEMBERS


class Trial(NamedTuple):
    """A slice and the images that it is compared with: (n,) arrays over its classes."""

    members: Bools
    errors: Bools
    strata: Ints
    groups: Ints | None

    def accuracy(self, where: Bools) -> Proportion:
        return proportion(~self.errors[where], None if self.groups is None else self.groups[where])

    @property
    def gap(self) -> float:
        return error_gap(self.members, self.errors, self.strata)

    def p_value(self, level: float, rng: np.random.Generator) -> float:
        return errors_p(*self, level, rng)

    def finding(self, candidate: Candidate, status: Status, q_value: float) -> Finding:
        return Finding(candidate, status, q_value, self.accuracy(self.members), self.accuracy(~self.members))


class _InClass(NamedTuple):
    examples: Examples  # without vectors
    members: Mapping[int, Bools]  # by the candidate's index
    cluster_p_values: Mapping[int, float]  # for the subgroups that have more errors than the rest


@dataclass(frozen=True)
class Memberships:
    """Which images are in each of some candidates, class by class."""

    candidates: Sequence[Candidate]
    classes: Mapping[int, _InClass]

    @classmethod
    def of(cls, candidates: Sequence[Candidate], images: ByClass) -> Self:
        own = defaultdict[int | None, dict[int, Candidate]](dict)
        for at, candidate in enumerate(candidates):
            own[candidate.label][at] = candidate
        labels = [label for label in images.labels if own[label] or own[None]]
        return cls(candidates, images.each({label: partial(_in_class, own[label] | own[None]) for label in labels}))

    def trial(self, places: Iterable[int]) -> Trial:
        """The union of the candidates at these places, against the rest of their classes."""
        by_class = defaultdict[int, list[Bools]](list)
        for at in places:
            label = self.candidates[at].label
            for one in self.classes if label is None else {label} & self.classes.keys():
                by_class[one].append(self.classes[one].members[at])
        found = ((np.any(members, axis=0), self.classes[label].examples) for label, members in by_class.items())
        parts = [Trial(members, examples.errors, examples.strata, examples.groups) for members, examples in found]
        parts = parts or [Trial(np.empty(0, bool), np.empty(0, bool), np.empty(0, int), None)]
        return Trial._make(None if field[0] is None else np.concatenate(field) for field in zip(*parts, strict=True))


def _in_class(candidates: Mapping[int, Candidate], examples: Examples) -> _InClass:
    members = dict(
        zip(candidates, members_of([one.rule for one in candidates.values()], examples.observed), strict=True)
    )
    features = np.hstack([examples.observed.features, *examples.observed.surrogates])
    features -= features.mean(axis=0)
    subgroups = (at for at, one in candidates.items() if one.source == "subgroups")
    weak = (at for at in subgroups if error_gap(members[at], examples.errors, examples.strata) > 0)
    p_values = {at: cluster_p(members[at], features, examples.margins, examples.groups) for at in weak}
    return _InClass(examples.without_vectors(), members, p_values)


def cluster_p(members: Bools, features: Floats, margins: Floats, groups: Ints | None) -> float:
    """Return the p-value that the members are still a group once the margin is taken out.

    The low-margin end of any class has more errors, and so has any part of one Gaussian cloud that leans that way.
    Along the members' direction, with the margin regressed out, such a cloud is still Gaussian. A group of its own
    makes a tail on its side, or a second mode. (n,), centred (n, features), (n,), (n,)
    """
    if min(members.sum(), (~members).sum()) < MIN_MEMBERS:
        return 1.0
    # An image's own part in the members' sum is left out, or any few images in many dimensions would be a cluster.
    # So is that of its group, since a patient's images are always alike.
    group = np.arange(len(members)) if groups is None else np.unique(groups, return_inverse=True)[1]
    kin = np.flatnonzero(np.isin(group, group[members]))
    family = np.unique(group[kin], return_inverse=True)[1]
    own = scipy.sparse.csr_array((members[kin].astype(features.dtype), (family, np.arange(len(kin))))) @ features[kin]
    likeness = features @ own.sum(axis=0)
    likeness[kin] -= np.einsum("nf,nf->n", features[kin], own[family])
    rest = margins[~members] - margins[~members].mean()  # its slope, so that a group keeps its own low margins
    likeness = likeness - margins * (likeness[~members] @ rest) / max(rest @ rest, 1e-12)
    inside, outside = likeness[members], likeness[~members]
    apart = inside.mean() - outside.mean() >= MIN_GAP * max(inside.std(), outside.std())
    if not apart and correlation_within(inside, margins[members], np.zeros(len(inside), int)) ** 2 > 1 / 2:
        return 1.0  # it is still mostly the margin, along a class that bends
    z = (likeness - likeness.mean()) / max(likeness.std(), 1e-12)
    tail = scipy.stats.skewtest(z).statistic / _design_factor(z**3 - 3 * z, group)
    modes = (3 - np.mean(z**4)) / np.sqrt(24 / len(z))  # kurtosistest fails at -2
    return float(np.fmin(1, 2 * scipy.special.ndtr(-max(tail, modes / _design_factor(z**4 - 6 * z**2, group)))))


def _design_factor(terms: Floats, group: Ints) -> float:
    """Return how many times wider the standard error of a mean of (n,) terms is for their coming in groups."""
    terms = terms - terms.mean()
    return max(1.0, float(np.linalg.norm(np.bincount(group, terms)) / max(float(np.linalg.norm(terms)), 1e-12)))


def confirm_error_slices(
    memberships: Memberships, places: Sequence[int], rate: float, min_gap: float, rng: np.random.Generator
) -> list[Finding]:
    """Decide LADDER's equation 2, e(slice) >> e(class), by a test at the false-discovery `rate`."""
    trials = [memberships.trial([at]) for at in places]
    clusters = {at: p for one in memberships.classes.values() for at, p in one.cluster_p_values.items()}
    smallest = rate / max(len(places), 1)  # the p-value that a lone finding needs
    p_values = [
        max(trial.p_value(smallest, rng), clusters.get(at, 0)) if trial.gap > 0 and clusters.get(at, 0) <= rate else 1.0
        for at, trial in zip(places, trials, strict=True)
    ]
    return [
        trial.finding(memberships.candidates[at], "confirmed" if q <= rate and trial.gap >= min_gap else "rejected", q)
        for at, trial, q in zip(places, trials, q_values(p_values), strict=True)
    ]
