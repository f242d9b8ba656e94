"""Which images the encoder takes a phrase to be true of, and whether the phrase is therefore a name for a slice.

Projected scores cannot say: they are made of the classifier's features, so they follow its margins for any words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from ladder_ray.core.arrays import Bools, Floats, Ints, centre_within, unit
from ladder_ray.core.examples import Sample
from ladder_ray.core.hypotheses import MIN_RIVALS, EmbeddedHypothesis, Hypothesis, directions, either
from ladder_ray.core.properties import WHITE_BALANCE, as_a_cast
from ladder_ray.core.protocols import TextEmbedder
from ladder_ray.core.thresholds import THRESHOLDS
from ladder_ray.discover.naming.phrases import PhraseBank, is_about_the_subject

_PAIRED, _PAIR_COST = 6, 0.15  # phrases that are tried in pairs, and by how much better a pair must fit
_PROMINENT, _MANY_PHRASES = 1 / 8, 100  # the share of a large vocabulary that can be true of one image
_AT_THE_EDGE = 0.75  # the correlation from which the edge bears a cast out
_NEAR = 2 / 3  # the share of a name's contrast that a guess needs
_SURROUNDINGS = 0.85  # what a phrase's fit counts for if it may be about what is around the subject


@dataclass(frozen=True)
class Readings:
    """What the encoder says of k phrases, on the n images of a sample."""

    hypotheses: Sequence[Hypothesis]
    directions: Floats  # (k, embedding)
    scores: Floats  # (n, k), which only order the images
    true: Bools  # (n, k)
    weights: Floats
    tried: int = 0  # how many phrases these were picked from, if from more
    aptness: Floats | None = None  # (k,), up to 1: what each one's fit counts for

    @classmethod
    def of(cls, hypotheses: Sequence[Hypothesis], sample: Sample, encoder: TextEmbedder) -> Self:
        towards = directions(hypotheses, encoder) if hypotheses else sample.embeddings[:0]
        scores, true = sample.embeddings @ towards.T, np.zeros((len(sample.weights), len(hypotheses)), bool)
        for rivals in dict.fromkeys(one.rivals for one in hypotheses):
            columns = [at for at, one in enumerate(hypotheses) if one.rivals == rivals]
            true[:, columns] = _true_of([hypotheses[at] for at in columns], scores[:, columns], sample, encoder)
        return cls(hypotheses, towards, scores, true, sample.weights)

    @classmethod
    def of_bank(cls, hypotheses: Sequence[Hypothesis], sample: Sample, bank: PhraseBank) -> Self:
        """One phrase of each facet always suits an image best, even of activities where nobody is in the picture.

        So a phrase of the vocabulary must also be among those that suit it best of all. A colour has the pixels for
        that, and a sentence about the subject does not know what the subject is.
        """
        readings, built_in = cls.of(hypotheses, sample, bank), set(bank.vocabulary)
        columns = [
            column
            for column, hypothesis in enumerate(hypotheses)
            if hypothesis in built_in
            and not (hypothesis.region or hypothesis.is_a_scale or is_about_the_subject(hypothesis.sentences[0]))
        ]
        if len(columns) >= _MANY_PHRASES:
            similarity = sample.embeddings @ bank.embed_texts([hypotheses[at].sentences[0] for at in columns]).T
            readings.true[:, columns] &= similarity >= np.quantile(similarity, 1 - _PROMINENT, axis=1, keepdims=True)
        return readings

    def take(self, at: Ints) -> Self:
        return replace(self, **{name: getattr(self, name)[at] for name in ("scores", "true", "weights")})

    def description(self, column: int) -> EmbeddedHypothesis:
        return EmbeddedHypothesis(self.hypotheses[column], 1, self.directions[column])

    def fits(self, members: Bools) -> Floats:
        """Return how well each phrase names the (n,) members, from 0 to 1. It is 0 for a phrase that does not."""
        fit, contrast = self._differences(members)
        is_colour = np.array([bool(hypothesis.region) for hypothesis in self.hypotheses], bool)
        return np.asarray(fit * ((fit >= THRESHOLDS.min_fit) & (is_colour | (contrast >= THRESHOLDS.min_contrast))))

    def _differences(self, members: Bools) -> tuple[Floats, Floats]:
        """Between the members and the others: in how often each phrase is true (Youden's J), and in its score."""
        difference = np.zeros(len(members), np.float32)
        if members.any() and not members.all():
            inside, outside = self.weights * members, self.weights * ~members
            difference[:] = inside / inside.sum() - outside / outside.sum()
        return difference @ self.true, difference @ self.scores

    def describe(self, members: Bools, rate: float) -> EmbeddedHypothesis | None:
        best = max(self.names(members, rate), key=lambda name: name.merit, default=None)
        return best and best.description

    def names(self, members: Bools, rate: float, min_fit: float = THRESHOLDS.min_fit_of_the_best) -> Iterator["Name"]:
        """Yield the phrases, and the pairs of them, that fit the members better than the best of so many by chance."""
        count = max(len(self.hypotheses), self.tried, 1)
        for readings, level, cost in ((self, rate / count, 0), (self._pairs(members), rate / count**2, _PAIR_COST)):
            hits, fits = readings.true[members].sum(axis=0), readings.fits(members) - cost
            p = scipy.stats.hypergeom.sf(hits - 1, len(members), readings.true.sum(axis=0), members.sum())
            for column in np.flatnonzero((p <= level) & (fits >= min_fit)):
                yield readings._name(int(column), fits[column])

    def guesses(self, members: Bools) -> Iterator["Name"]:
        """Yield the phrases that come near to being a name. They have passed no test."""
        fits, contrasts = self._differences(members)
        for column in np.flatnonzero((fits >= THRESHOLDS.min_fit) & (contrasts >= _NEAR * THRESHOLDS.min_contrast)):
            yield self._name(int(column), fits[column])

    def _name(self, column: int, fit: float) -> "Name":
        aptness = _SURROUNDINGS if self.hypotheses[column].background else 1
        return Name(self.description(column), fit * (aptness if self.aptness is None else self.aptness[column]))

    def _pairs(self, members: Bools) -> "Readings":
        """Of the phrases that fit best, those that are worded alike, such as "a sketch or a line drawing"."""
        paired = _PAIRED if self.aptness is None else 0  # a second noun is mostly a mistake for the first
        leading = np.argsort(-self._differences(members)[0], kind="stable")[:paired].tolist()
        joined = {pair: either(*(self.hypotheses[column] for column in pair)) for pair in combinations(leading, 2)}
        first, second = np.array([pair for pair in joined if joined[pair]], int).reshape(-1, 2).T
        sums = self.directions[first] + self.directions[second]
        scores = (self.scores[:, first] + self.scores[:, second]) / np.maximum(np.linalg.norm(sums, axis=1), 1e-9)
        true = self.true[:, first] | self.true[:, second]
        return Readings([*filter(None, joined.values())], unit(sums), scores, true, self.weights)


class Name(NamedTuple):
    description: EmbeddedHypothesis
    merit: float  # its fit, less for a pair or for the surroundings


def _true_of(hypotheses: Sequence[Hypothesis], scores: Floats, sample: Sample, encoder: TextEmbedder) -> Bools:
    """For phrases that have the same rivals: whether few rivals describe an image better, and the neutral one does not.

    The subject and the background always have some colour, so for a colour the pixels take the neutral sentence's part.
    """
    own = unit(np.stack([encoder.embed_texts(one.sentences).mean(axis=0) for one in hypotheses]))
    if hypotheses[0].is_a_scale:
        return np.asarray(
            sample.embeddings @ (own - unit(encoder.embed_texts(hypotheses[0].rivals).mean(axis=0))).T > 0
        )
    similarity, others = (sample.embeddings @ one.T for one in (own, encoder.embed_texts(hypotheses[0].rivals)))
    count, true = others.shape[1] - 1, similarity > others[:, -1:]
    if region := hypotheses[0].region:
        true = np.broadcast_to(_where_the_colour_is(scores, sample) == region, true.shape)
    if count < MIN_RIVALS:
        return np.asarray(true)
    # A phrase that comes near the top for most images is held to a higher place, so that it still tells them apart.
    leading = np.sort(others[:, :-1], axis=1)[:, ::-1] - 1e-6
    found = true & (similarity >= leading[:, :1])
    for place in range(1, int(np.sqrt(count))):
        wider = true & (similarity >= leading[:, [place]])
        found = np.where(np.average(wider, axis=0, weights=sample.weights) <= 1 / 2, wider, found)
    return np.asarray(found)


def _explained_by(colours: Floats, scores: Floats, sample: Sample) -> Floats:
    """Return how much of each score some colours explain. An encoder confuses a red boot with a boot on red."""
    colours = centre_within(colours, sample.examples.strata)
    return np.asarray(np.linalg.norm(colours @ np.linalg.lstsq(colours, scores, rcond=1e-2)[0], axis=0))


def _where_the_colour_is(scores: Floats, sample: Sample) -> NDArray[np.str_]:
    """For each score, "centre" or "edge". It is "all" if a cast of the light explains it about as well as either."""
    properties = sample.examples.observed.properties
    centre, edge = (_explained_by(properties[region], scores, sample) for region in ("centre", "edge"))
    regions = np.where(centre > edge, "centre", "edge")
    if not properties.keys() >= set(WHITE_BALANCE):
        return regions
    balances = np.column_stack([properties[name] for name in WHITE_BALANCE])
    towards = centre_within(scores, sample.examples.strata).T @ balances
    is_of_the_light = np.array([as_a_cast(properties, direction) for direction in towards]) >= _AT_THE_EDGE
    explains = _explained_by(balances, scores, sample) >= THRESHOLDS.as_good * np.maximum(centre, edge)
    return np.where(is_of_the_light & explains, "all", regions)
