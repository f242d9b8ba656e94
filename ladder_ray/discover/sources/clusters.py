"""Ways in which the images of several classes fall clearly in two, in their embeddings or in their appearance.

No words are needed, and no error has a say. A cluster is a sharper witness than a phrase for it, so it is tested beside
the phrases, and takes its name from them if it can.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from ladder_ray.core.arrays import Floats, Ints, centre_within
from ladder_ray.core.examples import Examples
from ladder_ray.core.mixture import fit_two_gaussians, refine
from ladder_ray.core.pca import principal_axes
from ladder_ray.core.ridge import ChunkedRidge
from ladder_ray.core.slices import Attribute
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.sources.proposal import Cut, Proposal
from ladder_ray.discover.val import Val, Words

_STARTS, _AXES, _IMAGES_PER_AXIS = 10, 100, 8  # principal axes to start from, and to refine along
_MIXED = 0.1  # some class must have this share on each side. Otherwise the two kinds are only the classes again
_UNNAMED_FIT = 0.3  # under a measure's, so that one which parts the images as well is preferred
_SURE = 1e-6  # no probability is taken to be nearer to 0 or 1


@dataclass(frozen=True)
class Cluster(Proposal):
    family = "worded"
    chances: Floats  # (n,): that each image of the sample is in it
    words: Words

    def witness(self, examples: Examples) -> Floats:
        return self.chances

    def cut(self, examples: Examples, difficulty: Floats) -> Cut | None:
        assert self.words.fitter
        true, readings = self.chances > 0.5, self.words.readings
        if (learnt := self.words.fitter.learnt(self.chances)) is None:
            return None
        scorer, members = learnt
        if true[members].mean() - true[~members].mean() < THRESHOLDS.min_fit:
            return None
        log_odds = scipy.special.logit(self.chances.clip(_SURE, 1 - _SURE))
        names = [(name, side) for side in (True, False) for name in readings.names(true == side, self.words.rate)]
        if not names:
            unnamed = Attribute("clusters", scorer.key, scorer, log_odds=log_odds)
            return Cut(unnamed, members, _UNNAMED_FIT, true, is_exact=True)
        best, side = max(names, key=lambda pair: pair[0].merit)
        named = best.description if side else best.description.opposite()
        attribute = Attribute(
            "clusters", best.description.clause, scorer, named.clause, named.opposite().clause, named, log_odds=log_odds
        )
        return Cut(attribute, members, best.merit, true, is_exact=True)


def propose(val: Val) -> Iterator[Proposal]:
    if not (val.words and val.words.fitter):
        return
    sample, found = val.words.sample, list[Floats]()
    strata = np.unique(sample.examples.strata, return_inverse=True)[1]
    for values in (sample.embeddings, *val.words.looks()):
        for chances in two_kinds_in(values, strata):
            is_new = all(abs(np.corrcoef(chances, other)[0, 1]) < THRESHOLDS.as_good for other in found)
            if is_new and _spans_classes(chances, strata, sample.weights):
                found.append(chances)
                yield Cluster(chances, val.words)


def two_kinds_in(values: Floats, strata: Ints) -> Iterator[Floats]:
    """Bend each leading axis until the images fall in two. Yield each image's chance of one side, where they do."""
    axes = principal_axes(centre_within(values, strata), max(min(_AXES, len(values) // _IMAGES_PER_AXIS), 1))[1]
    if not len(axes):
        return
    ridge = ChunkedRidge(points := values @ axes.T, strata)
    for scores in points.T[:_STARTS]:
        first = fit_two_gaussians(scores, strata)
        mixture = (refine(first, ridge, strata) or (first,))[0]
        if mixture.separation >= THRESHOLDS.two_kinds and np.ptp(mixture.given_score) > 0.5:
            yield mixture.given_score


def _spans_classes(chances: Floats, strata: Ints, weights: Floats) -> bool:
    sides = np.stack([chances > 0.5, chances <= 0.5])
    fewer = np.min([np.bincount(strata, side) for side in sides], axis=0)
    shares = np.min([np.bincount(strata, weights * side) for side in sides], axis=0) / np.bincount(strata, weights)
    return bool((fewer >= THRESHOLDS.min_members).sum() >= 2 and shares.max() >= _MIXED)
