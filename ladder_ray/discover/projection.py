"""The projection from the classifier's features to the encoder's embeddings, and the scorers that it defines."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.examples import Sample
from ladder_ray.core.mixture import fit_two_gaussians, refine
from ladder_ray.core.ridge import ChunkedRidge, leave_one_out, ridge_by_gcv
from ladder_ray.core.scorers import Linear
from ladder_ray.core.share import WHOLE, Share
from ladder_ray.core.statistics import class_aurocs
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.cuts import best_cut


@dataclass(frozen=True)
class Projection:
    weight: Floats  # (features, embedding)
    leverage: Floats  # (n,): how much each image of the sample moves its own projection

    def fold(self, direction: Floats) -> Floats:
        """Return w with w @ features = s_H(X), the similarity of LADDER's equation 1. (embedding,) -> (features,)"""
        return np.asarray(self.weight @ direction, dtype=np.float32)

    def left_out(self, direction: Floats, sample: Sample) -> Floats:
        """Return s_H(X) for each image of the sample, as if the projection had been fitted without it. -> (n,)"""
        fitted = sample.examples.observed.features @ self.fold(direction)
        residuals = centre_within(sample.embeddings @ direction - fitted, sample.examples.strata)
        return leave_one_out(fitted, residuals, self.leverage)


def fit_projection(features: Floats, embeddings: Floats, labels: Ints, share: Share = WHOLE) -> Projection:
    """Learn the projection pi of LADDER's section 2.1 by ridge regression. (n, features), (n, embedding), (n,)"""
    return Projection(*ridge_by_gcv(features, embeddings, labels, share))


@dataclass(frozen=True)
class ScorerFitter:
    """Makes the scorer that finds an attribute in any image from its features, with no say for the errors."""

    sample: Sample
    projection: Projection

    @cached_property
    def _strata(self) -> Ints:
        return np.unique(self.sample.examples.strata, return_inverse=True)[1]

    @cached_property
    def _ridge(self) -> ChunkedRidge:
        return ChunkedRidge(self.sample.examples.observed.features, self._strata)

    def learnt(self, chances: Floats) -> tuple[Linear, Bools] | None:
        """A scorer for an attribute of which each image has these chances, and its members as new images."""
        weight, scores = self._ridge.fit(chances)
        threshold = best_cut(scores, chances, np.zeros(len(chances), int))
        return None if threshold is None else (Linear(weights=weight, bias=-threshold), scores > threshold)

    def hypothesis_slices(self, direction: Floats, true: Bools) -> Iterator[tuple[Linear, Bools]]:
        """Threshold s_H(X) (LADDER, section 2.2). Yield scorers, the best first, with their members as new images.

        If the features show two distinct kinds of image, the first parts those. If the attribute gives a class away,
        the next cuts where that class meets the others. The last agrees best with the (n,) images that the phrase is
        `true` of, though the encoder overlooks many.
        """
        sample, strata, everything = self.sample, self._strata, np.zeros(len(true), int)
        scores, projected = self.projection.left_out(direction, sample), self.projection.fold(direction)
        aurocs = class_aurocs((sample.embeddings @ direction)[:, None], strata, sample.weights)[:, 0]
        options = [(projected, scores, one) for one in (aurocs[strata] >= THRESHOLDS.tells_class, true) if one.any()]
        if options and (threshold := best_cut(scores, 1.0 * options[0][2], everything)) is not None:
            refined = refine(fit_two_gaussians(scores, strata, 1.0 * (scores > threshold)), self._ridge, strata)
            if refined and refined[0].separation >= THRESHOLDS.two_kinds:
                options.insert(0, (refined[1], refined[0].scores, refined[0].given_score > 0.5))
        for weight, values, wanted in options:
            if (threshold := best_cut(values, 1.0 * wanted, everything)) is not None:
                yield Linear(weights=weight, bias=-threshold), values > threshold
