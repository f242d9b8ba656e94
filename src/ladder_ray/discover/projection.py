"""The projection from the classifier's features to the encoder's embeddings, and the slices that it defines."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within
from ladder_ray.core.examples import Sample
from ladder_ray.core.protocols import ProcessGroup
from ladder_ray.core.ridge import leave_one_out, ridge_by_gcv
from ladder_ray.core.rules import Rule
from ladder_ray.discover.thresholds import best_cut


@dataclass(frozen=True)
class Projection:
    weight: Floats  # (features, embedding)
    leverage: Floats  # (n,): how much each image of the sample moves its own projection

    def fold(self, direction: Floats) -> Floats:
        """Return w with w @ features = s_H(X), the similarity of LADDER's equation 1. (embedding,) -> (features,)"""
        return np.asarray(self.weight @ direction, dtype=np.float32)

    def for_class(self, sample: Sample, label: int | None) -> Self:
        """Keep the leverages of `sample.of(label)`, given the sample that the projection was fitted on."""
        return self if label is None else replace(self, leverage=self.leverage[sample.examples.labels == label])


class HypothesisSlice(NamedTuple):
    rule: Rule
    members: Bools  # (n,)
    strength: float  # as in `Cut`


def fit_projection(features: Floats, embeddings: Floats, labels: Ints, process_group: ProcessGroup) -> Projection:
    """Learn the projection pi of LADDER's section 2.1 by ridge regression. (n, features), (n, embedding), (n,)"""
    return Projection(*ridge_by_gcv(features, embeddings, labels, process_group))


def hypothesis_slice(direction: Floats, sample: Sample, projection: Projection) -> HypothesisSlice | None:
    """Threshold s_H(X) to get the slice S_{Y,-H} (LADDER, section 2.2). `direction` is (embedding,), high inside it."""
    examples, rule = sample.examples, Rule("features", weight=projection.fold(direction))
    fitted = rule.score(examples.observed)
    # The projection was fitted on this sample, so tau is chosen on leave-one-out scores, which act as new images do.
    residuals = centre_within(sample.embeddings @ direction - fitted, examples.strata)
    scores = leave_one_out(fitted, residuals, projection.leverage)
    if cut := best_cut(scores, examples, bimodal=True):
        return HypothesisSlice(replace(rule, threshold=cut.threshold), scores > cut.threshold, cut.strength)
    return None
