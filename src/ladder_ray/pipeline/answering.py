"""What a worker makes of one batch for the report: both models' answers, and the members of every slice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule
from ladder_ray.pipeline.portions import Portion
from ladder_ray.store.shards import Places


@dataclass(frozen=True)
class Answered:
    original: tuple[Ints, Floats]  # classes and confidences
    repaired: tuple[Ints, Floats]
    # For each membership: the slice's place among the rules, the image's in the batch, and its score.
    slices: Ints
    members: Ints
    scores: Floats


@dataclass(frozen=True)
class Answering:
    original: Heads
    repaired: Heads
    rules: Sequence[tuple[int | None, Rule]]  # each with its class

    def __call__(self, item: tuple[Portion, Places | None]) -> Answered:
        """The places are of the repaired model's features, if its backbone is another."""
        portion, changed = item
        observed, labels = portion.observed(), portion.labels
        scopes = {int(labels[at[0]]): (at, observed.take(at)) for at in rows_by(labels)}
        found: list[tuple[Ints, Ints, Floats]] = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
        for place, (label, rule) in enumerate(self.rules):
            if label is None or label in scopes:
                rows, part = (np.arange(len(labels)), observed) if label is None else scopes[label]
                scores = rule.score(part)
                inside = np.flatnonzero(scores > rule.threshold)
                found.append((np.full(len(inside), place), rows[inside], scores[inside]))
        features = changed.read("vector")[0] if changed else observed.features
        answers = _answers(self.original, observed.features), _answers(self.repaired, features)
        return Answered(*answers, *map(np.concatenate, zip(*found, strict=True)))


def _answers(heads: Heads, features: Floats) -> tuple[Ints, Floats]:
    labels, confidences = np.empty(len(features), int), np.empty(len(features))
    for at in heads.batches(len(features)):
        labels[at], probabilities = heads.answers(features[at])
        confidences[at] = probabilities[np.arange(len(probabilities)), labels[at]]
    return labels, confidences
