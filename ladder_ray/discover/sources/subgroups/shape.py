"""A subgroup must be a separate cluster, and not just the least confident end of its class."""

from typing import NamedTuple

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints
from ladder_ray.core.statistics import correlation_within, design_effect
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.sources.subgroups.separated_clusters import MIN_GAP

_TURNS = 4


class Shape(NamedTuple):
    p_value: float  # that the members are still a group once the margin is taken out
    members: Bools  # as many images as it has, chosen without the margin, so that their errors can be tested


def shape_of(members: Bools, features: Floats, margins: Floats, groups: Ints | None) -> Shape:
    """Test whether a subgroup is a cluster of its own.

    The low-margin end of any class has more errors, and so has any part of one Gaussian cloud that leans that way.
    Along the members' direction, with the margin regressed out, such a cloud is still Gaussian. A group of its own
    makes a tail on its side, or a second mode. (n,), centred (n, features), (n,), (n,)
    """
    if min(members.sum(), (~members).sum()) < THRESHOLDS.min_members:
        return Shape(1.0, members)
    # An image's own part in the members' sum is left out, or any few images in many dimensions would be a cluster.
    # So is that of its group, since a patient's images are always alike.
    group = np.arange(len(members)) if groups is None else np.unique(groups, return_inverse=True)[1]
    kin = np.flatnonzero(np.isin(group, group[members]))
    family = np.unique(group[kin], return_inverse=True)[1]
    own = scipy.sparse.csr_array((members[kin].astype(features.dtype), (family, np.arange(len(kin))))) @ features[kin]
    likeness = features @ own.sum(axis=0)
    likeness[kin] -= np.einsum("nf,nf->n", features[kin], own[family])
    likeness = _without_margins(likeness, members, margins)
    inside, outside = likeness[members], likeness[~members]
    apart = inside.mean() - outside.mean() >= MIN_GAP * max(inside.std(), outside.std())
    if not apart and correlation_within(inside, margins[members], np.zeros(len(inside), int)) ** 2 > 1 / 2:
        return Shape(1.0, members)  # it is still mostly the margin, along a class that bends
    z = (likeness - likeness.mean()) / max(likeness.std(), 1e-12)
    tail = scipy.stats.skewtest(z).statistic / design_effect(z**3 - 3 * z, group) ** 0.5
    modes = (3 - np.mean(z**4)) / np.sqrt(24 / len(z))  # kurtosistest fails at -2
    p_value = float(
        np.fmin(1, 2 * scipy.special.ndtr(-max(tail, modes / design_effect(z**4 - 6 * z**2, group) ** 0.5)))
    )
    return Shape(p_value, _as_many(likeness, members))


def blind_members(scores: Floats, margins: Floats) -> Bools:
    """As many images as score over 0, chosen without the margins.

    Leaving the members out flattens the slope if the margins helped to choose them, so the two are found in turns.
    """
    members = scores > 0
    for _ in range(_TURNS):
        members = _as_many(_without_margins(scores, members, margins), members)
    return members


def _without_margins(scores: Floats, members: Bools, margins: Floats) -> Floats:
    """Regress the margins out, by their slope among the other images, so that a group keeps its own low ones."""
    rest = margins[~members] - margins[~members].mean()
    return np.asarray(scores - margins * (scores[~members] @ rest) / max(rest @ rest, 1e-12))


def _as_many(scores: Floats, members: Bools) -> Bools:
    return np.asarray(scores >= np.sort(scores)[-members.sum()])
