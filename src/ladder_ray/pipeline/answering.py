"""What a worker makes of one batch for the report: both models' answers, and the members of every slice."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ladder_ray.core.arrays import Floats, Ints, rows_by
from ladder_ray.core.heads import Heads
from ladder_ray.core.rules import Rule, memberships
from ladder_ray.pipeline.portions import Portion
from ladder_ray.store.shards import Places


@dataclass(frozen=True)
class Answered:
    original: tuple[Ints, Floats]  # classes and confidences
    repaired: tuple[Ints, Floats]
    # For each membership: the slice's place, the image's in the batch, and its score.
    slices: Ints
    members: Ints
    scores: Floats


@dataclass(frozen=True)
class Answering:
    original: Heads
    repaired: Heads
    rules: Mapping[int | None, Mapping[int, Rule]]  # by class, then by the slice's place

    def __call__(self, item: tuple[Portion, Places | None]) -> Answered:
        """The places are of the repaired model's features, if its backbone is another."""
        portion, changed = item
        observed, labels = portion.observed(), portion.labels
        found = []
        for label, rows in [(None, np.arange(len(labels))), *((int(labels[at[0]]), at) for at in rows_by(labels))]:
            own = self.rules.get(label, {})
            places, members, scores = memberships([*own.values()], observed if label is None else observed.take(rows))
            found.append((np.array([*own], int)[places], rows[members], scores))
        features = changed.read("vector")[0] if changed else observed.features
        answers = _answers(self.original, observed.features), _answers(self.repaired, features)
        return Answered(*answers, *map(np.concatenate, zip(*found, strict=True)))


def _answers(heads: Heads, features: Floats) -> tuple[Ints, Floats]:
    labels, confidences = np.empty(len(features), int), np.empty(len(features))
    for at in heads.batches(len(features)):
        labels[at], probabilities = heads.answers(features[at])
        confidences[at] = probabilities[np.arange(len(probabilities)), labels[at]]
    return labels, confidences
