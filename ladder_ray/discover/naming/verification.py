"""Which images the encoder takes a phrase to be true of, and whether the phrase is therefore a name for a slice.

Projected scores cannot say: they are made of the classifier's features, so they follow its margins for any words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import MIN_RIVALS, EmbeddedHypothesis, Hypothesis, directions
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.thresholds import THRESHOLDS


@dataclass(frozen=True)
class Readings:
    """What the encoder says of k phrases, on the n images of a sample."""

    hypotheses: Sequence[Hypothesis]
    directions: Floats  # (k, embedding)
    scores: Floats  # (n, k), which only order the images
    true: Bools  # (n, k)
    strata: Ints
    weights: Floats

    @classmethod
    def of(cls, hypotheses: Sequence[Hypothesis], sample: Sample, encoder: TextEmbedder) -> Self:
        towards = directions(hypotheses, encoder) if hypotheses else sample.embeddings[:0]
        scores, true = sample.embeddings @ towards.T, np.zeros((len(sample.weights), len(hypotheses)), bool)
        for rivals in dict.fromkeys(one.rivals for one in hypotheses):
            columns = [at for at, one in enumerate(hypotheses) if one.rivals == rivals]
            true[:, columns] = _true_of([hypotheses[at] for at in columns], scores[:, columns], sample, encoder)
        return cls(hypotheses, towards, scores, true, sample.examples.strata, sample.weights)

    def take(self, at: Ints) -> Self:
        return replace(self, **{name: getattr(self, name)[at] for name in ("scores", "true", "strata", "weights")})

    def description(self, column: int) -> EmbeddedHypothesis:
        return EmbeddedHypothesis(self.hypotheses[column], 1, self.directions[column])

    def fits(self, members: Bools) -> Floats:
        """Return how well each phrase names the (n,) members, from 0 to 1. It is 0 for a phrase that does not."""
        if members.all() or not members.any():
            return np.zeros(len(self.hypotheses))
        inside, outside = self.weights * members, self.weights * ~members
        difference = (inside / inside.sum() - outside / outside.sum()).astype(np.float32)
        fit, is_colour = difference @ self.true, np.array([bool(one.region) for one in self.hypotheses], bool)
        return np.asarray(
            fit * ((fit >= THRESHOLDS.min_fit) & (is_colour | (difference @ self.scores >= THRESHOLDS.min_contrast)))
        )

    def describe(self, members: Bools, rate: float) -> EmbeddedHypothesis | None:
        """Return the phrase that names the members best, if it does better than the best of so many by chance."""
        hits = self.true[members].sum(axis=0)
        p = scipy.stats.hypergeom.sf(hits - 1, len(members), self.true.sum(axis=0), members.sum())
        fits = self.fits(members)
        fits *= (p * len(p) <= rate) & (fits >= THRESHOLDS.min_fit_of_the_best)
        return self.description(int(np.argmax(fits))) if fits.any() else None


def _true_of(hypotheses: Sequence[Hypothesis], scores: Floats, sample: Sample, encoder: TextEmbedder) -> Bools:
    """For phrases that have the same rivals: whether few rivals describe an image better, and the neutral one does not.

    The subject and the background always have some colour, so for a colour the pixels take the neutral sentence's part.
    """
    own = unit(np.stack([encoder.embed_texts(one.sentences).mean(axis=0) for one in hypotheses]))
    similarity, others = (sample.embeddings @ one.T for one in (own, encoder.embed_texts(hypotheses[0].rivals)))
    count, true = others.shape[1] - 1, similarity > others[:, -1:]
    if region := hypotheses[0].region:
        centre, edge = (_explained_by_colour(scores, sample, one) for one in ("centre", "edge"))
        true = np.broadcast_to((centre > edge) == (region == "centre"), true.shape)
    if count < MIN_RIVALS:
        return np.asarray(true)
    # A phrase that comes near the top for most images is held to a higher place, so that it still tells them apart.
    leading = np.sort(others[:, :-1], axis=1)[:, ::-1] - 1e-6
    found = true & (similarity >= leading[:, :1])
    for place in range(1, int(np.sqrt(count))):
        wider = true & (similarity >= leading[:, [place]])
        found = np.where(np.average(wider, axis=0, weights=sample.weights) <= 1 / 2, wider, found)
    return np.asarray(found)


def _explained_by_colour(scores: Floats, sample: Sample, region: str) -> Floats:
    """Return how much of each score a region's colour explains. An encoder confuses a red boot with a boot on red."""
    colours = centre_within(sample.examples.observed.properties[region], sample.examples.strata)
    return np.asarray(np.linalg.norm(colours @ np.linalg.lstsq(colours, scores, rcond=1e-2)[0], axis=0))
